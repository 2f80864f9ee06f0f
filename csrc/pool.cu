// The second read of the batch: the mean probabilities of each node.
//
// A thread takes a tile of 4 x 4 pixels through all classes. The pixels of the tile's first node are summed along the
// warp, together with those of the neighbouring tiles that begin with the same node; few tiles have other nodes. These
// float sums have a fixed order. Beyond them all is fixed point, so results repeat bit for bit.
#include "pixels.cuh"
#include "runs.cuh"
#include "tally.cuh"

namespace fastregion {
namespace {

constexpr int ROWS = 4, TILE = ROWS * QUAD;
// A sum is two integers, in units of 1 / LIMB and 1 / LIMB^2. Neither overflows in a region of 2^31 pixels.
constexpr float LIMB = 2147483648.0f;

__host__ __device__ Index tiles_down(const Grid& grid) { return (grid.height + ROWS - 1) / ROWS; }
__host__ __device__ Index tiles_across(const Grid& grid) { return (grid.width + QUAD - 1) / QUAD; }

// Take out of `pending` the pixels that share the node of its first, which becomes `owner`.
__device__ unsigned take_next(const int (&nodes)[TILE], unsigned& pending, int& owner) {
    owner = NO_NODE;
#pragma unroll
    for (int at = TILE - 1; at >= 0; --at) {
        if (pending >> at & 1) owner = nodes[at];
    }
    unsigned taken = 0;
#pragma unroll
    for (int at = 0; at < TILE; ++at) taken |= unsigned(nodes[at] == owner) << at;
    taken &= pending;
    pending ^= taken;
    return taken;
}

template <class Real>
__device__ Real sum_of(const Real (&values)[ROWS][QUAD], unsigned pixels) {
    Real sum = 0;
#pragma unroll
    for (int at = 0; at < TILE; ++at) {
        if (pixels >> at & 1) sum += values[at / QUAD][at % QUAD];
    }
    return sum;
}

template <class Real>
__device__ void add_fixed(Tally<SUM>& tally, Span<Index> sums, Index cell, Real value) {
    const Real scaled = value * LIMB, whole = std::rint(scaled);
    tally.add(sums, 2 * cell, Index(whole));
    tally.add(sums, 2 * cell + 1, Index(std::rint((scaled - whole) * LIMB)));
}

template <class T, bool LOGITS, class Real = RealOf<T>>
__global__ void __launch_bounds__(THREADS)
    pool_kernel(Layout layout, Span<Real> scales, ClassMap map, Span<Run> table, Span<Index> sums) {
    __shared__ Tally<SUM> tally;
    tally.clear();
    const Grid& grid = map.grid;
    const Index band = item() / tiles_across(grid), plane = band / tiles_down(grid);
    const Index top = (band - plane * tiles_down(grid)) * ROWS;
    const Place place = grid.in_row(plane * grid.height + top, (item() - band * tiles_across(grid)) * QUAD);
    const int rows = place.sample < grid.samples ? int(lesser<Index>(grid.height - top, ROWS)) : 0;

    int nodes[TILE];
    Pack<Real> best[ROWS] = {}, factor[ROWS] = {};
    unsigned others = 0;
#pragma unroll
    for (int at = 0; at < TILE; ++at) {
        const Index pixel = (place.row + at / QUAD) * grid.pitch() + place.x + at % QUAD;
        const bool is_inside = at / QUAD < rows && place.x + at % QUAD < grid.width;
        nodes[at] = is_inside ? table[run_at(map, pixel)].node : NO_NODE;
        others |= unsigned(nodes[at] != NO_NODE) << at;
        if (LOGITS && is_inside && at % QUAD == 0) {
            best[at / QUAD] = pack_at(scales, pixel);
            factor[at / QUAD] = pack_at(scales, map.labels.size + pixel);
        }
    }
    int first_node;
    const unsigned first_pixels = take_next(nodes, others, first_node);
    const bool is_head = __shfl_up_sync(ALL_LANES, first_node, 1) != first_node || lane() == 0;
    const unsigned later_heads = __ballot_sync(ALL_LANES, is_head) & ~1u << lane();
    const int next_head = later_heads ? lowest_bit(later_heads) : WARP;

    const Index classes = classes_of(layout);
    for (int label = 0; label < classes; ++label) {
        Real values[ROWS][QUAD] = {};
        if (first_pixels) {
            load_quads<T>(layout, address_of(layout, place, label), place.x, layout.row_stride, rows, values);
        }
#pragma unroll
        for (int at = 0; at < TILE; ++at) {
            Real& value = values[at / QUAD][at % QUAD];
            if (layout.channels == 1 && label == 0) value = complement(value, LOGITS);
            if (LOGITS) value = std::exp(value - best[at / QUAD].at[at % QUAD]) * factor[at / QUAD].at[at % QUAD];
        }
        Real sum = sum_of(values, first_pixels);
        for (int distance = 1; distance < WARP; distance *= 2) {
            const Real further = __shfl_down_sync(ALL_LANES, sum, distance);
            if (lane() + distance < next_head) sum += further;
        }
        if (is_head && first_pixels) add_fixed(tally, sums, first_node * classes + label, sum);
        for (unsigned pending = others; pending;) {
            int node;
            const unsigned pixels = take_next(nodes, pending, node);
            add_fixed(tally, sums, node * classes + label, sum_of(values, pixels));
        }
    }
    tally.flush(sums);
}

template <class Real>
__global__ void average_kernel(Span<Index> sums, Span<Index> area, Index classes, Span<Real> mean) {
    if (item() >= mean.size) return;
    const double sum = (double(sums[2 * item()]) + double(sums[2 * item() + 1]) / LIMB) / LIMB;
    mean[item()] = Real(sum / double(area[item() / classes]));
}

}  // namespace

void pool(Stream stream, Layout layout, Buffer scales, ClassMap map, Span<Run> table, Span<Index> sums, Nodes nodes) {
    const Index tiles = map.grid.samples * map.grid.depth * tiles_down(map.grid) * tiles_across(map.grid);
    with_float_type(layout.dtype, [&](auto type) {
        using T = decltype(type);
        using Real = RealOf<T>;
        const auto kernel = scales.size ? pool_kernel<T, true> : pool_kernel<T, false>;
        launch(stream, tiles, kernel, layout, scales.as<Real>(), map, table, sums);
        launch(stream, nodes.mean.size, average_kernel<Real>, sums, nodes.area, Index(classes_of(layout)),
               nodes.mean.as<Real>());
    });
}

}  // namespace fastregion
