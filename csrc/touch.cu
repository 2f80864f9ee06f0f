// The faces or pixels that nodes share, counted in a hash table. A thread lays one run against its left neighbour and
// the rows before it, or against the same row in each layer of another batch.
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr int MAX_PROBES = 64;  // a longer chain means that the table is too full, and the host makes a larger one

// A slot is a key and three counts. No pair has the key 0.
struct PairTable {
    Span<Index> slots, is_full;

    __device__ void add(int one, int other, int column, Index count) const {
        if (count == 0 || one == NO_NODE || other == NO_NODE) return;
        const Bits key = Bits(one) << 32 | (Bits(other) + 1), hash = hash_of(key);
        for (int probe = 0; probe < MAX_PROBES; ++probe) {
            const Index slot = Index((hash + probe) & Bits(slots.size / 4 - 1)) * 4;
            if (claim(bits_of(slots[slot]), key) == key) {
                atomicAdd(bits_of(slots[slot + 1 + column]), Bits(count));
                return;
            }
        }
        racing(is_full[0]) = 1;
    }
};

__global__ void faces_kernel(Runs runs, int ndim, PairTable table) {
    if (item() >= runs.table.size) return;
    const Run run = runs.table[item()];
    if (run.node == NO_NODE) return;
    const auto add_faces = [&](int other, int axis, Index faces) {
        table.add(lesser(run.node, other), greater(run.node, other), axis, faces);
    };
    if (run.start > 0) add_faces(runs.table[item() - 1].node, 2, 1);
    add_faces(run.node, 2, (run.start == 0) + (run.end == runs.grid.width));
    const Place place = place_of(runs, item());
    for (int axis = 3 - ndim; axis < 2; ++axis) {
        const Index position = axis ? place.y : place.z, size = axis ? runs.grid.height : runs.grid.depth;
        const Index sides = (position == 0) + (position == size - 1);
        add_faces(run.node, axis, sides * (run.end - run.start));
        if (position == 0) continue;
        for_each_beside(runs, place.row - (axis ? 1 : runs.grid.height), run, [&](int other, int pixels) {
            if (other != run.node) add_faces(other, axis, pixels);
        });
    }
}

__global__ void shared_kernel(Runs runs, Runs others, Index samples, PairTable table) {
    if (item() >= runs.table.size) return;
    const Run run = runs.table[item()];
    if (run.node == NO_NODE) return;
    const Place place = place_of(runs, item());
    const Index sample = place.sample / (runs.grid.samples / samples), layers = others.grid.samples / samples;
    for (Index layer = sample * layers; layer < (sample + 1) * layers; ++layer) {
        for_each_beside(others, others.grid.row_of(layer, place.z, place.y), run,
                        [&](int other, int pixels) { table.add(run.node, other, 0, pixels); });
    }
}

}  // namespace

void count_faces(Stream stream, Runs runs, int ndim, Span<Index> slots, Span<Index> is_full) {
    launch(stream, runs.table.size, faces_kernel, runs, ndim, PairTable{slots, is_full});
}

void count_shared(Stream stream, Runs runs, Runs others, Index samples, Span<Index> slots, Span<Index> is_full) {
    launch(stream, runs.table.size, shared_kernel, runs, others, samples, PairTable{slots, is_full});
}

}  // namespace fastregion
