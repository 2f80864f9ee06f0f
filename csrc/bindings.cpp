// The stages as a Python module. Tensors are read through their Python methods, so nothing links to libtorch, and one
// build serves every version of torch.
#include <pybind11/pybind11.h>

#include <tuple>
#include <type_traits>

#include "stages.h"

using namespace fastregion;

namespace pybind11::detail {

template <>
struct type_caster<Buffer> {
    PYBIND11_TYPE_CASTER(Buffer, const_name("Tensor"));

    bool load(handle tensor, bool) {
        if (!tensor.attr("is_contiguous")().cast<bool>()) throw value_error("a kernel got a tensor with gaps");
        value = {reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>()),
                 tensor.attr("numel")().cast<Index>(), tensor.attr("element_size")().cast<int>()};
        return true;
    }
};

// A struct, such as a run, is a row of int32. None is an empty span.
template <class T>
struct type_caster<Span<T>> {
    PYBIND11_TYPE_CASTER(Span<T>, const_name("Tensor"));

    bool load(handle tensor, bool) {
        value = {};
        if (tensor.is_none()) return true;
        const auto buffer = tensor.cast<Buffer>();
        value = {static_cast<T*>(buffer.data), buffer.size * buffer.item_size / Index(sizeof(T))};
        return buffer.item_size == (std::is_class_v<T> ? sizeof(int) : sizeof(T));
    }
};

template <class Struct, class... Fields>
struct tuple_to_struct {
    PYBIND11_TYPE_CASTER(Struct, const_name("tuple"));

    bool load(handle fields, bool) {
        value = std::apply([](Fields... each) { return Struct{each...}; }, fields.cast<std::tuple<Fields...>>());
        return true;
    }
};

#define FROM_TUPLE(Struct, ...) \
    template <>                 \
    struct type_caster<Struct> : tuple_to_struct<Struct, __VA_ARGS__> {}

FROM_TUPLE(Stream, int, uintptr_t);
FROM_TUPLE(Layout, Index, Index, Index, Index, Index, Index, Index, Index, Index, Index, Index, Index, Index);
FROM_TUPLE(Grid, Index, Index, Index, Index);
FROM_TUPLE(ClassMap, Grid, Span<Label>, Span<unsigned>, Span<Index>, Span<Index>);
FROM_TUPLE(Runs, Grid, Span<Index>, Span<Run>);
FROM_TUPLE(SortedRuns, Span<Index>, Span<int>, Span<Index>);
FROM_TUPLE(Nodes, Buffer, Span<Index>, Span<Index>, Span<Index>, Span<double>, Span<Index>);
FROM_TUPLE(Forest, Span<Index>, Span<Box>, Span<Box>);
FROM_TUPLE(Patches, Span<unsigned>, Span<uint8_t>, Index, Span<Index>);
FROM_TUPLE(EdgeJob, int, int, bool, Forest, Span<Index>, Span<double>, Span<double>);
FROM_TUPLE(RadiusJob, Forest, double, Index, Index, Span<Index>, Span<Index>);
FROM_TUPLE(Edges, Span<Index>, Buffer);
FROM_TUPLE(NodeTree, Forest, Span<Index>, Span<Index>, Span<double>);
FROM_TUPLE(Cells, Span<int>, Span<int>);
FROM_TUPLE(ReduceJob, Layout, Cells, Cells, Cells, int, Span<double>);
FROM_TUPLE(Partials, Index, Span<double>, Span<double>);

}  // namespace pybind11::detail

PYBIND11_MODULE(_cuda, module) {
    module.attr("CUDA_VERSION") = CUDART_VERSION;
#define STAGE(name) module.def(#name, &name)
    STAGE(classify_values);
    STAGE(classify_labels);
    STAGE(classify_ids);
    STAGE(median_filter);
    STAGE(mark_runs);
    STAGE(link_runs);
    STAGE(paint_components);
    STAGE(measure_nodes);
    STAGE(count_votes);
    STAGE(pool);
    STAGE(paint);
    STAGE(softmax_backward);
    STAGE(reduce);
    STAGE(reduce_backward);
    STAGE(moments);
    STAGE(list_leaves);
    STAGE(grow_forest);
    STAGE(relate_all);
    STAGE(relate_near);
    STAGE(relate_pairs);
    STAGE(near_boxes);
    STAGE(nearest_centroids);
    STAGE(count_faces);
    STAGE(count_shared);
    STAGE(count_overlaps);
    STAGE(mark_borders);
    STAGE(list_borders);
    STAGE(measure_borders);
    STAGE(distance_transform);
    STAGE(probe);
}
