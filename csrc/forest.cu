// Growing the trees of forest.cuh, a few levels in each launch.
#include "forest.cuh"
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr Index FANOUT = 16;  // boxes that a thread joins: more means fewer launches, and longer ones

__global__ void leaves_kernel(Runs runs, Span<Index> order, Span<Box> leaves) {
    if (item() >= leaves.size) return;
    const Run run = runs.table[order[item()]];
    const Place place = place_of(runs, order[item()]);
    leaves[item()] = {{place.z, place.y, run.start}, {place.z, place.y, run.end - 1}};
}

// Branches of up to `known` leaves have their boxes. Give one to those of up to FANOUT times as many.
__global__ void grow_kernel(Forest forest, Span<int> groups, Index known) {
    if (item() >= groups.size || groups[item()] == NO_NODE) return;
    const Branch tree = tree_of(forest, groups[item()]);
    const Index split = item() - tree.first, half = split & -split;
    if (half < known || half >= known * FANOUT) return;
    const Index end = lesser<Index>(item() + half, Index(tree.first) + tree.count);
    Box box = forest.leaves[item()];
    for (Index first = item() - half; first < end; first += known) {
        const Box part = box_of(forest, {int(first), int(lesser(known, end - first))});
        for (int axis = 0; axis < 3; ++axis) {
            box.low[axis] = lesser(box.low[axis], part.low[axis]);
            box.high[axis] = greater(box.high[axis], part.high[axis]);
        }
    }
    forest.inner[item()] = box;
}

}  // namespace

void list_leaves(Stream stream, Runs runs, Span<Index> order, Span<Box> leaves) {
    launch(stream, leaves.size, leaves_kernel, runs, order, leaves);
}

void grow_forest(Stream stream, Forest forest, Span<int> groups) {
    for (Index known = 1; known < groups.size; known *= FANOUT)
        launch(stream, groups.size, grow_kernel, forest, groups, known);
}

}  // namespace fastregion
