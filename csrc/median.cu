// The median filter of a class map, with edges replicated. Most windows have a majority, which is their median; in the
// rest it is found bit by bit. Void is neither made nor filled.
#include "launch.cuh"

namespace fastregion {
namespace {

__device__ Index clamped(Index position, Index size) { return lesser(greater<Index>(position, 0), size - 1); }

template <class Test>
__device__ int count_in_window(const Grid& grid, Span<Label> labels, const Place& centre, int size, int planes,
                               Test test) {
    int count = 0;
    for (int dz = 0; dz < planes; ++dz) {
        const Index plane = centre.sample * grid.depth + clamped(Index(centre.z) + dz - planes / 2, grid.depth);
        for (int dy = 0; dy < size; ++dy) {
            const Index row = plane * grid.height + clamped(Index(centre.y) + dy - size / 2, grid.height);
            for (int dx = 0; dx < size; ++dx) {
                count += test(labels[row * grid.pitch() + clamped(centre.x + dx - size / 2, grid.width)]);
            }
        }
    }
    return count;
}

__global__ void median_kernel(Grid grid, Span<Label> labels, int size, int planes, Label void_class, Span<Label> out) {
    if (item() >= labels.size) return;
    const Place place = grid.place(item());
    const int half = planes * size * size / 2;
    unsigned median = labels[item()], any_bits = 0;
    const auto is_same = [&](unsigned label) {
        any_bits |= label;
        return label == median;
    };
    const bool may_change = place.x < grid.width && median != void_class;
    if (may_change && count_in_window(grid, labels, place, size, planes, is_same) <= half) {
        for (median = 0; any_bits; any_bits ^= 1u << highest_bit(any_bits)) {
            const unsigned raised = median | 1u << highest_bit(any_bits);
            const auto is_below = [&](unsigned label) { return label < raised; };
            if (count_in_window(grid, labels, place, size, planes, is_below) <= half) median = raised;
        }
    }
    out[item()] = median == void_class ? labels[item()] : Label(median);
}

}  // namespace

void median_filter(Stream stream, Grid grid, Span<Label> labels, int size, int planes, Label void_class,
                   Span<Label> out) {
    launch(stream, labels.size, median_kernel, grid, labels, size, planes, void_class, out);
}

}  // namespace fastregion
