// What the kernels take. Each struct mirrors a named tuple in Python; fastregion/engine/contract.py gives the meanings.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <cstdint>

namespace fastregion {

using Index = int64_t;
using Label = uint16_t;

constexpr int NO_NODE = -1;
constexpr int WORD = 32;  // pixels; rows of a class map are padded to whole words

// A contiguous tensor that torch owns.
template <class T>
struct Span {
    T* data;
    Index size;

    __host__ __device__ T& operator[](Index at) const {
        assert(0 <= at && at < size);
        return data[at];
    }
};

// The same, for a tensor whose dtype is known only at run time.
struct Buffer {
    void* data;
    Index size;
    int item_size;

    template <class T>
    Span<T> as() const {
        assert(item_size == sizeof(T));
        return {static_cast<T*>(data), size};
    }
};

struct Stream {
    int device;
    uintptr_t handle;
};

enum Dtype { FLOAT32, FLOAT64, FLOAT16, BFLOAT16, BOOL, UINT8, INT8, UINT16, INT16, UINT32, INT32, UINT64, INT64 };

struct Layout {
    Index address, dtype, item_size, samples, channels, depth, height, width;
    Index sample_stride, channel_stride, plane_stride, row_stride, pixel_stride;
};

// A pixel. Rows are counted through the whole batch.
struct Place {
    Index row, sample;
    int z, y;
    Index x;
};

struct Grid {
    Index samples, depth, height, width;

    __host__ __device__ Index rows() const { return samples * depth * height; }
    __host__ __device__ Index words_per_row() const { return (width + WORD - 1) / WORD; }
    __host__ __device__ Index pitch() const { return words_per_row() * WORD; }
    __host__ __device__ Index words() const { return rows() * words_per_row(); }
    __host__ __device__ Index padded() const { return words() * WORD; }

    __device__ Index row_of(Index sample, Index z, Index y) const { return (sample * depth + z) * height + y; }

    __device__ Place in_row(Index row, Index x) const {
        const Index plane = row / height, sample = plane / depth;
        return {row, sample, int(plane - sample * depth), int(row - plane * height), x};
    }

    // Find a pixel by its position in the padded class map.
    __device__ Place place(Index pixel) const {
        const Index row = pixel / pitch();
        return in_row(row, pixel - row * pitch());
    }
};

// A class for each pixel, and a bit for each pixel that is marked: the start of a run, or a border. The class of void
// is the number of classes.
struct ClassMap {
    Grid grid;
    Span<Label> labels;    // (rows, pitch)
    Span<unsigned> marks;  // (words,)
    Span<Index> before;    // (words + 1,) the marks before each word; kernels write counts, and torch sums them
    Span<Index> ids;       // (rows, pitch) for a map of ids, and else empty
};

struct alignas(16) Run {
    int start, end, label, node;
};

struct Runs {
    Grid grid;
    Span<Index> row_ptr;
    Span<Run> table;
};

// The runs in the order of their nodes, after those of no node.
struct SortedRuns {
    Span<Index> ptr;    // each node's first position
    Span<int> nodes;    // at each position
    Span<Index> order;  // the run at each position
};

struct Nodes {
    Buffer mean;
    Span<Index> sample, label, area;
    Span<double> centroid;
    Span<Index> box;
};

// Both corners are pixels of the box.
struct alignas(8) Box {
    int low[3], high[3];
};

// A binary tree of boxes over each group of leaves: see forest.cuh.
struct Forest {
    Span<Index> ptr;  // each group's first leaf
    Span<Box> leaves, inner;
};

// Which regions get a node, and the union-find forest over runs that says so.
struct Patches {
    Span<unsigned> parent;
    Span<uint8_t> is_skipped;  // by class, or empty
    Index min_size;
    Span<Index> nodes_before;  // (words + 1,)
};

enum Relation { MINMAX, OFFSET, HAUSDORFF };

struct EdgeJob {
    int relation, columns;
    bool may_overlap;
    Forest runs;         // a tree for each node; empty for offsets
    Span<Index> sample;  // of each node
    Span<double> centroid;
    Span<double> units;  // (B, 4): the spacing and the scale
};

// A search for the edges within a radius. Each source is shared among `slices` blocks, by target.
struct RadiusJob {
    Forest nodes;  // a tree for each sample
    double radius;
    Index slices, max_edges;
    Span<Index> tried;   // (1,) the candidates so far
    Span<Index> before;  // (N * slices + 1,) the edges before each block's
};

struct Edges {
    Span<Index> pairs;
    Buffer attr;
};

struct NodeTree {
    Forest forest;             // a tree for each sample
    Span<Index> node, sample;  // of each leaf
    Span<double> spacing;
};

enum class Reduction { SUM, MIN, MAX, SQUARES, TIES };

// How the cells of a map of features cover one axis of the pixels.
struct Cells {
    Span<int> edges;     // each cell's first pixel, and then the axis's size
    Span<int> of_pixel;  // each pixel's cell
};

struct ReduceJob {
    Layout features;
    Cells z, y, x;
    int reduction;
    Span<double> centre;  // (N, F), or empty
};

// A row of results for each chunk of runs: see chunks.cuh.
struct Partials {
    Index columns;
    Span<double> heads, tails;
};

}  // namespace fastregion
