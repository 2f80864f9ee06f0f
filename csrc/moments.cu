// Second moments and faces of each node. A warp takes a chunk, and each lane one of its runs.
#include "chunks.cuh"
#include "runs.cuh"

namespace fastregion {
namespace {

constexpr int COLUMNS = 9;

__global__ void moments_kernel(Runs runs, SortedRuns sorted, Span<double> centre, Partials partials) {
    const Chunk chunk(sorted, partials, item() / WARP);
    if (chunk.node == NO_NODE) return;
    const bool has_run = chunk.first + lane() < chunk.last;
    const Index number = has_run ? sorted.order[chunk.first + lane()] : 0;
    const Run run = runs.table[number];
    const Place place = place_of(runs, number);
    const auto faces_after = [&](Index position, Index rows) {  // a pixel that follows its own node begins no face
        int faces = run.end - run.start;
        if (has_run && position > 0) {
            for_each_beside(runs, place.row - rows, run,
                            [&](int node, int pixels) { faces -= node == run.node ? pixels : 0; });
        }
        return double(faces);
    };
    const double length = run.end - run.start;
    const double z = place.z - centre[chunk.node * 3], y = place.y - centre[chunk.node * 3 + 1];
    const double x = run.start + (length - 1) / 2 - centre[chunk.node * 3 + 2];
    const double terms[COLUMNS] = {z * z * length,
                                   y * y * length,
                                   (x * x + (length * length - 1) / 12) * length,
                                   z * y * length,
                                   z * x * length,
                                   y * x * length,
                                   faces_after(place.z, runs.grid.height),
                                   faces_after(place.y, 1),
                                   1};
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
        const double sum = across_warp(Reduction::SUM, has_run ? terms[column] : 0, 1);
        if (lane() == 0) chunk.results[column] = sum;
    }
}

}  // namespace

void moments(Stream stream, Runs runs, SortedRuns sorted, Span<double> centre, Partials partials) {
    launch(stream, count_chunks(sorted) * WARP, moments_kernel, runs, sorted, centre, partials);
    fold_tails(stream, sorted, Reduction::SUM, partials);
}

}  // namespace fastregion
