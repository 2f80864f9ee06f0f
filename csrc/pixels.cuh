// Reading a batch where it lies, in any dtype and with any strides, four pixels of a row at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "launch.cuh"

namespace fastregion {

constexpr int QUAD = 4;

// Aligned so that copying one is a single vector load or store.
template <class T, int COUNT = QUAD>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T at[COUNT];
};

template <int COUNT = QUAD, class T>
__device__ Pack<T, COUNT>& pack_at(Span<T> span, Index first) {
    assert(first + COUNT <= span.size);
    return reinterpret_cast<Pack<T, COUNT>&>(span[first]);
}

// Sixteen-bit floats and booleans as plain bits, which the compiler will pack into vectors.
struct Half {
    uint16_t bits;
    __device__ operator float() const { return __half2float(__ushort_as_half(bits)); }
    __device__ void operator=(float value) { bits = __half_as_ushort(__float2half_rn(value)); }
};

struct BFloat {
    uint16_t bits;
    __device__ operator float() const { return __bfloat162float(__ushort_as_bfloat16(bits)); }
    __device__ void operator=(float value) { bits = __bfloat16_as_ushort(__float2bfloat16_rn(value)); }
};

struct Boolean {
    uint8_t bits;
    __device__ operator float() const { return bits != 0; }
};

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Call `use` with a value of the dtype's type.
template <class Use>
void with_float_type(Index dtype, Use use) {
    switch (dtype) {
        case FLOAT32:
            return use(float{});
        case FLOAT64:
            return use(double{});
        case FLOAT16:
            return use(Half{});
        case BFLOAT16:
            return use(BFloat{});
        default:
            throw std::invalid_argument("the dtype is not a float");
    }
}

template <class Use>
void with_any_type(Index dtype, Use use) {
    switch (dtype) {
        case BOOL:
            return use(Boolean{});
        case UINT8:
            return use(uint8_t{});
        case INT8:
            return use(int8_t{});
        case UINT16:
            return use(uint16_t{});
        case INT16:
            return use(int16_t{});
        case UINT32:
            return use(uint32_t{});
        case INT32:
            return use(int32_t{});
        case UINT64:
        case INT64:
            return use(int64_t{});
        default:
            return with_float_type(dtype, use);
    }
}

__host__ __device__ inline Grid grid_of(const Layout& layout) {
    return {layout.samples, layout.depth, layout.height, layout.width};
}

// One channel stands for two classes.
__host__ __device__ inline int classes_of(const Layout& layout) { return int(greater<Index>(layout.channels, 2)); }

__device__ inline Index address_of(const Layout& layout, const Place& place, int label = 0) {
    return layout.address + place.sample * layout.sample_stride + place.z * layout.plane_stride +
           place.y * layout.row_stride + place.x * layout.pixel_stride +
           (layout.channels > 1 ? label * layout.channel_stride : 0);
}

// Turn the value of a lone channel into that of class 0.
template <class Real>
__device__ Real complement(Real value, bool logits) {
    return logits ? Real(0) : 1 - value;
}

// Load quads that lie `step` bytes apart, all in flight at once. Past `quads` or the row's end, the last one repeats.
template <class T, class Real, int COUNT>
__device__ void load_quads(const Layout& layout, Index address, Index x, Index step, int quads,
                           Real (&out)[COUNT][QUAD]) {
    const int pixels = int(lesser<Index>(layout.width - x, QUAD));
    if (pixels == QUAD && layout.pixel_stride == Index(sizeof(T)) && (address | step) % Index(alignof(Pack<T>)) == 0) {
        Pack<T> packs[COUNT];
#pragma unroll
        for (int quad = 0; quad < COUNT; ++quad) {
            packs[quad] = *reinterpret_cast<const Pack<T>*>(address + lesser(quad, quads - 1) * step);
        }
#pragma unroll
        for (int at = 0; at < COUNT * QUAD; ++at) out[at / QUAD][at % QUAD] = Real(packs[at / QUAD].at[at % QUAD]);
    } else {
#pragma unroll
        for (int at = 0; at < COUNT * QUAD; ++at) {
            const Index offset =
                lesser(at / QUAD, quads - 1) * step + lesser(at % QUAD, pixels - 1) * layout.pixel_stride;
            out[at / QUAD][at % QUAD] = Real(*reinterpret_cast<const T*>(address + offset));
        }
    }
}

// Store the first `pixels` of a quad.
template <class T>
__device__ void store_quad(Span<T> out, Index first, Index pixels, const Pack<T>& quad) {
    if (pixels >= QUAD && first % QUAD == 0) {
        pack_at(out, first) = quad;
        return;
    }
#pragma unroll
    for (int at = 0; at < QUAD; ++at) {
        if (at < pixels) out[first + at] = quad.at[at];
    }
}

// Call `visit(label, values)` with the quad's values in each class, in rising order.
template <class T, class Visit>
__device__ void for_each_class(const Layout& layout, const Place& place, bool logits, Visit visit) {
    constexpr int CHUNK = 4;  // more classes in flight hide more latency, and take more registers
    const int classes = classes_of(layout);
    for (int first = 0; first < classes; first += CHUNK) {
        RealOf<T> values[CHUNK][QUAD];
        const Index step = layout.channels > 1 ? layout.channel_stride : 0;
        load_quads<T>(layout, address_of(layout, place, first), place.x, step, classes - first, values);
        if (layout.channels == 1) {
#pragma unroll
            for (int at = 0; at < QUAD; ++at) values[0][at] = complement(values[0][at], logits);
        }
#pragma unroll
        for (int offset = 0; offset < CHUNK; ++offset) {
            if (first + offset < classes) visit(first + offset, values[offset]);
        }
    }
}

// One step of a softmax in a single pass: the factors for the sum so far and for the new logit's term, both relative
// to the higher of `best` and `logit`.
template <class Real>
struct SoftmaxStep {
    Real old_factor, new_factor;

    __device__ SoftmaxStep(Real best, Real logit) {
        const Real lower = logit == best ? Real(1) : std::exp(-std::fabs(logit - best));  // two of -inf give no NaN
        old_factor = logit > best ? lower : 1;
        new_factor = logit > best ? 1 : lower;
    }
};

}  // namespace fastregion
