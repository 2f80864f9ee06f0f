// The stages that Python calls. Each only launches kernels: it neither allocates nor waits.
#pragma once

#include "types.h"

namespace fastregion {

// classify.cu. `scales` takes each pixel's highest logit and softmax factor; it is empty for probabilities.
void classify_values(Stream, Layout, double tolerance, Span<Label> labels, Buffer scales, Span<Index> invalid);
void classify_labels(Stream, Layout, Index classes, Index void_label, Span<Label> labels, Span<Index> invalid);
void classify_ids(Stream, Layout, Index void_id, Span<Label> labels, Span<Index> ids, Span<Index> invalid);
// median.cu
void median_filter(Stream, Grid, Span<Label> labels, int size, int planes, Label void_class, Span<Label> out);
// link.cu. `slots`, if not empty, joins all runs of each id: it is zero, and its size a power of two above the runs.
void mark_runs(Stream, ClassMap);
void link_runs(Stream, ClassMap, int connectivity, Span<Index> slots, Patches);
// components.cu. `numbers` has room for each run.
void paint_components(Stream, ClassMap, Patches, Span<int> numbers, Span<int> out);
// measure.cu. `totals` is (N, 4), `extents` (N, 6) and `votes` (N, classes), all zero.
void measure_nodes(Stream, ClassMap, Patches, Span<Run> table, Nodes, Span<Index> totals, Span<Index> extents,
                   Span<double> spacing);
void count_votes(Stream, ClassMap, Span<Run> table, ClassMap truth, Index classes, Span<Index> votes);
// pool.cu. `sums` is (N, classes, 2) and zero.
void pool(Stream, Layout, Buffer scales, ClassMap, Span<Run> table, Span<Index> sums, Nodes);
// paint.cu
void paint(Stream, Runs, Buffer values, Buffer others, Index columns, Buffer out);
void softmax_backward(Stream, Runs, Layout, Buffer gradient, Buffer out);
// reduce.cu. `leaves` are the sorted runs as boxes.
void reduce(Stream, Runs, SortedRuns, Span<Box> leaves, ReduceJob, Partials);
void reduce_backward(Stream, Runs, ReduceJob, Span<double> factor, Layout out);
// moments.cu
void moments(Stream, Runs, SortedRuns, Span<double> centre, Partials);
// forest.cu. `groups` gives each leaf's group.
void list_leaves(Stream, Runs, Span<Index> order, Span<Box> leaves);
void grow_forest(Stream, Forest, Span<int> groups);
// relate.cu. `relate_near` counts if the edges are empty, and else fills them.
void relate_all(Stream, EdgeJob, Span<Index> node_ptr, Span<Index> edge_ptr, Edges);
void relate_near(Stream, EdgeJob, RadiusJob, Edges);
void relate_pairs(Stream, EdgeJob, Edges);
// neighbours.cu. `near_boxes` counts if `pairs` is empty, and else fills it; it gives up once `found` passes `most`.
void near_boxes(Stream, NodeTree, double distance, Index most, Span<Index> found, Span<Index> before,
                Span<Index> pairs);
void nearest_centroids(Stream, NodeTree, Span<double> centroid, Span<double> scores, Span<Index> nearest);
// touch.cu. `slots` is (a power of two, 4) and zero.
void count_faces(Stream, Runs, int ndim, Span<Index> slots, Span<Index> is_full);
void count_shared(Stream, Runs, Runs others, Index samples, Span<Index> slots, Span<Index> is_full);
// compare.cu. The map holds B predictions and then their B truths.
void count_overlaps(Stream, ClassMap, Index classes, Span<Index> counts);
void mark_borders(Stream, ClassMap, int ndim, Index classes, Span<Index> counts);
void list_borders(Stream, ClassMap, Index classes, Span<Run> table);
void measure_borders(Stream, Forest, Span<int> groups, Index classes, Span<double> spacing, Span<double> distances);
// distance_transform.cu. `spare` and `hull` have the size of `out`, as have the tags unless they are empty. Of pixels
// that are as near, the lowest z wins, then the lowest y.
void distance_transform(Stream, Grid, Span<uint8_t> mask, Span<double> spacing, Buffer spare, Span<int> hull,
                        Buffer out, Span<int> spare_tags, Span<int> tags);

// Give the empty string if the kernels can run on this stream's device, and else CUDA's name for the reason.
const char* probe(Stream);

}  // namespace fastregion
