// Reducing features over each node in double precision, and the gradient of that. A cell of a coarser grid counts once
// for each of the node's pixels that it covers.
//
// Forward, a warp takes a chunk of runs and a band of channels. Backward, a thread takes a cell and gathers from the
// runs that cross it. Neighbouring lanes follow the contiguous axis, be it x or the channels.
#include "chunks.cuh"
#include "pixels.cuh"
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr int EACH = 4;        // channels to a thread: more share the search for runs, and take more registers
constexpr int CELL_LANES = 8;  // to a run: they read a whole sector of floats, and more would idle on short runs
constexpr int MIN_BLOCKS = 2;  // on a processor at once; left to itself, the compiler aims higher and spills

// The channels are cut into `count` bands, and `lanes` neighbouring threads share one.
struct Bands {
    int lanes = 1;
    Index count;

    explicit Bands(const Layout& features) {
        const bool is_channels_last = features.channel_stride == features.item_size;
        while (is_channels_last && lanes < WARP && lanes * EACH < features.channels) lanes *= 2;
        count = (features.channels + lanes * EACH - 1) / (lanes * EACH);
    }

    __device__ Index channel(Index band, int at) const { return (band * EACH + at) * lanes + (lane() & (lanes - 1)); }
};

template <class T>
__device__ T& value_at(const Layout& layout, Index address, Index channel) {
    return *reinterpret_cast<T*>(address + channel * layout.channel_stride);
}

// Past the last channel, its value repeats, so that all loads are in flight at once.
template <class T>
__device__ double read(const Layout& features, Index address, Index channel) {
    return RealOf<T>(value_at<T>(features, address, lesser(channel, features.channels - 1)));
}

__device__ double centre_of(const ReduceJob& job, Index node, Index channel) {
    const Index channels = job.features.channels;
    return job.centre.size && channel < channels ? job.centre[node * channels + channel] : 0;
}

__device__ double term_of(Reduction reduction, double value, double centre, double pixels) {
    if (reduction == Reduction::SUM) return value * pixels;
    if (reduction == Reduction::SQUARES) return (value - centre) * (value - centre) * pixels;
    if (reduction == Reduction::TIES) return value == centre ? pixels : 0;
    return value;
}

__device__ double slope_of(Reduction reduction, double value, double centre) {
    if (reduction == Reduction::SQUARES) return value - centre;
    return reduction == Reduction::SUM || value == centre;
}

template <class T>
__global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    reduce_kernel(Runs runs, SortedRuns sorted, Span<Box> leaves, ReduceJob job, Bands bands, Partials partials) {
    const Index number = item() / WARP / bands.count, band = item() / WARP - number * bands.count;
    const Chunk chunk(sorted, partials, number);
    if (chunk.node == NO_NODE) return;
    const Layout& features = job.features;
    const auto reduction = Reduction(job.reduction);
    const Index layer = chunk.first < chunk.last ? place_of(runs, sorted.order[chunk.first]).sample : 0;
    const Index sample = layer / (runs.grid.samples / features.samples);
    double results[EACH], centres[EACH];
#pragma unroll
    for (int at = 0; at < EACH; ++at) {
        results[at] = neutral_of(reduction);
        centres[at] = centre_of(job, chunk.node, bands.channel(band, at));
    }

    const int teams = WARP / bands.lanes, team = lane() / bands.lanes, along = lesser(teams, CELL_LANES);
    for (Index position = chunk.first + team / along; position < chunk.last; position += teams / along) {
        const Box run = leaves[position];
        Place cell{0, sample, job.z.of_pixel[run.low[0]], job.y.of_pixel[run.low[1]], job.x.of_pixel[run.low[2]]};
        const int last_cell = job.x.of_pixel[run.high[2]];
        for (cell.x += team % along; cell.x <= last_cell; cell.x += along) {
            const int pixels =
                lesser(job.x.edges[cell.x + 1], run.high[2] + 1) - greater(job.x.edges[cell.x], run.low[2]);
            if (pixels == 0) continue;
            double values[EACH];
#pragma unroll
            for (int at = 0; at < EACH; ++at) {
                values[at] = read<T>(features, address_of(features, cell), bands.channel(band, at));
            }
#pragma unroll
            for (int at = 0; at < EACH; ++at) {
                results[at] = combined(reduction, results[at], term_of(reduction, values[at], centres[at], pixels));
            }
        }
    }
#pragma unroll
    for (int at = 0; at < EACH; ++at) {
        const double result = across_warp(reduction, results[at], bands.lanes);
        if (team == 0 && bands.channel(band, at) < features.channels) chunk.results[bands.channel(band, at)] = result;
    }
}

// Call `visit(node, pixels)` for each stretch of a node's pixels in a cell, through all layers.
template <class Visit>
__device__ void for_each_in_cell(const Runs& runs, const ReduceJob& job, const Place& cell, Visit visit) {
    const Index layers = runs.grid.samples / job.features.samples;
    const Run columns{job.x.edges[cell.x], job.x.edges[cell.x + 1], 0, NO_NODE};
    for (Index layer = cell.sample * layers; layer < (cell.sample + 1) * layers; ++layer) {
        for (int z = job.z.edges[cell.z]; z < job.z.edges[cell.z + 1]; ++z) {
            for (int y = job.y.edges[cell.y]; y < job.y.edges[cell.y + 1]; ++y) {
                for_each_beside(runs, runs.grid.row_of(layer, z, y), columns, [&](int node, int pixels) {
                    if (node != NO_NODE) visit(node, pixels);
                });
            }
        }
    }
}

__host__ __device__ Index count_cells(const Layout& features) { return grid_of(features).rows() * features.width; }

template <class T>
__global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    reduce_backward_kernel(Runs runs, ReduceJob job, Bands bands, Span<double> factor, Layout out) {
    const Layout& features = job.features;
    const Index team = item() / bands.lanes, band = team / count_cells(features);
    if (band >= bands.count) return;
    const Index number = team - band * count_cells(features), row = number / features.width;
    const Place cell = grid_of(features).in_row(row, number - row * features.width);
    const auto reduction = Reduction(job.reduction);
    double values[EACH] = {}, sums[EACH] = {};
    if (reduction != Reduction::SUM) {
#pragma unroll
        for (int at = 0; at < EACH; ++at) {
            values[at] = read<T>(features, address_of(features, cell), bands.channel(band, at));
        }
    }
    for_each_in_cell(runs, job, cell, [&](int node, int pixels) {
#pragma unroll
        for (int at = 0; at < EACH; ++at) {
            const Index channel = bands.channel(band, at);
            if (channel >= features.channels) continue;
            const double slope = slope_of(reduction, values[at], centre_of(job, node, channel));
            sums[at] += factor[node * features.channels + channel] * slope * pixels;
        }
    });
#pragma unroll
    for (int at = 0; at < EACH; ++at) {
        const Index channel = bands.channel(band, at);
        if (channel < features.channels) value_at<RealOf<T>>(out, address_of(out, cell), channel) = RealOf<T>(sums[at]);
    }
}

}  // namespace

void reduce(Stream stream, Runs runs, SortedRuns sorted, Span<Box> leaves, ReduceJob job, Partials partials) {
    const Bands bands(job.features);
    with_float_type(job.features.dtype, [&](auto type) {
        const auto kernel = reduce_kernel<decltype(type)>;
        launch(stream, count_chunks(sorted) * bands.count * WARP, kernel, runs, sorted, leaves, job, bands, partials);
    });
    fold_tails(stream, sorted, Reduction(job.reduction), partials);
}

void reduce_backward(Stream stream, Runs runs, ReduceJob job, Span<double> factor, Layout out) {
    const Bands bands(job.features);
    with_float_type(job.features.dtype, [&](auto type) {
        const auto kernel = reduce_backward_kernel<decltype(type)>;
        launch(stream, count_cells(out) * bands.count * bands.lanes, kernel, runs, job, bands, factor, out);
    });
}

}  // namespace fastregion
