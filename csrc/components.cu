// Each pixel's component, straight from the union-find forest: no table of runs, and nothing for each node.
#include "runs.cuh"

namespace fastregion {
namespace {

__global__ void number_roots_kernel(ClassMap map, Patches patches, Span<int> numbers) {
    if (item() >= map.marks.size) return;
    const Index first_word = item() - item() % (map.marks.size / map.grid.samples);
    int number = int(patches.nodes_before[item()] - patches.nodes_before[first_word]);
    for_each_mark(map, item(),
                  [&](Index run, Index pixel) { numbers[run] = starts_node(map, patches, run, pixel) ? ++number : 0; });
}

__global__ void paint_roots_kernel(ClassMap map, Patches patches, Span<int> numbers, Span<int> out) {
    if (item() >= out.size) return;
    const Index pixel = item() + item() / map.grid.width * (map.grid.pitch() - map.grid.width);
    out[item()] = numbers[find_root(patches.parent, unsigned(run_at(map, pixel)))];
}

}  // namespace

void paint_components(Stream stream, ClassMap map, Patches patches, Span<int> numbers, Span<int> out) {
    launch(stream, map.marks.size, number_roots_kernel, map, patches, numbers);
    launch(stream, out.size, paint_roots_kernel, map, patches, numbers, out);
}

}  // namespace fastregion
