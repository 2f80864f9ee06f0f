// Once the host has allocated them: the table of runs, each node's area, centroid and box, and the votes of a target.
#include "runs.cuh"
#include "tally.cuh"

namespace fastregion {
namespace {

constexpr Index FAR = INT32_MAX;  // a low corner is tallied as its distance from here, so that all extents are maxima

__global__ void number_kernel(ClassMap map, Patches patches, Span<Run> table, Nodes nodes) {
    if (item() >= map.marks.size) return;
    Index node = patches.nodes_before[item()];
    for_each_mark(map, item(), [&](Index run, Index pixel) {
        if (!starts_node(map, patches, run, pixel)) {
            table[run].node = NO_NODE;
            return;
        }
        nodes.sample[node] = map.grid.place(pixel).sample;
        nodes.label[node] = map.ids.size ? map.ids[pixel] : map.labels[pixel];
        table[run].node = int(node++);
    });
}

__global__ void fill_runs_kernel(ClassMap map, Patches patches, Span<Run> table, Span<Index> totals,
                                 Span<Index> extents) {
    __shared__ Tally<SUM> sums;
    __shared__ Tally<MAXIMUM> maxima;
    sums.clear();
    maxima.clear();
    if (item() < map.marks.size && map.marks[item()]) {
        const Place place = map.grid.place(item() * WORD);
        for_each_mark(map, item(), [&](Index run, Index pixel) {
            const Index start = place.x + pixel % WORD, length = run_length(map, pixel, start);
            const Index root = find_root(patches.parent, unsigned(run)), node = table[root].node;
            table[run].start = int(start);
            table[run].end = int(start + length);
            table[run].label = map.labels[pixel];
            if (run != root) table[run].node = int(node);  // other threads are reading the root's
            if (node == NO_NODE) return;
            const Index low[3] = {place.z, place.y, start}, high[3] = {place.z, place.y, start + length - 1};
            sums.add(totals, node * 4 + 3, length);
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                sums.add(totals, node * 4 + axis, (low[axis] + high[axis]) * length / 2);
                maxima.add(extents, node * 6 + axis, FAR - low[axis]);
                maxima.add(extents, node * 6 + 3 + axis, high[axis] + 1);
            }
        });
    }
    sums.flush(totals);
    maxima.flush(extents);
}

__global__ void finish_kernel(Nodes nodes, Span<Index> totals, Span<Index> extents, Span<double> spacing) {
    const Index node = item();
    if (node >= nodes.area.size) return;
    const Index area = nodes.area[node] = totals[node * 4 + 3];
    for (int axis = 0; axis < 3; ++axis) {
        const double step = spacing[nodes.sample[node] * 3 + axis];
        nodes.centroid[node * 3 + axis] = double(totals[node * 4 + axis]) / double(area) * step;
        nodes.box[node * 6 + axis] = FAR - extents[node * 6 + axis];
        nodes.box[node * 6 + 3 + axis] = extents[node * 6 + 3 + axis];
    }
}

__global__ void vote_kernel(ClassMap map, Span<Run> table, ClassMap truth, Index classes, Span<Index> votes) {
    __shared__ Tally<SUM> tally;
    tally.clear();
    if (item() < map.marks.size) {
        for_each_piece(map.grid, item(), map.marks[item()] | truth.marks[item()], [&](Index pixel, int length) {
            const int node = table[run_at(map, pixel)].node;
            const Label label = truth.labels[pixel];
            if (node != NO_NODE && label != classes) tally.add(votes, node * classes + label, length);
        });
    }
    tally.flush(votes);
}

}  // namespace

void measure_nodes(Stream stream, ClassMap map, Patches patches, Span<Run> table, Nodes nodes, Span<Index> totals,
                   Span<Index> extents, Span<double> spacing) {
    launch(stream, map.marks.size, number_kernel, map, patches, table, nodes);
    launch(stream, map.marks.size, fill_runs_kernel, map, patches, table, totals, extents);
    launch(stream, nodes.area.size, finish_kernel, nodes, totals, extents, spacing);
}

void count_votes(Stream stream, ClassMap map, Span<Run> table, ClassMap truth, Index classes, Span<Index> votes) {
    launch(stream, map.marks.size, vote_kernel, map, table, truth, classes, votes);
}

}  // namespace fastregion
