// Edges: given ones, the complete graph, whose size the host knows, or those within a radius, by count, scan and fill.
//
// With a radius, a source walks a tree over its sample's nodes from left to right, so it meets only near targets, and
// meets them in order. Counting measures each candidate exactly, so that the host reads one size and no more.
#include "distances.cuh"

namespace fastregion {
namespace {

constexpr int TEAM = 128;            // threads to an edge: more speeds up large regions, and idles on small ones
constexpr int MIN_TEAMS = 4;         // on a processor at once; left to itself, the compiler aims higher and spills
constexpr double MARGIN = 1 + 1e-6;  // so that rounding in a centroid loses no candidate
constexpr int REPORT_EVERY = 256;    // candidates, after which a block looks whether the limit has been passed

template <class Real>
__device__ void write_relations(const EdgeJob& job, const Edges& edges, Index edge, const Relations& relations) {
    const Span<Real> attr{static_cast<Real*>(edges.attr.data), edges.attr.size};
#pragma unroll
    for (int column = 0; column < 3; ++column) {
        if (column < job.columns) attr[edge * job.columns + column] = Real(relations.column[column]);
    }
}

template <class Real>
__device__ void write_edge(const EdgeJob& job, const Edges& edges, Index edge, Index source, Index target,
                           const Relations& relations) {
    edges.pairs[edge] = source;
    edges.pairs[edges.pairs.size / 2 + edge] = target;
    write_relations<Real>(job, edges, edge, relations);
}

// An offset takes a thread, and a distance a block.
__device__ Index my_edge(const EdgeJob& job) { return job.relation == OFFSET ? item() : blockIdx.x; }

Index blocks_for(const EdgeJob& job, const Edges& edges) {
    const Index count = edges.pairs.size / 2;
    return job.relation == OFFSET ? (count + TEAM - 1) / TEAM : count;
}

template <class Real>
__global__ void __launch_bounds__(TEAM, MIN_TEAMS) pairs_kernel(EdgeJob job, Edges edges) {
    const Index edge = my_edge(job), count = edges.pairs.size / 2;
    if (edge >= count) return;
    const Index source = edges.pairs[edge], target = edges.pairs[count + edge];
    Index twin = edge;  // the reverse edge, if it is there and has the same relation
    if (job.relation == MINMAX) {
        const auto key = [&](Index at) { return edges.pairs[at] << 32 | edges.pairs[count + at]; };
        const Index reverse = target << 32 | source, found = last_not_above(0, count, reverse, key);
        if (key(found) == reverse) twin = found;
    }
    if (twin < edge) return;
    const Relations relations = relation_of(job, source, target);
    if (job.relation != OFFSET && threadIdx.x) return;
    write_relations<Real>(job, edges, edge, relations);
    if (twin != edge) write_relations<Real>(job, edges, twin, relations);
}

template <class Real>
__global__ void __launch_bounds__(TEAM, MIN_TEAMS)
    complete_kernel(EdgeJob job, Span<Index> node_ptr, Span<Index> edge_ptr, Edges edges) {
    const Index edge = my_edge(job);
    if (edge >= edges.pairs.size / 2) return;
    const Index sample = part_of(edge_ptr, edge), first = node_ptr[sample], degree = node_ptr[sample + 1] - first - 1;
    const Index source = (edge - edge_ptr[sample]) / degree, rank = (edge - edge_ptr[sample]) % degree;
    const Index target = rank + (rank >= source);
    if (job.relation == MINMAX && target < source) return;  // the reverse edge writes both
    const Relations relations = relation_of(job, first + source, first + target);
    if (job.relation != OFFSET && threadIdx.x) return;
    write_edge<Real>(job, edges, edge, first + source, first + target, relations);
    if (job.relation == MINMAX) {
        write_edge<Real>(job, edges, edge_ptr[sample] + target * degree + source, first + target, first + source,
                         relations);
    }
}

template <class Real>
__device__ Real norm_of(const Relations& relations) {
    Real sum = 0;
#pragma unroll
    for (double value : relations.column) sum = std::fma(Real(value), Real(value), sum);
    return std::sqrt(sum);
}

// Every thread of the block takes the same walk, so that they reach each candidate together.
template <class Real>
__global__ void __launch_bounds__(TEAM, MIN_TEAMS) near_kernel(EdgeJob job, RadiusJob near, Edges edges) {
    __shared__ bool is_past_limit;
    const Index source = blockIdx.x / near.slices, slice = blockIdx.x % near.slices, sample = job.sample[source];
    const Branch tree = tree_of(near.nodes, sample);
    const Index low = tree.first + tree.count * slice / near.slices;
    const Index high = tree.first + tree.count * (slice + 1) / near.slices;
    const Steps steps(job.units, sample * 4);
    const double reach = near.radius * MARGIN * job.units[sample * 4 + 3];
    const Box own = job.relation == HAUSDORFF ? steps.around(job.centroid, source) : near.nodes.leaves[source];
    const auto is_near = [&](Branch branch) {
        return greater<Index>(branch.first, low) < lesser<Index>(branch.first + branch.count, high) &&
               steps.gap(own, box_of(near.nodes, branch)) <= reach * reach;
    };

    const bool is_filling = edges.pairs.size > 0;
    Index kept = 0;
    int tried = 0;
    walk(tree, is_near, [&](int target) {
        if (target == source) return true;
        const Relations relations = relation_of(job, source, target);
        if (norm_of<double>(relations) < near.radius && norm_of<Real>(relations) < near.radius) {
            if (is_filling && threadIdx.x == 0) {
                write_edge<Real>(job, edges, near.before[blockIdx.x] + kept, source, target, relations);
            }
            ++kept;
        }
        if (is_filling || ++tried % REPORT_EVERY) return true;
        __syncthreads();
        if (threadIdx.x == 0) is_past_limit = atomicAdd(bits_of(near.tried[0]), REPORT_EVERY) > Bits(near.max_edges);
        __syncthreads();
        return !is_past_limit;
    });
    if (!is_filling && threadIdx.x == 0) set_count(near.before, blockIdx.x, kept);
}

}  // namespace

void relate_all(Stream stream, EdgeJob job, Span<Index> node_ptr, Span<Index> edge_ptr, Edges edges) {
    const auto kernel = edges.attr.item_size == 8 ? complete_kernel<double> : complete_kernel<float>;
    launch_blocks(stream, blocks_for(job, edges), TEAM, kernel, job, node_ptr, edge_ptr, edges);
}

void relate_near(Stream stream, EdgeJob job, RadiusJob near, Edges edges) {
    const auto kernel = edges.attr.item_size == 8 ? near_kernel<double> : near_kernel<float>;
    launch_blocks(stream, near.before.size - 1, job.relation == OFFSET ? 1 : TEAM, kernel, job, near, edges);
}

void relate_pairs(Stream stream, EdgeJob job, Edges edges) {
    const auto kernel = edges.attr.item_size == 8 ? pairs_kernel<double> : pairs_kernel<float>;
    launch_blocks(stream, blocks_for(job, edges), TEAM, kernel, job, edges);
}

}  // namespace fastregion
