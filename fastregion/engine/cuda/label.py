"""From pixels to nodes, with one read of sizes in the middle. Joining whole ids takes one more."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import (
    MAX_RUNS,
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
    with gpu_of(pixels.tensor) as gpu:
        invalid = gpu.zeros(2)  # the batch, the target
        class_map, own_labels, scales = _classify(gpu, pixels, rules, invalid)
        true_classes = 0 if target is None else target.classes
        if target is not None:  # checked now, so that its verdict comes back with the sizes
            truth = torch.empty_like(own_labels)
            gpu.kernels.classify_labels(
                gpu.stream, target.pixels.layout(), target.classes, target.void, truth, invalid[1:]
            )

        patches = _link(gpu, class_map, rules)
        ptr, run_count = _read_sizes(class_map, patches, invalid)
        check_node_count(count := int(ptr[-1]), max(rules.columns, true_classes))
        table = gpu.empty(run_count, 4, dtype=torch.int32)
        mean, facts = gpu.empty(count, rules.columns, dtype=pixels.float_dtype), [gpu.empty(count) for _ in range(3)]
        fields = mean, *facts, gpu.empty(count, 3, dtype=torch.float64), gpu.empty(count, 2, 3)
        nodes = Nodes._make([*fields, gpu.zeros(count, true_classes), ptr])
        sizes = [4 * count, 6 * count, 2 * rules.columns * count * rules.is_scores]
        totals, extents, sums = gpu.zeros(sum(sizes)).split(sizes)  # one launch clears all three
        gpu.kernels.measure_nodes(gpu.stream, class_map, patches, table, fields, totals, extents, gpu.send(spacing))

        def vote(labels: Tensor, votes: Tensor) -> Tensor:
            voters = ClassMap.marked(gpu, class_map.grid, labels)
            gpu.kernels.count_votes(gpu.stream, class_map, table, voters, votes.shape[1], votes)
            return votes

        if rules.kind == "ids" or not rules.has_means:
            mean.zero_()
        elif rules.is_scores:
            gpu.kernels.pool(gpu.stream, pixels.layout(), scales, class_map, table, sums, fields)
        elif rules.median > 1:
            mean.copy_(vote(own_labels, gpu.zeros(count, rules.classes)).double() / nodes.area[:, None])
        else:
            mean.zero_().scatter_(1, nodes.label[:, None], 1)
        if target is not None:
            vote(truth, nodes.votes)
        return class_map.as_runs(table), nodes


def components(ids: Pixels, connectivity: int) -> Tensor:
    rules = Rules("ids", 2, connectivity, min_size=0, median=1, skip_classes=(0,), has_means=False)
    with gpu_of(ids.tensor) as gpu:
        class_map = _classify(gpu, ids, rules, invalid := gpu.zeros(2))[0]
        patches = _link(gpu, class_map, rules)
        numbers = gpu.empty(_read_sizes(class_map, patches, invalid)[1], dtype=torch.int32)
        out = gpu.empty(len(ids.tensor), *ids.tensor.shape[2:], dtype=torch.int32)
        gpu.kernels.paint_components(gpu.stream, class_map, patches, numbers, out)
        return out


def _classify(gpu: Gpu, pixels: Pixels, rules: Rules, invalid: Tensor) -> tuple[ClassMap, Tensor, Tensor]:
    """Give the class map, its labels before the median, and the scales of the softmax if there is one."""
    layout = pixels.layout()
    grid = grid_of(layout)
    labels = own_labels = empty_labels(gpu, grid)
    scales = gpu.empty(2 * labels.numel() * (rules.kind == "logits"), dtype=pixels.float_dtype)
    ids = gpu.empty(*labels.shape) if rules.kind == "ids" else None
    if ids is not None:
        gpu.kernels.classify_ids(gpu.stream, layout, rules.void_id, labels, ids, invalid)
    elif rules.is_scores:
        gpu.kernels.classify_values(gpu.stream, layout, TOLERANCE, labels, scales, invalid)
    else:
        gpu.kernels.classify_labels(gpu.stream, layout, rules.classes, rules.void, labels, invalid)
    if rules.median > 1 and ids is None:
        labels, planes = torch.empty_like(labels), rules.median if pixels.tensor.ndim == 5 else 1
        gpu.kernels.median_filter(gpu.stream, grid, own_labels, rules.median, planes, rules.classes, labels)
    return ClassMap.marked(gpu, grid, labels, ids), own_labels, scales


def _link(gpu: Gpu, class_map: ClassMap, rules: Rules) -> Patches:
    class_map.before.cumsum_(0)
    is_skipped = gpu.send(np.isin(np.arange(rules.classes + 1), rules.skip_classes)) if rules.skip_classes else None
    parent = gpu.empty(min(math.prod(class_map.grid), MAX_RUNS), dtype=torch.int32)
    patches = Patches(parent, is_skipped, rules.min_size, gpu.counts(len(class_map.marks)))
    slots = None
    if rules.kind == "ids" and not rules.connectivity:
        if (runs := int(class_map.before[-1])) > MAX_RUNS:
            raise TooManyRunsError
        slots = gpu.zeros(1 << (runs + runs // 2).bit_length())
    gpu.kernels.link_runs(gpu.stream, class_map, rules.connectivity, slots, patches)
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
