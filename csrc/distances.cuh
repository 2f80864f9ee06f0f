// Exact distances between two nodes, measured by a whole block.
//
// Each thread searches one node's tree for its own stretch of the other's runs. They share the best distance so far,
// which prunes most searches at the root. How early a thread sees it changes the work, never the result.
#pragma once

#include "forest.cuh"

namespace fastregion {

// A squared distance in shared memory. The bits of doubles from 0 up are ordered as the doubles are.
struct Record {
    Bits bits;

    __device__ double get() { return __longlong_as_double((long long)racing(bits)); }
    __device__ void lower_to(double value) { atomicMin(&bits, Bits(__double_as_longlong(value))); }
    __device__ void raise_to(double value) { atomicMax(&bits, Bits(__double_as_longlong(value))); }
};

struct Records {
    Record nearest, farthest;
};

template <class Visit>
__device__ void for_my_leaves(const Forest& forest, Branch tree, Visit visit) {
    const Index share = (Index(tree.count) + blockDim.x - 1) / blockDim.x;
    const Index end = lesser<Index>((threadIdx.x + 1) * share, tree.count);
    for (Index at = threadIdx.x * share; at < end; ++at) visit(forest.leaves[tree.first + at]);
}

__device__ inline void find_nearest(const Forest& forest, Branch small, Branch large, Steps steps, bool may_overlap,
                                    Record& record) {
    // No two regions come nearer than this.
    const double step = may_overlap ? 0 : lesser(lesser(steps.along[0], steps.along[1]), steps.along[2]);
    for_my_leaves(forest, small, [&](const Box run) {
        const auto gap = [&](const Box& box) { return steps.gap(run, box); };
        const Found found = search(forest, large, {record.get(), -1}, step * step, gap);
        if (found.leaf >= 0) record.lower_to(found.score);
    });
}

__device__ inline void find_farthest(const Forest& forest, Branch small, Branch large, Steps steps, Record& record) {
    for_my_leaves(forest, small, [&](const Box run) {
        const auto minus_span = [&](const Box& box) { return -steps.span(run, box); };
        const Found found = search(forest, large, {-record.get(), -1}, -INFINITY, minus_span);
        if (found.leaf >= 0) record.raise_to(-found.score);
    });
}

// Any run of the target, the witness, proves a stretch of the source's row to lie within the record, which is skipped.
__device__ inline void find_hausdorff(const Forest& forest, Branch source, Branch target, Steps steps, Record& record) {
    int witness = target.first;
    for_my_leaves(forest, source, [&](const Box run) {
        Box pixel = run;
        const auto gap = [&](const Box& box) { return steps.gap(pixel, box); };
        // The last pixel goes first: on a run that leads away from the target, it sets the record at once.
        for (Index x = run.low[2] - 1; x <= run.high[2];) {
            pixel.low[2] = pixel.high[2] = x < run.low[2] ? run.high[2] : int(x);
            const double known = record.get();
            const Found found = search(forest, target, {gap(forest.leaves[witness]), witness}, known, gap);
            if (found.score > known) record.raise_to(found.score);
            witness = found.leaf;
            if (x++ < run.low[2]) continue;
            const Box proof = forest.leaves[witness];
            pixel.low[2] = pixel.high[2] = proof.high[2];
            const double sideways = std::sqrt(greater(greater(known, found.score) - gap(proof), 0.0)) / steps.along[2];
            x = greater(x, proof.high[2] + Index(lesser(sideways, double(INT32_MAX))) + 1);
        }
    });
}

struct Relations {
    double column[3];
};

// Measure an edge, divided by the scale. Unless it is an offset, every thread of the block must call this together.
__device__ inline Relations relation_of(const EdgeJob& job, Index source, Index target) {
    const Index sample = job.sample[source];
    const double scale = job.units[sample * 4 + 3];
    if (job.relation == OFFSET) {
        const auto offset = [&](int column) {
            const int axis = column + 3 - job.columns;
            return axis < 3 ? (job.centroid[source * 3 + axis] - job.centroid[target * 3 + axis]) / scale : 0.0;
        };
        return {{offset(0), offset(1), offset(2)}};
    }
    __shared__ Records records;
    __syncthreads();  // all have read the last edge's records
    if (threadIdx.x == 0) records = {{Bits(__double_as_longlong(INFINITY))}, {0}};
    __syncthreads();
    const Steps steps(job.units, sample * 4);
    const Branch from = tree_of(job.runs, source), to = tree_of(job.runs, target);
    const Branch small = from.count < to.count ? from : to, large = from.count < to.count ? to : from;
    find_nearest(job.runs, small, large, steps, job.may_overlap, records.nearest);
    if (job.relation == HAUSDORFF) {
        find_hausdorff(job.runs, from, to, steps, records.farthest);
    } else if (job.columns > 1) {
        find_farthest(job.runs, small, large, steps, records.farthest);
    }
    __syncthreads();
    return {{std::sqrt(records.nearest.get()) / scale, std::sqrt(records.farthest.get()) / scale, 0}};
}

}  // namespace fastregion
