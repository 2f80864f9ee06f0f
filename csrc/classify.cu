// The first read of the batch: each pixel's class, and a check of its values. A thread takes four pixels.
#include "pixels.cuh"

namespace fastregion {
namespace {

template <class T, bool LOGITS, class Real = RealOf<T>>
__global__ void classify_values_kernel(Layout layout, double tolerance, Span<Label> labels, Span<Real> scales,
                                       Span<Index> invalid) {
    const Index pixel = item() * QUAD;
    if (pixel >= labels.size) return;
    const Place place = grid_of(layout).place(pixel);
    Pack<Label> winner{};
    if (place.x < layout.width) {
        Pack<Real> best, total{}, lowest{};
        for (Real& value : best.at) value = -INFINITY;
        for_each_class<T>(layout, place, LOGITS, [&](int label, const Real(&values)[QUAD]) {
#pragma unroll
            for (int at = 0; at < QUAD; ++at) {
                if constexpr (LOGITS) {
                    const SoftmaxStep<Real> step(best.at[at], values[at]);
                    total.at[at] = total.at[at] * step.old_factor + step.new_factor;
                } else {
                    total.at[at] += values[at];
                    lowest.at[at] = lesser(lowest.at[at], values[at]);
                }
                if (values[at] > best.at[at]) {
                    best.at[at] = values[at];
                    winner.at[at] = Label(label);
                }
            }
        });
        bool is_valid = true;  // each comparison is false for NaN
#pragma unroll
        for (int at = 0; at < QUAD; ++at) {
            if constexpr (LOGITS) {
                is_valid &= total.at[at] >= 1 && std::fabs(best.at[at]) < INFINITY;
                total.at[at] = 1 / total.at[at];
            } else {
                is_valid &= total.at[at] >= Real(1 - tolerance) && total.at[at] <= Real(1 + tolerance) &&
                            lowest.at[at] * classes_of(layout) >= Real(-tolerance);
            }
        }
        if (!is_valid) racing(invalid[0]) = 1;
        if constexpr (LOGITS) {
            pack_at(scales, pixel) = best;
            pack_at(scales, labels.size + pixel) = total;
        }
    }
    pack_at(labels, pixel) = winner;
}

// A type that holds any label or id of a dtype exactly.
template <class T>
using NumberOf = std::conditional_t<std::is_integral_v<T>, Index, double>;

template <class T, class Number = NumberOf<T>>
__global__ void classify_labels_kernel(Layout layout, Index classes, Index void_label, Span<Label> labels,
                                       Span<Index> invalid) {
    const Index pixel = item() * QUAD;
    if (pixel >= labels.size) return;
    const Place place = grid_of(layout).place(pixel);
    Pack<Label> quad{};
    if (place.x < layout.width) {
        Number values[1][QUAD];
        load_quads<T>(layout, address_of(layout, place), place.x, 0, 1, values);
#pragma unroll
        for (int at = 0; at < QUAD; ++at) {
            const Number value = values[0][at];
            if (value == Number(void_label)) {
                quad.at[at] = Label(classes);
            } else if (value >= 0 && value < Number(classes) && value == Number(Label(value))) {
                quad.at[at] = Label(value);
            } else {
                racing(invalid[0]) = 1;
            }
        }
    }
    pack_at(labels, pixel) = quad;
}

template <class T, class Number = NumberOf<T>>
__global__ void classify_ids_kernel(Layout layout, Index void_id, Span<Label> labels, Span<Index> ids,
                                    Span<Index> invalid) {
    const Index pixel = item() * QUAD;
    if (pixel >= labels.size) return;
    const Place place = grid_of(layout).place(pixel);
    Number values[1][QUAD] = {};
    if (place.x < layout.width) load_quads<T>(layout, address_of(layout, place), place.x, 0, 1, values);
    Pack<Label> classes;
    Pack<Index> quad;
#pragma unroll
    for (int at = 0; at < QUAD; ++at) {
        const Number value = values[0][at];
        const Index id = std::is_integral_v<T> || std::fabs(double(value)) < 0x1p63 ? Index(value) : 0;
        if (Number(id) != value) racing(invalid[0]) = 1;
        classes.at[at] = id == 0 ? 0 : id == void_id ? 2 : 1;
        quad.at[at] = id;
    }
    pack_at(labels, pixel) = classes;
    pack_at(ids, pixel) = quad;
}

}  // namespace

void classify_values(Stream stream, Layout layout, double tolerance, Span<Label> labels, Buffer scales,
                     Span<Index> invalid) {
    with_float_type(layout.dtype, [&](auto type) {
        using T = decltype(type);
        const auto kernel = scales.size ? classify_values_kernel<T, true> : classify_values_kernel<T, false>;
        launch(stream, labels.size / QUAD, kernel, layout, tolerance, labels, scales.as<RealOf<T>>(), invalid);
    });
}

void classify_labels(Stream stream, Layout layout, Index classes, Index void_label, Span<Label> labels,
                     Span<Index> invalid) {
    with_any_type(layout.dtype, [&](auto type) {
        const auto kernel = classify_labels_kernel<decltype(type)>;
        launch(stream, labels.size / QUAD, kernel, layout, classes, void_label, labels, invalid);
    });
}

void classify_ids(Stream stream, Layout layout, Index void_id, Span<Label> labels, Span<Index> ids,
                  Span<Index> invalid) {
    with_any_type(layout.dtype, [&](auto type) {
        launch(stream, labels.size / QUAD, classify_ids_kernel<decltype(type)>, layout, void_id, labels, ids, invalid);
    });
}

}  // namespace fastregion
