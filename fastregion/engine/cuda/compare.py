"""The overlaps and surface distances of two label maps, which are worked on as one batch of twice the size."""

import numpy as np
import torch

from ..contract import MAX_RUNS, CompareRules, Comparison, InvalidPixelsError, Pixels, Spacing, TooManyRunsError
from .binding import gpu_of
from .structures import ClassMap, empty_labels, forest_of_runs, grid_of


def compare(pred: Pixels, truth: Pixels, rules: CompareRules, spacing: Spacing) -> Comparison:
    classes, void, first_surface, _ = rules
    samples, depth, height, width = grid_of(pred.layout())
    grid = 2 * samples, depth, height, width
    with gpu_of(pred.tensor) as gpu:
        labels, invalid, counts = empty_labels(gpu, grid), gpu.zeros(1), gpu.zeros(samples, classes, 3)
        for maps, half in (pred, labels[:samples]), (truth, labels[samples:]):
            gpu.kernels.classify_labels(gpu.stream, maps.layout(), classes, void, half, invalid)
        void_class = int(np.uint16(classes).view(np.int16))
        labels[:samples].masked_fill_(labels[samples:] == void_class, void_class)
        class_map = ClassMap.marked(gpu, grid, labels)
        gpu.kernels.count_overlaps(gpu.stream, class_map, classes, counts)

        traced = counts.clone()  # a class that seems absent gets no border
        traced[:, :first_surface] = 0
        gpu.kernels.mark_borders(gpu.stream, class_map, pred.tensor.ndim - 2, classes, traced)
        size, is_invalid = torch.cat([class_map.before.cumsum_(0)[-1:], invalid]).tolist()
        if is_invalid:
            raise InvalidPixelsError
        if size > MAX_RUNS:
            raise TooManyRunsError
        border = class_map.as_runs(gpu.empty(size, 4, dtype=torch.int32))
        gpu.kernels.list_borders(gpu.stream, class_map, classes, border.table)
        forest, groups = forest_of_runs(gpu, border, 2 * samples * classes)
        distances = gpu.empty(size, dtype=torch.float64)
        gpu.kernels.measure_borders(gpu.stream, forest, groups, classes, gpu.send(spacing), distances)
        distances, order = distances.sort()
        assert forest.ptr is not None
        return Comparison(counts, forest.ptr, distances[groups[order].argsort(stable=True)])
