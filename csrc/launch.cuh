// Launching, and small helpers that every stage uses.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#include "stages.h"

namespace fastregion {

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

using Bits = unsigned long long;  // what CUDA's 64-bit atomics take

inline void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(std::string("a CUDA call of fastregion failed: ") + cudaGetErrorString(status));
    }
}

template <class Kernel, class... Arguments>
void launch_blocks(Stream stream, Index blocks, int threads, Kernel kernel, Arguments... arguments) {
    if (blocks == 0) return;
    if (blocks > INT32_MAX) throw std::length_error("the batch is too large for one launch. Pass fewer samples.");
    check(cudaSetDevice(stream.device));  // a new thread has no context yet; Python restores the device afterwards
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(blocks));
    config.blockDim = dim3(unsigned(threads));
    config.stream = reinterpret_cast<cudaStream_t>(stream.handle);
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Start a thread for each of `count` items, and the rest of the last block.
template <class Kernel, class... Arguments>
void launch(Stream stream, Index count, Kernel kernel, Arguments... arguments) {
    launch_blocks(stream, (count + THREADS - 1) / THREADS, THREADS, kernel, arguments...);
}

__device__ inline Index item() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline int lowest_bit(unsigned word) { return __ffs(int(word)) - 1; }
__device__ inline int highest_bit(unsigned word) { return 31 - __clz(int(word)); }
__device__ inline Bits* bits_of(Index& value) { return reinterpret_cast<Bits*>(&value); }

template <class T>
__host__ __device__ T lesser(T one, T other) {
    return other < one ? other : one;
}

template <class T>
__host__ __device__ T greater(T one, T other) {
    return other > one ? other : one;
}

// Where a key's search begins in a hash table.
__device__ inline Bits hash_of(Bits key) {
    constexpr Bits ODD = 0x2545F4914F6CDD1D;
    key = (key ^ key >> 32) * ODD;
    return (key ^ key >> 32) * ODD >> 32;
}

// Read or write a value that other threads may be changing.
template <class T>
__device__ volatile T& racing(T& value) {
    return value;
}

// Put a key in a slot if that holds 0, and give the key that it then holds.
__device__ inline Bits claim(Bits* slot, Bits key) {
    Bits owner = racing(*slot);
    if (owner == 0) owner = atomicCAS(slot, 0, key);
    return owner ? owner : key;
}

// Note an item's count in an array whose prefix sums torch takes next.
__device__ inline void set_count(Span<Index> before, Index at, Index count) {
    if (at == 0) before[0] = 0;
    before[at + 1] = count;
}

// Give the last position in [low, high) whose key is at most `value`.
template <class Key>
__device__ Index last_not_above(Index low, Index high, Index value, Key key) {
    while (high - low > 1) {
        const Index middle = (low + high) / 2;
        if (key(middle) <= value) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// Give the part that holds `position`, by the parts' first positions.
__device__ inline Index part_of(Span<Index> ptr, Index position) {
    return last_not_above(0, ptr.size - 1, position, [&](Index part) { return ptr[part]; });
}

}  // namespace fastregion
