// Finding runs: in a class map by counting its marks, in a table by bisection, and their regions by union-find.
#pragma once

#include "launch.cuh"

namespace fastregion {

// The run that holds a pixel of the padded class map.
__device__ inline Index run_at(const ClassMap& map, Index pixel) {
    const Index word = pixel / WORD;
    return map.before[word] + __popc(map.marks[word] << (WORD - 1 - pixel % WORD)) - 1;
}

// Call `visit(number, pixel)` for each marked pixel of a word.
template <class Visit>
__device__ void for_each_mark(const ClassMap& map, Index word, Visit visit) {
    Index number = map.before[word];
    for (unsigned marks = map.marks[word]; marks; marks &= marks - 1) visit(number++, word * WORD + lowest_bit(marks));
}

// Call `visit(pixel, length)` for each piece of a word, once it is cut at the `marks`.
template <class Visit>
__device__ void for_each_piece(const Grid& grid, Index word, unsigned marks, Visit visit) {
    const int end = int(lesser<Index>(grid.width - word % grid.words_per_row() * WORD, WORD));
    for (marks |= 1; marks;) {
        const int start = lowest_bit(marks);
        marks &= marks - 1;
        visit(word * WORD + start, (marks ? lowest_bit(marks) : end) - start);
    }
}

// The length of the run that starts at a pixel, which is pixel `x` of its row.
__device__ inline Index run_length(const ClassMap& map, Index pixel, Index x) {
    const Index row_end = (pixel - x) / WORD + map.grid.words_per_row();
    Index word = pixel / WORD;
    unsigned later = map.marks[word] & ~1u << pixel % WORD;
    while (!later && ++word < row_end) later = map.marks[word];
    return later ? word * WORD + lowest_bit(later) - pixel : map.grid.width - x;
}

__device__ inline Index run_in_row(const Runs& runs, Index row, Index x) {
    return last_not_above(runs.row_ptr[row], runs.row_ptr[row + 1], x,
                          [&](Index run) { return runs.table[run].start; });
}

// Call `visit(node, pixels)` for each run of a row that shares columns with `run`.
template <class Visit>
__device__ void for_each_beside(const Runs& runs, Index row, const Run& run, Visit visit) {
    Index next = run_in_row(runs, row, run.start);
    for (int x = run.start; x < run.end;) {
        const Run other = runs.table[next++];
        visit(other.node, lesser(run.end, other.end) - x);
        x = other.end;
    }
}

// The row that holds a run.
__device__ inline Place place_of(const Runs& runs, Index run) {
    return runs.grid.in_row(part_of(runs.row_ptr, run), 0);
}

// A run's parent is an earlier run of its region, so a root is its region's first run. A root holds its own number
// plus the area counted so far. Paths are halved on the way: any ancestor is a valid parent, so races do no harm.
__device__ inline unsigned find_root(Span<unsigned> parent, unsigned run) {
    for (unsigned above = racing(parent[run]); above < run;) {
        const unsigned higher = racing(parent[above]);
        if (higher < above) racing(parent[run]) = higher;
        run = above;
        above = higher;
    }
    return run;
}

__device__ inline bool starts_node(const ClassMap& map, const Patches& patches, Index run, Index pixel) {
    const bool is_skipped = patches.is_skipped.size && patches.is_skipped[map.labels[pixel]];
    return patches.parent[run] - run >= patches.min_size && !is_skipped;
}

}  // namespace fastregion
