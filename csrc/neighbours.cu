// The nodes near each node. A thread takes a leaf, and walks the tree of its sample.
#include "forest.cuh"

namespace fastregion {
namespace {

constexpr double MARGIN = 1 + 1e-9;  // so that rounding in a box's gap loses no neighbour
constexpr int REPORT_EVERY = 256;    // pairs, after which a thread looks whether the limit has been passed

// No box is smaller than one within it.
__device__ Index size_of(const Box& box) {
    return Index(box.high[0] - box.low[0]) + (box.high[1] - box.low[1]) + (box.high[2] - box.low[2]);
}

// The smaller box of a pair lists it, or the earlier of two of a size. A huge box so leaves its many pairs to others.
__global__ void near_boxes_kernel(NodeTree tree, double reach, Index most, Span<Index> found, Span<Index> before,
                                  Span<Index> pairs) {
    const Index own = item();
    if (own >= tree.node.size) return;
    const Steps steps(tree.spacing, tree.sample[own] * 3);
    const Box own_box = tree.forest.leaves[own];
    const auto is_near = [&](Branch branch) {
        const Box box = box_of(tree.forest, branch);
        const bool has_later = branch.first + branch.count - 1 > own;
        return size_of(box) + has_later > size_of(own_box) && steps.gap(own_box, box) <= reach;
    };
    Index count = 0;
    walk(tree_of(tree.forest, tree.sample[own]), is_near, [&](Index other) {
        const Index rank = count++;
        if (pairs.size == 0) return count % REPORT_EVERY || atomicAdd(bits_of(found[0]), REPORT_EVERY) <= Bits(most);
        pairs[before[own] + rank] = tree.node[lesser(own, other)];
        pairs[pairs.size / 2 + before[own] + rank] = tree.node[greater(own, other)];
        return true;
    });
    if (pairs.size == 0) set_count(before, own, count);
}

// The nearest nodes so far, in rising order of their squared distances and then of their numbers.
struct Ranking {
    Span<double> scores;
    Span<Index> nodes;

    __device__ double worst() const { return scores[scores.size - 1]; }

    __device__ void insert(double score, Index node) const {
        Index at = scores.size;
        for (; at && (score < scores[at - 1] || (score == scores[at - 1] && node < nodes[at - 1])); --at) {
            if (at == scores.size) continue;
            scores[at] = scores[at - 1];
            nodes[at] = nodes[at - 1];
        }
        if (at == scores.size) return;
        scores[at] = score;
        nodes[at] = node;
    }
};

__global__ void nearest_kernel(NodeTree tree, Span<double> centroid, Index count, Span<double> scores,
                               Span<Index> nearest) {
    const Index own = item();
    if (own >= tree.node.size) return;
    const Index node = tree.node[own];
    const Ranking ranking{{&scores[node * count], count}, {&nearest[node * count], count}};
    for (Index at = 0; at < count; ++at) {
        ranking.scores[at] = INFINITY;
        ranking.nodes[at] = NO_NODE;
    }
    const auto consider = [&](Index leaf) {
        const Index other = tree.node[leaf];
        double score = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const double offset = centroid[other * 3 + axis] - centroid[node * 3 + axis];
            score += __dmul_rn(offset, offset);  // a fused multiply-add would round two tied nodes apart
        }
        if (other != node) ranking.insert(score, other);
        return true;
    };

    // The leaves on either side are near, so they go first, and their distances prune most of the walk.
    const Branch root = tree_of(tree.forest, tree.sample[own]);
    const Index low = greater<Index>(own - count, root.first);
    const Index high = lesser<Index>(own + count + 1, root.first + root.count);
    for (Index leaf = low; leaf < high; ++leaf) consider(leaf);
    const Steps steps(tree.spacing, tree.sample[own] * 3);
    const Box centre = steps.around(centroid, node);
    const auto may_be_nearer = [&](Branch branch) {
        return (branch.first < low || branch.first + branch.count > high) &&
               steps.gap(centre, box_of(tree.forest, branch)) <= ranking.worst() * MARGIN;
    };
    walk(root, may_be_nearer, consider);
}

}  // namespace

void near_boxes(Stream stream, NodeTree tree, double distance, Index most, Span<Index> found, Span<Index> before,
                Span<Index> pairs) {
    launch(stream, tree.node.size, near_boxes_kernel, tree, distance * distance * MARGIN, most, found, before, pairs);
}

void nearest_centroids(Stream stream, NodeTree tree, Span<double> centroid, Span<double> scores, Span<Index> nearest) {
    if (nearest.size == 0) return;
    launch(stream, tree.node.size, nearest_kernel, tree, centroid, nearest.size / tree.node.size, scores, nearest);
}

}  // namespace fastregion
