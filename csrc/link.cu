// From a class map to regions, before the host knows how many runs there are.
//
// A bit marks each run's first pixel, and a prefix sum over the words numbers the runs. From there on a thread takes
// one word and visits only its marks. Two runs touch if and only if they do so where the later one starts.
#include "pixels.cuh"
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr int OCTET = 8;  // labels in one 16-byte load

// Give a bit for each of eight pixels, from pixel `x` of a row on, that differs from the one before it.
template <class T>
__device__ unsigned changes_of(Span<T> values, Index pixel, Index x, Index width) {
    const Pack<T, OCTET> octet = pack_at<OCTET>(values, pixel);
    T previous = x ? values[pixel - 1] : T(~octet.at[0]);
    unsigned changes = 0;
#pragma unroll
    for (int at = 0; at < OCTET; ++at) {
        changes |= unsigned(octet.at[at] != previous && x + at < width) << at;
        previous = octet.at[at];
    }
    return changes;
}

__global__ void mark_kernel(ClassMap map) {
    const Index pixel = item() * OCTET;
    unsigned marks = 0;
    if (pixel < map.labels.size) {
        const Index x = pixel % map.grid.pitch(), width = map.grid.width;
        marks = map.ids.size ? changes_of(map.ids, pixel, x, width) : changes_of(map.labels, pixel, x, width);
        marks <<= pixel % WORD;
    }
    for (int distance = 1; distance < WORD / OCTET; distance *= 2)
        marks |= __shfl_down_sync(ALL_LANES, marks, distance);
    if (pixel < map.labels.size && pixel % WORD == 0) {
        map.marks[pixel / WORD] = marks;
        set_count(map.before, pixel / WORD, __popc(marks));
    }
}

// A batch with more runs than `parent` can hold is left alone; the host learns of it from the count.
__device__ bool has_word(const ClassMap& map, const Patches& patches) {
    return item() < map.marks.size && map.before[map.marks.size] <= patches.parent.size;
}

__global__ void plant_kernel(ClassMap map, Patches patches) {
    if (!has_word(map, patches)) return;
    for_each_mark(map, item(), [&](Index run, Index) { patches.parent[run] = unsigned(run); });
}

__device__ bool are_equal(const ClassMap& map, Index pixel, Index other) {
    return map.ids.size ? map.ids[pixel] == map.ids[other] : map.labels[pixel] == map.labels[other];
}

__device__ void join_if_equal(const ClassMap& map, Span<unsigned> parent, Index pixel, Index other_pixel) {
    if (!are_equal(map, pixel, other_pixel)) return;
    unsigned one = unsigned(run_at(map, pixel)), other = unsigned(run_at(map, other_pixel));
    while ((one = find_root(parent, one)) != (other = find_root(parent, other))) {
        const unsigned low = lesser(one, other), high = greater(one, other);
        one = atomicCAS(&parent[high], high, low);  // only a root is hooked; if it no longer is one, go on from above
        other = low;
        if (one == high) return;
    }
}

__global__ void link_kernel(ClassMap map, int connectivity, Patches patches) {
    if (!has_word(map, patches)) return;
    const Place place = map.grid.place(item() * WORD);
    for (int neighbour = 0; neighbour < (place.z ? 4 : 1); ++neighbour) {
        const int dz = neighbour ? -1 : 0, dy = neighbour ? neighbour - 2 : -1, steps = (dz != 0) + (dy != 0);
        if (steps > connectivity || place.y + dy < 0 || place.y + dy >= map.grid.height) continue;
        const Index other_word = item() + (dz * map.grid.height + dy) * map.grid.words_per_row();
        for (unsigned marks = map.marks[item()] | map.marks[other_word]; marks; marks &= marks - 1) {
            const int bit = lowest_bit(marks);
            const Index pixel = item() * WORD + bit, other = other_word * WORD + bit;
            join_if_equal(map, patches.parent, pixel, other);
            if (steps < connectivity && place.x + bit > 0 && !are_equal(map, pixel, other)) {
                join_if_equal(map, patches.parent, pixel, other - 1);
                join_if_equal(map, patches.parent, pixel - 1, other);
            }
        }
    }
}

// The first run of an id to reach the hash table leaves its pixel there, plus one, and the others join it.
__global__ void gather_ids_kernel(ClassMap map, Span<Index> slots, Patches patches) {
    if (!has_word(map, patches)) return;
    const Index size = map.labels.size / map.grid.samples, sample = item() * WORD / size;
    for_each_mark(map, item(), [&](Index, Index pixel) {
        for (Bits probe = hash_of(Bits(map.ids[pixel]) + (hash_of(Bits(sample)) << 16));; ++probe) {
            Bits* const slot = bits_of(slots[Index(probe & Bits(slots.size - 1))]);
            const Index owner = Index(claim(slot, Bits(pixel) + 1)) - 1;
            if (owner >= sample * size && owner < (sample + 1) * size && are_equal(map, pixel, owner)) {
                return join_if_equal(map, patches.parent, pixel, owner);
            }
        }
    });
}

// Areas are counted only until they reach `min_size`, which spares large regions nearly all atomics.
__global__ void weigh_kernel(ClassMap map, Patches patches) {
    if (!has_word(map, patches)) return;
    for_each_mark(map, item(), [&](Index run, Index pixel) {
        const unsigned root = find_root(patches.parent, unsigned(run));
        if (racing(patches.parent[root]) - root < patches.min_size) {
            atomicAdd(&patches.parent[root], unsigned(run_length(map, pixel, pixel % map.grid.pitch())));
        }
    });
}

__global__ void count_nodes_kernel(ClassMap map, Patches patches) {
    int count = 0;
    if (has_word(map, patches)) {
        for_each_mark(map, item(), [&](Index run, Index pixel) { count += starts_node(map, patches, run, pixel); });
    }
    if (item() < map.marks.size) set_count(patches.nodes_before, item(), count);
}

}  // namespace

void mark_runs(Stream stream, ClassMap map) { launch(stream, map.labels.size / OCTET, mark_kernel, map); }

void link_runs(Stream stream, ClassMap map, int connectivity, Span<Index> slots, Patches patches) {
    launch(stream, map.marks.size, plant_kernel, map, patches);
    if (slots.size) {
        launch(stream, map.marks.size, gather_ids_kernel, map, slots, patches);
    } else {
        launch(stream, map.marks.size, link_kernel, map, connectivity, patches);
    }
    launch(stream, map.marks.size, weigh_kernel, map, patches);
    launch(stream, map.marks.size, count_nodes_kernel, map, patches);
}

const char* probe(Stream stream) {
    cudaFuncAttributes attributes;
    cudaError_t status = cudaSetDevice(stream.device);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, mark_kernel);
    return status == cudaSuccess ? "" : cudaGetErrorName(status);
}

}  // namespace fastregion
