// Reducing floats over each node's runs in a fixed order, so that results repeat bit for bit.
//
// The sorted runs are cut into chunks where a node begins and at each multiple of CHUNK, and a warp takes a chunk. A
// node's first chunk is its head, and the others are its tails. The host knows how many there can be without a read:
// a head for each node, and then a tail for each multiple. `fold_tails` brings the tails' results into the heads'.
#pragma once

#include "launch.cuh"

namespace fastregion {

constexpr int CHUNK = WARP;

__device__ inline double neutral_of(Reduction reduction) {
    return reduction == Reduction::MIN ? INFINITY : reduction == Reduction::MAX ? -INFINITY : 0.0;
}

// A NaN on either side gives NaN.
__device__ inline double combined(Reduction reduction, double one, double other) {
    if (reduction == Reduction::MIN) return other < one || other != other ? other : one;
    if (reduction == Reduction::MAX) return other > one || other != other ? other : one;
    return one + other;
}

// Give each of the first `lanes` lanes the result of all that lie a multiple of `lanes` after it.
__device__ inline double across_warp(Reduction reduction, double value, int lanes) {
    for (int distance = WARP / 2; distance >= lanes; distance /= 2) {
        value = combined(reduction, value, __shfl_down_sync(ALL_LANES, value, distance));
    }
    return value;
}

inline Index count_chunks(const SortedRuns& sorted) { return sorted.ptr.size - 1 + sorted.nodes.size / CHUNK; }

// Tail `number` starts at this position, unless a head does.
__device__ inline Index start_of_tail(Index number) { return (number + 1) * CHUNK; }

// The node whose runs go on in a tail, if any does.
__device__ inline int node_of_tail(const SortedRuns& sorted, Index number) {
    const Index start = start_of_tail(number);
    return start < sorted.nodes.size && sorted.nodes[start] == sorted.nodes[start - 1] ? sorted.nodes[start] : NO_NODE;
}

struct Chunk {
    Index node, first = 0, last = 0;  // there is nothing to do if the node is NO_NODE
    Span<double> results{};

    __device__ Chunk(const SortedRuns& sorted, const Partials& partials, Index number) {
        const Index tail = number - (sorted.ptr.size - 1);
        node = tail < 0 ? number : node_of_tail(sorted, tail);
        if (node == NO_NODE) return;
        first = tail < 0 ? sorted.ptr[node] : start_of_tail(tail);
        last = lesser((first / CHUNK + 1) * CHUNK, sorted.ptr[node + 1]);
        double& row = tail < 0 ? partials.heads[node * partials.columns] : partials.tails[tail * partials.columns];
        results = {&row, partials.columns};
    }
};

void fold_tails(Stream, SortedRuns, Reduction, Partials);

}  // namespace fastregion
