// Integer sums or maxima that many threads add to.
//
// A large region would serialise the whole grid on one address, so a block gathers its share in shared memory and
// writes each cell once. A cell whose slot another has taken goes straight to global memory. Integers give the same
// result in any order.
#pragma once

#include "launch.cuh"

namespace fastregion {

enum Combine { SUM, MAXIMUM };

// Declare one `__shared__`. Every thread of the block calls `clear` and `flush`. Maxima are of values from 0 up.
template <Combine COMBINE>
struct Tally {
    static constexpr int SLOTS = 1024;  // more catches more cells of a noisy map, and takes longer to clear

    Bits keys[SLOTS];  // the cell plus one, or 0 if the slot is free
    Bits values[SLOTS];

    __device__ static void combine(Bits* total, Bits value) {
        if constexpr (COMBINE == SUM) {
            atomicAdd(total, value);
        } else {
            atomicMax(total, value);
        }
    }

    __device__ void clear() {
        for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) keys[slot] = values[slot] = 0;
        __syncthreads();
    }

    __device__ void add(Span<Index> out, Index cell, Index value) {
        if (value == 0) return;
        const Bits key = Bits(cell) + 1;
        const int slot = int(key % SLOTS);
        if (claim(&keys[slot], key) == key) {
            combine(&values[slot], Bits(value));
        } else {
            combine(bits_of(out[cell]), Bits(value));
        }
    }

    __device__ void flush(Span<Index> out) {
        __syncthreads();
        for (int slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) {
            if (keys[slot]) combine(bits_of(out[Index(keys[slot] - 1)]), values[slot]);
        }
    }
};

}  // namespace fastregion
