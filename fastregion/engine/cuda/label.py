"""From pixels to nodes, with one read of sizes in the middle."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import (
    MAX_RUNS,
    NO_VOID,
    TOLERANCE,
    InvalidPixelsError,
    InvalidTargetError,
    Nodes,
    Pixels,
    Rules,
    Runs,
    Spacing,
    Target,
    TooManyRunsError,
    check_node_count,
)
from .binding import Gpu, gpu_of
from .structures import ClassMap, empty_labels, grid_of, words_per_row


class Patches(NamedTuple):
    parent: Tensor  # room for a run at every pixel, of which only the start is ever touched
    is_skipped: Tensor | None
    min_size: int
    nodes_before: Tensor


def label(pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
    layout = pixels.layout()
    grid = grid_of(layout)
    with gpu_of(pixels.tensor) as gpu:
        invalid = gpu.zeros(2)  # the batch, the target
        labels = own_labels = empty_labels(gpu, grid)
        scales = gpu.empty(2 * labels.numel() * (rules.kind == "logits"), dtype=pixels.float_dtype)
        if rules.kind == "labels":
            gpu.kernels.classify_labels(gpu.stream, layout, rules.classes, NO_VOID, labels, invalid)
        else:
            gpu.kernels.classify_values(gpu.stream, layout, TOLERANCE, labels, scales, invalid)
        if rules.median > 1:
            labels, planes = torch.empty_like(labels), rules.median if pixels.tensor.ndim == 5 else 1
            gpu.kernels.median_filter(gpu.stream, grid, own_labels, rules.median, planes, labels)
        if target is not None:  # checked now, so that its verdict comes back with the sizes
            truth = torch.empty_like(labels)
            gpu.kernels.classify_labels(
                gpu.stream, target.pixels.layout(), rules.classes, target.void, truth, invalid[1:]
            )

        class_map = ClassMap.marked(gpu, grid, labels)
        patches = _link(gpu, class_map, rules)
        ptr, run_count = _read_sizes(class_map, patches, invalid)
        check_node_count(count := int(ptr[-1]), rules.classes)
        table = gpu.empty(run_count, 4, dtype=torch.int32)
        mean, facts = gpu.empty(count, rules.classes, dtype=pixels.float_dtype), [gpu.empty(count) for _ in range(3)]
        fields = mean, *facts, gpu.empty(count, 3, dtype=torch.float64), gpu.empty(count, 2, 3)
        nodes = Nodes._make([*fields, gpu.zeros(count, 0 if target is None else rules.classes), ptr])
        sizes = [4 * count, 6 * count, 0 if rules.kind == "labels" else 2 * rules.classes * count]
        totals, extents, sums = gpu.zeros(sum(sizes)).split(sizes)  # one launch clears all three
        gpu.kernels.measure_nodes(gpu.stream, class_map, patches, table, fields, totals, extents, gpu.send(spacing))

        def vote(voters: Tensor, votes: Tensor) -> Tensor:
            gpu.kernels.count_votes(
                gpu.stream, class_map, table, ClassMap.marked(gpu, grid, voters), rules.classes, votes
            )
            return votes

        if rules.kind != "labels":
            gpu.kernels.pool(gpu.stream, layout, scales, class_map, table, sums, fields)
        elif rules.median > 1:
            mean.copy_(vote(own_labels, gpu.zeros(count, rules.classes)).double() / nodes.area[:, None])
        else:
            mean.zero_().scatter_(1, nodes.label[:, None], 1)
        if target is not None:
            vote(truth, nodes.votes)
        return class_map.as_runs(table), nodes


def _link(gpu: Gpu, class_map: ClassMap, rules: Rules) -> Patches:
    class_map.before.cumsum_(0)
    is_skipped = gpu.send(np.isin(np.arange(rules.classes), rules.skip_classes)) if rules.skip_classes else None
    parent = gpu.empty(min(math.prod(class_map.grid), MAX_RUNS), dtype=torch.int32)
    patches = Patches(parent, is_skipped, rules.min_size, gpu.counts(len(class_map.marks)))
    gpu.kernels.link_runs(gpu.stream, class_map, rules.connectivity, patches)
    patches.nodes_before.cumsum_(0)
    return patches


def _read_sizes(class_map: ClassMap, patches: Patches, invalid: Tensor) -> tuple[Tensor, int]:
    """Wait for the device. Give each sample's first node, and the number of runs."""
    _, depth, height, _ = class_map.grid
    ptr = patches.nodes_before[:: depth * height * words_per_row(class_map.grid)]
    sizes = torch.cat([ptr, class_map.before[-1:], invalid]).cpu()
    run_count, is_batch_invalid, is_target_invalid = sizes[-3:].tolist()
    if is_batch_invalid:
        raise InvalidPixelsError
    if is_target_invalid:
        raise InvalidTargetError
    if run_count > MAX_RUNS:
        raise TooManyRunsError
    return sizes[:-3], run_count
