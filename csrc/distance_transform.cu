// The exact Euclidean distance transform, one axis at a time.
//
// Along x, a warp sweeps a row both ways and finds the nearest false pixel by ballot. Along y and z, a thread takes the
// lower envelope of the parabolas that stand on one column (Felzenszwalb and Huttenlocher 2012); neighbouring threads
// take neighbouring columns, so that their reads coalesce. Tags, if there are any, travel with the distances.
#include "launch.cuh"

namespace fastregion {
namespace {

constexpr int COLUMN_THREADS = 64;  // an image has few columns, and small blocks spread them over more processors

template <class Real>
struct Field {
    Span<Real> distances;
    Span<int> tags;
};

// `tags` may be those of `out`, since only false pixels hand theirs on, and they keep them.
template <class Real>
__global__ void rows_kernel(Grid grid, Span<uint8_t> mask, Span<int> tags, Span<double> spacing, Field<Real> out) {
    const Index row = item() / WARP, first = row * grid.width;
    if (row >= grid.rows()) return;
    const double step = spacing[grid.in_row(row, 0).sample * 3 + 2];
    const auto squared = [&](Index x, Index zero) {
        return zero < 0 ? Real(INFINITY) : Real((x - zero) * step * ((x - zero) * step));
    };
    const auto write = [&](Index x, Index zero) {
        out.distances[first + x] = squared(x, zero);
        if (tags.size) out.tags[first + x] = tags[first + (zero < 0 ? x : zero)];
    };
    const auto zeros_from = [&](Index start) {
        return __ballot_sync(ALL_LANES, start + lane() < grid.width && !mask[first + start + lane()]);
    };
    Index last_zero = -1;
    for (Index start = 0; start < grid.width; start += WARP) {
        const unsigned zeros = zeros_from(start), behind = zeros & ALL_LANES >> (WARP - 1 - lane());
        const Index x = start + lane();
        if (x < grid.width) write(x, behind ? start + highest_bit(behind) : last_zero);
        if (zeros) last_zero = start + highest_bit(zeros);
    }
    last_zero = -1;
    for (Index start = grid.pitch() - WARP; start >= 0; start -= WARP) {
        const unsigned zeros = zeros_from(start), ahead = zeros & ALL_LANES << lane();
        const Index x = start + lane(), zero = ahead ? start + lowest_bit(ahead) : last_zero;
        if (x < grid.width && squared(x, zero) < out.distances[first + x]) write(x, zero);
        if (zeros) last_zero = start + lowest_bit(zeros);
    }
}

// The batch as (slices, length, columns), along one axis.
struct Lines {
    Index slices, length, columns, slices_per_sample;
    int axis;
    bool is_last;
};

struct Parabola {
    double at, value;
};

template <class Real>
__global__ void envelope_kernel(Lines lines, Span<double> spacing, Field<Real> in, Span<int> hull, Field<Real> out) {
    const Index slice = item() / lines.columns;
    if (slice >= lines.slices) return;
    const Index first = slice * lines.length * lines.columns + item() % lines.columns;
    const double step = spacing[slice / lines.slices_per_sample * 3 + lines.axis], weight = step * step;
    const auto cell = [&](Index at) { return first + at * lines.columns; };
    const auto parabola = [&](Index at) { return Parabola{double(at), in.distances[cell(at)]}; };
    const auto on_hull = [&](Index rank) { return parabola(hull[cell(rank)]); };
    const auto height = [&](Parabola one, double at) { return one.value + weight * (at - one.at) * (at - one.at); };

    Index count = 0;  // the envelope's parabolas are the lower convex hull of their heights at 0
    Parabola top{}, below{};
    for (Index at = 0; at < lines.length; ++at) {
        const Parabola next = parabola(at);
        if (next.value == INFINITY) continue;
        while (count > 1 && (height(next, 0) - height(top, 0)) * (top.at - below.at) <=
                                (height(top, 0) - height(below, 0)) * (next.at - top.at)) {
            top = below;
            if (--count > 1) below = on_hull(count - 2);
        }
        below = top;
        top = next;
        hull[cell(count++)] = int(at);
    }
    if (count == 0) top.value = INFINITY;
    for (Index at = lines.length - 1; at >= 0; --at) {
        while (count > 1 && height(below, double(at)) <= height(top, double(at))) {
            top = below;
            if (--count > 1) below = on_hull(count - 2);
        }
        const Real least = Real(height(top, double(at)));
        out.distances[cell(at)] = lines.is_last ? std::sqrt(least) : least;
        if (in.tags.size) out.tags[cell(at)] = in.tags[cell(count ? Index(top.at) : at)];
    }
}

template <class Real>
void transform(Stream stream, Grid grid, Span<uint8_t> mask, Span<double> spacing, Field<Real> spare, Span<int> hull,
               Field<Real> out) {
    const auto solve = [&](Lines lines, Field<Real> from, Field<Real> to) {
        const Index blocks = (lines.slices * lines.columns + COLUMN_THREADS - 1) / COLUMN_THREADS;
        launch_blocks(stream, blocks, COLUMN_THREADS, envelope_kernel<Real>, lines, spacing, from, hull, to);
    };
    const bool is_flat = grid.depth == 1;
    const Field<Real> after_x = is_flat ? spare : out, after_y = is_flat ? out : spare;
    launch(stream, grid.rows() * WARP, rows_kernel<Real>, grid, mask, out.tags, spacing, after_x);
    solve({grid.samples * grid.depth, grid.height, grid.width, grid.depth, 1, is_flat}, after_x, after_y);
    if (!is_flat) solve({grid.samples, grid.depth, grid.height * grid.width, 1, 0, true}, after_y, out);
}

}  // namespace

void distance_transform(Stream stream, Grid grid, Span<uint8_t> mask, Span<double> spacing, Buffer spare,
                        Span<int> hull, Buffer out, Span<int> spare_tags, Span<int> tags) {
    const auto transform_as = [&](auto real) {
        using Real = decltype(real);
        transform<Real>(stream, grid, mask, spacing, {spare.as<Real>(), spare_tags}, hull, {out.as<Real>(), tags});
    };
    out.item_size == 8 ? transform_as(double{}) : transform_as(float{});
}

}  // namespace fastregion
