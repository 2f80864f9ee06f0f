// Folding each node's tails into its head (see chunks.cuh), as a tree with one level in each launch.
#include "chunks.cuh"

namespace fastregion {
namespace {

constexpr Index FANOUT = 32;  // results that a thread combines: more means fewer launches, and longer ones

// Every `stride`th tail of a node holds the result of that many. Give every FANOUT-th of these the result of as many.
__global__ void fold_kernel(SortedRuns sorted, Reduction reduction, Partials partials, Index stride, bool is_last) {
    const Index tail = item() / partials.columns, column = item() - tail * partials.columns;
    const int node = node_of_tail(sorted, tail);
    if (node == NO_NODE || (tail - sorted.ptr[node] / CHUNK) & (stride * FANOUT - 1)) return;
    const Index end = lesser(tail + stride * FANOUT, (sorted.ptr[node + 1] - 1) / CHUNK);
    double& out = is_last ? partials.heads[node * partials.columns + column] : partials.tails[item()];
    double result = out;
    for (Index next = is_last ? tail : tail + stride; next < end; next += stride) {
        result = combined(reduction, result, partials.tails[next * partials.columns + column]);
    }
    out = result;
}

}  // namespace

void fold_tails(Stream stream, SortedRuns sorted, Reduction reduction, Partials partials) {
    const Index tails = sorted.nodes.size / CHUNK;
    for (Index stride = 1; stride <= tails; stride *= FANOUT) {
        launch(stream, partials.tails.size, fold_kernel, sorted, reduction, partials, stride, stride * FANOUT > tails);
    }
}

}  // namespace fastregion
