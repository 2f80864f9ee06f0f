// Overlaps and surface distances. The class map holds the predictions and then the truths, both void where the truth
// is. Each border pixel becomes a leaf, and searches the tree of the other side's border.
#include "forest.cuh"
#include "runs.cuh"
#include "tally.cuh"

namespace fastregion {
namespace {

__global__ void overlaps_kernel(ClassMap map, Index classes, Span<Index> counts) {
    __shared__ Tally<SUM> tally;
    tally.clear();
    const Index words = map.marks.size / 2;
    if (item() < words) {
        const Index first = map.grid.place(item() * WORD).sample * classes;
        for_each_piece(map.grid, item(), map.marks[item()] | map.marks[words + item()], [&](Index pixel, int length) {
            const Label pred = map.labels[pixel], truth = map.labels[words * WORD + pixel];
            if (truth != classes) tally.add(counts, (first + truth) * 3 + 1, length);
            if (pred != classes) tally.add(counts, (first + pred) * 3, length);
            if (pred != classes && pred == truth) tally.add(counts, (first + pred) * 3 + 2, length);
        });
    }
    tally.flush(counts);
}

// As in `Comparison`: by sample, class and side.
__device__ Index group_of(const Grid& grid, Index classes, Index sample, Label label) {
    const Index side = sample >= grid.samples / 2;
    return ((sample - side * (grid.samples / 2)) * classes + label) * 2 + side;
}

__device__ bool is_border(const ClassMap& map, int ndim, Index pixel, const Place& place) {
    const Grid& grid = map.grid;
    const auto ends_along = [&](Index position, Index size, Index step) {
        return position == 0 || position == size - 1 || map.labels[pixel - step] != map.labels[pixel] ||
               map.labels[pixel + step] != map.labels[pixel];
    };
    return ends_along(place.x, grid.width, 1) || ends_along(place.y, grid.height, grid.pitch()) ||
           (ndim == 3 && ends_along(place.z, grid.depth, grid.pitch() * grid.height));
}

// A warp takes a word. Only the classes that both sides have get borders.
__global__ void mark_borders_kernel(ClassMap map, int ndim, Index classes, Span<Index> counts) {
    if (item() >= map.labels.size) return;
    const Place place = map.grid.place(item());
    const Label label = map.labels[item()];
    bool is_marked = place.x < map.grid.width && label != classes && is_border(map, ndim, item(), place);
    if (is_marked) {
        const Index group = group_of(map.grid, classes, place.sample, label);
        is_marked = counts[group / 2 * 3 + 1 - group % 2] > 0;
    }
    const unsigned marks = __ballot_sync(ALL_LANES, is_marked);
    if (lane() == 0) {
        map.marks[item() / WORD] = marks;
        set_count(map.before, item() / WORD, __popc(marks));
    }
}

__global__ void list_borders_kernel(ClassMap map, Index classes, Span<Run> table) {
    if (item() >= map.marks.size) return;
    const Place place = map.grid.place(item() * WORD);
    for_each_mark(map, item(), [&](Index number, Index pixel) {
        const int x = int(place.x + pixel % WORD);
        table[number] = {x, x + 1, map.labels[pixel],
                         int(group_of(map.grid, classes, place.sample, map.labels[pixel]))};
    });
}

__global__ void measure_borders_kernel(Forest forest, Span<int> groups, Index classes, Span<double> spacing,
                                       Span<double> distances) {
    if (item() >= groups.size) return;
    const Box pixel = forest.leaves[item()];
    const Steps steps(spacing, groups[item()] / (2 * classes) * 3);
    const auto gap = [&](const Box& box) { return steps.gap(pixel, box); };
    distances[item()] = std::sqrt(search(forest, tree_of(forest, groups[item()] ^ 1), {INFINITY, -1}, 0.0, gap).score);
}

}  // namespace

void count_overlaps(Stream stream, ClassMap map, Index classes, Span<Index> counts) {
    launch(stream, map.marks.size / 2, overlaps_kernel, map, classes, counts);
}

void mark_borders(Stream stream, ClassMap map, int ndim, Index classes, Span<Index> counts) {
    launch(stream, map.labels.size, mark_borders_kernel, map, ndim, classes, counts);
}

void list_borders(Stream stream, ClassMap map, Index classes, Span<Run> table) {
    launch(stream, map.marks.size, list_borders_kernel, map, classes, table);
}

void measure_borders(Stream stream, Forest forest, Span<int> groups, Index classes, Span<double> spacing,
                     Span<double> distances) {
    launch(stream, groups.size, measure_borders_kernel, forest, groups, classes, spacing, distances);
}

}  // namespace fastregion
