// Runs a grid on the host: blocks one at a time, and each thread of a block as a fiber. Both come in an order drawn
// from FASTREGION_EMULATOR_SEED. It is stricter than CUDA: every thread must reach a barrier, and every lane a shuffle.
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim;

namespace emulator {
namespace {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 256 * 1024;

// swapcontext makes a system call, so it only starts each fiber. After that they switch by the compiler's own jumps.
struct Fiber {
    void* jump[5];
    bool is_started;
};

struct Meeting {
    unsigned waiting[MAX_THREADS], count;
};

Fiber fibers[MAX_THREADS], scheduler;
Meeting barrier, warps[MAX_THREADS / 32];
uint64_t brought[MAX_THREADS], exchanged[MAX_THREADS];
unsigned ready[MAX_THREADS], ready_count, finished;
const std::function<void()>* current_kernel;

const char* const seed = std::getenv("FASTREGION_EMULATOR_SEED");
std::minstd_rand draw(1 + (seed ? std::atoi(seed) : 0));

[[noreturn]] void fail(const char* what) {
    std::fprintf(stderr, "CUDA emulator: %s, in block %u\n", what, blockIdx.x);
    std::abort();
}

__attribute__((noinline)) void jump_to(Fiber& fiber) { __builtin_longjmp(fiber.jump, 1); }

void run_fiber();

__attribute__((noinline)) void start_fiber() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

__attribute__((noinline)) void change(Fiber& from, Fiber& to) {
    from.is_started = true;
    if (__builtin_setjmp(from.jump) == 0) to.is_started ? jump_to(to) : start_fiber();
}

void pause() { change(fibers[threadIdx.x], scheduler); }

void run_fiber() {
    while (true) {
        (*current_kernel)();
        ++finished;
        pause();
    }
}

void meet(Meeting& meeting, unsigned size) {
    meeting.waiting[meeting.count++] = threadIdx.x;
    if (meeting.count == size) {
        while (meeting.count) ready[ready_count++] = meeting.waiting[--meeting.count];
    }
    pause();
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
    std::vector<unsigned> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), draw);
    current_kernel = &kernel;
    blockDim = threads;
    for (unsigned block : order) {
        blockIdx = block;
        std::iota(ready, ready + threads, 0);
        for (ready_count = threads, finished = 0; ready_count;) {
            std::swap(ready[draw() % ready_count], ready[ready_count - 1]);
            threadIdx = ready[--ready_count];
            change(scheduler, fibers[threadIdx.x]);
        }
        if (finished < threads) fail("some threads wait at a barrier or shuffle that others never reach");
    }
}

void interleave() {
    if (draw() % 2) return;
    ready[ready_count++] = threadIdx.x;
    pause();
}

const uint64_t* exchange(unsigned mask, uint64_t value) {
    if (mask != 0xFFFFFFFF) fail("only whole warps are emulated");
    const unsigned first = threadIdx.x / 32 * 32;
    brought[threadIdx.x] = value;
    if (warps[first / 32].count == 31) std::copy_n(brought + first, 32, exchanged + first);
    meet(warps[first / 32], 32);
    return exchanged + first;
}

}  // namespace emulator

void __syncthreads() { emulator::meet(emulator::barrier, blockDim.x); }
