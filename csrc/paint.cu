// Spreading the values of nodes over their pixels: painting, and the backward pass. A thread finds the runs of four
// pixels once, and writes them in every channel.
#include "pixels.cuh"
#include "runs.cuh"

namespace fastregion {
namespace {

__host__ __device__ Index quads_per_row(const Grid& grid) { return (grid.width + QUAD - 1) / QUAD; }

// A thread's four pixels in a contiguous (B, channels, D, H, W) result.
struct Target {
    Place place;
    Index first, channel_step, pixels;
    Run runs[QUAD];

    __device__ Target(const Runs& all, Index channels) {
        const Grid& grid = all.grid;
        const Index row = item() / quads_per_row(grid);
        place = grid.in_row(row, (item() - row * quads_per_row(grid)) * QUAD);
        channel_step = grid.depth * grid.height * grid.width;
        first = place.sample * (channels - 1) * channel_step + row * grid.width + place.x;
        pixels = grid.width - place.x;
        Index run = run_in_row(all, row, place.x);
        runs[0] = all.table[run];
#pragma unroll
        for (int at = 1; at < QUAD; ++at) {
            runs[at] = at < pixels && runs[at - 1].end == place.x + at ? all.table[++run] : runs[at - 1];
        }
    }
};

template <class Word>
__global__ void paint_kernel(Runs runs, Span<Word> values, Span<Word> others, Index columns, Span<Word> out) {
    if (item() >= runs.grid.rows() * quads_per_row(runs.grid)) return;
    const Target target(runs, columns);
    for (Index column = 0; column < columns; ++column) {
        Pack<Word> quad;
#pragma unroll
        for (int at = 0; at < QUAD; ++at) {
            const Run& run = target.runs[at];
            quad.at[at] =
                run.node == NO_NODE ? others[run.label * columns + column] : values[run.node * columns + column];
        }
        store_quad(out, target.first + column * target.channel_step, target.pixels, quad);
    }
}

// Write p * (g - sum(p * g)).
template <class T, class Real = RealOf<T>>
__global__ void softmax_backward_kernel(Runs runs, Layout layout, Span<Real> gradient, Span<T> out) {
    if (item() >= runs.grid.rows() * quads_per_row(runs.grid)) return;
    const Target target(runs, layout.channels);
    const Index classes = classes_of(layout);
    const auto gradient_at = [&](int at, int label) {
        return target.runs[at].node == NO_NODE ? Real(0) : gradient[target.runs[at].node * classes + label];
    };
    Real best[QUAD], total[QUAD] = {}, expected[QUAD] = {};
    for (Real& value : best) value = -INFINITY;
    for_each_class<T>(layout, target.place, true, [&](int label, const Real(&logits)[QUAD]) {
#pragma unroll
        for (int at = 0; at < QUAD; ++at) {
            const SoftmaxStep<Real> step(best[at], logits[at]);
            total[at] = total[at] * step.old_factor + step.new_factor;
            expected[at] = expected[at] * step.old_factor + step.new_factor * gradient_at(at, label);
            best[at] = greater(best[at], logits[at]);
        }
    });
    Real factor[QUAD];
#pragma unroll
    for (int at = 0; at < QUAD; ++at) factor[at] = 1 / total[at];
    for_each_class<T>(layout, target.place, true, [&](int label, const Real(&logits)[QUAD]) {
        const Index channel = label - (classes - layout.channels);
        if (channel < 0) return;
        Pack<T> quad;
#pragma unroll
        for (int at = 0; at < QUAD; ++at) {
            const Real probability = std::exp(logits[at] - best[at]) * factor[at];
            quad.at[at] = probability * (gradient_at(at, label) - expected[at] * factor[at]);
        }
        store_quad(out, target.first + channel * target.channel_step, target.pixels, quad);
    });
}

}  // namespace

void paint(Stream stream, Runs runs, Buffer values, Buffer others, Index columns, Buffer out) {
    const auto copy_as = [&](auto word) {  // only bits are copied, so one kernel serves each size
        using Word = decltype(word);
        launch(stream, runs.grid.rows() * quads_per_row(runs.grid), paint_kernel<Word>, runs, values.as<Word>(),
               others.as<Word>(), columns, out.as<Word>());
    };
    switch (out.item_size) {
        case 1:
            return copy_as(uint8_t{});
        case 2:
            return copy_as(uint16_t{});
        case 4:
            return copy_as(uint32_t{});
        default:
            return copy_as(uint64_t{});
    }
}

void softmax_backward(Stream stream, Runs runs, Layout layout, Buffer gradient, Buffer out) {
    with_float_type(layout.dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, runs.grid.rows() * quads_per_row(runs.grid), softmax_backward_kernel<T>, runs, layout,
               gradient.as<RealOf<T>>(), out.as<T>());
    });
}

}  // namespace fastregion
