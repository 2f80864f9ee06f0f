// The faces that nodes share, counted in a hash table. A thread lays one run against its left neighbour and the rows
// before it.
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr int MAX_PROBES = 64;  // a longer chain means that the table is too full, and the host makes a larger one

// A slot is a key and its faces along z, y and x. No pair has the key 0.
__device__ void add_faces(Span<Index> slots, Span<Index> is_full, int one, int other, int axis, Index faces) {
    if (faces == 0 || other == NO_NODE) return;
    const Bits key = Bits(lesser(one, other)) << 32 | (Bits(greater(one, other)) + 1);
    const Bits hash = key * 0x2545F4914F6CDD1DULL >> 32;
    for (int probe = 0; probe < MAX_PROBES; ++probe) {
        const Index slot = Index((hash + probe) & Bits(slots.size / 4 - 1)) * 4;
        Bits owner = racing(*bits_of(slots[slot]));
        if (owner == 0) owner = atomicCAS(bits_of(slots[slot]), 0, key);
        if (owner == 0 || owner == key) {
            atomicAdd(bits_of(slots[slot + 1 + axis]), Bits(faces));
            return;
        }
    }
    racing(is_full[0]) = 1;
}

__global__ void faces_kernel(Runs runs, int ndim, Span<Index> slots, Span<Index> is_full) {
    if (item() >= runs.table.size) return;
    const Run run = runs.table[item()];
    if (run.node == NO_NODE) return;
    if (run.start > 0) add_faces(slots, is_full, run.node, runs.table[item() - 1].node, 2, 1);
    add_faces(slots, is_full, run.node, run.node, 2, (run.start == 0) + (run.end == runs.grid.width));
    const Place place = runs.grid.in_row(part_of(runs.row_ptr, item()), 0);
    for (int axis = 3 - ndim; axis < 2; ++axis) {
        const Index position = axis ? place.y : place.z, size = axis ? runs.grid.height : runs.grid.depth;
        const Index sides = (position == 0) + (position == size - 1);
        add_faces(slots, is_full, run.node, run.node, axis, sides * (run.end - run.start));
        if (position == 0) continue;
        Index next = run_in_row(runs, place.row - (axis ? 1 : runs.grid.height), run.start);
        for (int x = run.start; x < run.end;) {
            const Run other = runs.table[next++];
            if (other.node != run.node) add_faces(slots, is_full, run.node, other.node, axis, lesser(run.end, other.end) - x);
            x = other.end;
        }
    }
}

}  // namespace

void count_faces(Stream stream, Runs runs, int ndim, Span<Index> slots, Span<Index> is_full) {
    launch(stream, runs.table.size, faces_kernel, runs, ndim, slots, is_full);
}

}  // namespace fastregion
