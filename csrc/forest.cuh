// Binary trees of boxes, with no pointers, and exact searches on them.
//
// A branch is a range of leaves. It splits after the largest power of two below its count, and its box is stored at
// that split, which no other branch shares. A run is a box one pixel thick, so the gap or span between two leaves is
// the exact least or greatest distance between their pixels. Distances here are squared.
#pragma once

#include "launch.cuh"

namespace fastregion {

constexpr int MAX_DEPTH = 32;

struct Branch {
    int first, count;

    __device__ int half() const { return 1 << highest_bit(unsigned(count - 1)); }
    __device__ Branch left() const { return {first, half()}; }
    __device__ Branch right() const { return {first + half(), count - half()}; }
};

__device__ inline Branch tree_of(const Forest& forest, Index group) {
    return {int(forest.ptr[group]), int(forest.ptr[group + 1] - forest.ptr[group])};
}

__device__ inline Box box_of(const Forest& forest, Branch branch) {
    return branch.count == 1 ? forest.leaves[branch.first] : forest.inner[branch.first + branch.half()];
}

// A sample's spacing.
struct Steps {
    double along[3];

    __device__ Steps(Span<double> table, Index first) : along{table[first], table[first + 1], table[first + 2]} {}

    template <class Offset>
    __device__ double squared(Offset offset) const {
        const double z = offset(0) * along[0], y = offset(1) * along[1], x = offset(2) * along[2];
        return z * z + y * y + x * x;
    }

    // The pixels around a node's centroid.
    __device__ Box around(Span<double> centroid, Index node) const {
        Box box;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const double pixel = centroid[node * 3 + axis] / along[axis];
            box.low[axis] = int(std::floor(pixel));
            box.high[axis] = int(std::ceil(pixel));
        }
        return box;
    }

    __device__ double gap(const Box& one, const Box& other) const {
        return squared([&](int axis) {
            return greater(greater(one.low[axis] - other.high[axis], other.low[axis] - one.high[axis]), 0);
        });
    }

    __device__ double span(const Box& one, const Box& other) const {
        return squared(
            [&](int axis) { return greater(one.high[axis] - other.low[axis], other.high[axis] - one.low[axis]); });
    }
};

// Call `visit(leaf)` from left to right, until it gives false, for the leaves all of whose branches are wanted.
template <class IsWanted, class Visit>
__device__ void walk(Branch tree, IsWanted is_wanted, Visit visit) {
    Branch waiting[MAX_DEPTH + 1];
    waiting[0] = tree;
    for (int count = 1; count;) {
        const Branch branch = waiting[--count];
        if (!is_wanted(branch)) continue;
        if (branch.count > 1) {
            waiting[count++] = branch.right();
            waiting[count++] = branch.left();
        } else if (!visit(branch.first)) {
            return;
        }
    }
}

struct Found {
    double score;
    int leaf;
};

// Find the leaf with the lowest score, if it beats `best`, or any whose score is low `enough`. A box's score must not
// exceed that of any box in it.
template <class Score>
__device__ Found search(const Forest& forest, Branch branch, Found best, double enough, Score score_of) {
    Branch waiting[MAX_DEPTH];
    int count = 0;
    double score = score_of(box_of(forest, branch));
    while (best.score > enough) {
        if (score < best.score && branch.count > 1) {
            const Branch left = branch.left(), right = branch.right();
            const double left_score = score_of(box_of(forest, left)), right_score = score_of(box_of(forest, right));
            if (greater(left_score, right_score) < best.score)
                waiting[count++] = right_score < left_score ? left : right;
            branch = right_score < left_score ? right : left;
            score = lesser(left_score, right_score);
            continue;
        }
        if (score < best.score) best = {score, branch.first};
        if (count == 0) break;
        branch = waiting[--count];
        score = score_of(box_of(forest, branch));
    }
    return best;
}

}  // namespace fastregion
