// Just enough of CUDA to run the kernels on the host. fibers.cpp schedules the threads.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time, and finds what the last one left

struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};

using cudaStream_t = struct CUstream_st*;
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

extern dim3 threadIdx, blockIdx, blockDim;

namespace emulator {
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
// Sometimes let another thread run, as a GPU may at any moment.
void interleave();
// Wait for the whole warp, and give what each lane brought.
const uint64_t* exchange(unsigned mask, uint64_t value);

template <class To, class From>
To reinterpret(From value) {
    To result{};
    std::memcpy(&result, &value, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
    return result;
}

template <class T>
T shuffle(unsigned mask, T value, int offset) {
    const uint64_t* lanes = exchange(mask, reinterpret<uint64_t>(value));
    const int source = int(threadIdx.x % 32) + offset;
    return 0 <= source && source < 32 ? reinterpret<T>(lanes[source]) : value;
}

template <class T, class Change>
T atomically(T* address, Change change) {
    interleave();
    const T old = *address;
    *address = change(old);
    interleave();
    return old;
}
}  // namespace emulator

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "CUDA's limit on a kernel's parameters");
    if (config->gridDim.x - 1 >= INT32_MAX || config->blockDim.x - 1 >= 1024) return cudaErrorInvalidConfiguration;
    emulator::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
    return cudaSuccess;
}
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidConfiguration"; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }

void __syncthreads();

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const uint64_t* lanes = emulator::exchange(mask, vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(lanes[lane]) << lane;
    return ballot;
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
    return emulator::shuffle(mask, value, -distance);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
    return emulator::shuffle(mask, value, distance);
}

#define ATOMIC(name, result)                                                                \
    template <class T, class Value>                                                         \
    T name(T* address, Value given) {                                                       \
        return emulator::atomically(address, [value = T(given)](T old) { return result; }); \
    }
ATOMIC(atomicAdd, T(old + value))
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)

template <class T, class Expected>
T atomicCAS(T* address, Expected expected, T value) {
    return emulator::atomically(address, [=](T old) { return old == T(expected) ? value : old; });
}

inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __ffs(int word) { return __builtin_ffs(word); }
inline int __clz(int word) { return word ? __builtin_clz(unsigned(word)) : 32; }
inline double __dmul_rn(double one, double other) { return one * other; }
inline long long __double_as_longlong(double value) { return emulator::reinterpret<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::reinterpret<double>(bits); }
