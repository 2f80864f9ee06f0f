"""From pixels to nodes: scan, number the regions, and measure them."""

import numpy as np
import torch

from ..contract import (
    NO_NODE,
    InvalidPixelsError,
    InvalidTargetError,
    Layout,
    Nodes,
    Pixels,
    Rules,
    Runs,
    Spacing,
    Target,
    check_node_count,
)
from . import threads
from .ids import scan_ids
from .jit import Array, kernel
from .link import number_nodes
from .median import median_filter
from .pool import pool_nodes
from .runs import VOID, Rows, as_runs, shared_stretch
from .scan import Scan, scan_batch, scan_label_maps, split_rows
from .tile import make_tile


@kernel
def measure_nodes(
    rows: Rows, patches: Array, spacing: Array, ptr: Array, facts: Array, centroid: Array, box: Array
) -> None:
    """Give each run its node, and fill `ptr`, `facts` (sample, class, area), `centroid` and `box`, which are zero."""
    row = count = 0
    for sample in range(len(spacing)):
        for z in range(rows.depth):
            for y in range(rows.height):
                for index in range(rows.ptr[row], rows.ptr[row + 1]):
                    run = rows.runs[np.uint64(index)]
                    run.node = patches[np.uint64(run.node)].node
                    if run.node == NO_NODE:
                        continue
                    node, length = np.uint64(run.node), run.end - run.start
                    if run.node == count:
                        facts[0, node], facts[1, node] = sample, run.label
                        box[node, 0, 0], box[node, 0, 1], box[node, 0, 2] = z, y, run.start
                        count += 1
                    facts[2, node] += length
                    centroid[node, 0] += z * length
                    centroid[node, 1] += y * length
                    centroid[node, 2] += (run.start + run.end - 1) * length >> 1
                    box[node, 0, 1], box[node, 0, 2] = min(box[node, 0, 1], y), min(box[node, 0, 2], run.start)
                    box[node, 1, 1], box[node, 1, 2] = max(box[node, 1, 1], y + 1), max(box[node, 1, 2], run.end)
                    box[node, 1, 0] = z + 1
                row += 1
        ptr[sample + 1] = count
        for index in range(ptr[sample], count):
            for axis in range(3):
                centroid[index, axis] = centroid[index, axis] / facts[2, index] * spacing[sample, axis]


@kernel
def add_patches(patches: Array, patch_sums: Array, sums: Array) -> None:
    for index in range(len(patch_sums)):
        if patches[index].node != NO_NODE:
            for column in range(sums.shape[1]):
                sums[patches[index].node, column] += patch_sums[index, column]


@kernel
def count_votes(runs: Array, truth: Array, votes: Array) -> None:
    index = other = 0
    while index < len(runs):  # rows end together, so the walk runs on from one into the next
        start, end, ends, other_ends = shared_stretch(runs[index], truth[other])
        if runs[index].node != NO_NODE and truth[other].label != VOID:
            votes[runs[index].node, truth[other].label] += end - start
        index, other = index + ends, other + other_ends


def label_by_rows(pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
    layout = pixels.layout()
    is_skipped = np.zeros(rules.classes + 1, np.bool_)
    for skipped in rules.skip_classes:
        is_skipped[skipped] = True
    if rules.kind == "ids":
        scan, ids, classes = scan_ids(layout, rules)
        is_skipped = is_skipped[classes]
    else:
        scan = _scan(layout, rules, pixels.tensor.ndim - 2)
    count = number_nodes(scan.patches, rules.min_size, is_skipped)
    check_node_count(count, max(rules.columns, 0 if target is None else target.classes))
    ptr, facts = np.zeros(layout.samples + 1, np.int64), np.zeros((3, count), np.int64)
    centroid, box = np.zeros((count, 3)), np.zeros((count, 2, 3), np.int64)
    measure_nodes(scan.rows, scan.patches, spacing, ptr, facts, centroid, box)
    runs = as_runs(scan.rows, layout.samples)

    mean = np.zeros((count, rules.columns), np.float64 if pixels.float_dtype == torch.float64 else np.float32)
    if rules.kind == "ids":
        facts[1], scan.rows.runs["label"] = ids[facts[1]], classes[scan.rows.runs["label"]]
    elif rules.has_means and rules.is_scores:
        np.divide(_pool(layout, rules, scan, ptr), facts[2, :, None], out=mean)
    elif rules.has_means and rules.median > 1:
        np.divide(_vote(scan.rows, count, Target(pixels, rules.classes, rules.void)), facts[2, :, None], out=mean)
    elif rules.has_means:
        mean[np.arange(count), facts[1]] = 1
    votes = np.empty((count, 0), np.int64) if target is None else _vote(scan.rows, count, target)
    return runs, Nodes(*map(torch.from_numpy, (mean, *facts, centroid, box, votes, ptr)))


def _vote(rows: Rows, nodes: int, target: Target) -> Array:
    try:
        truth = scan_label_maps(target.pixels.layout(), 0, target.classes, target.void)
    except InvalidPixelsError:
        raise InvalidTargetError from None
    votes = np.zeros((nodes, target.classes), np.int64)
    count_votes(rows.runs, truth.rows.runs, votes)
    return votes


def _scan(layout: Layout, rules: Rules, ndim: int) -> Scan:
    connectivity = rules.connectivity if rules.median == 1 else 0
    if rules.kind == "labels":
        scan = scan_label_maps(layout, connectivity, rules.classes, rules.void, rules.classes)
    else:
        scan = scan_batch(layout, connectivity, rules.kind == "logits", pools=rules.has_means and rules.median == 1)
    if rules.median == 1:
        return scan
    filtered = median_filter(scan.rows, rules.median, ndim, rules.classes)
    return scan_label_maps(filtered.layout(), rules.connectivity, rules.classes, rules.classes, rules.classes)


def _pool(layout: Layout, rules: Rules, scan: Scan, ptr: Array) -> Array:
    """Sum each node's probabilities: from the scan's own sums if it kept them, or else by a second read."""
    sums = np.zeros((ptr[-1], rules.classes))
    if scan.sums is not None:
        first = 0
        for slab_sums in scan.sums:
            add_patches(scan.patches[first:], slab_sums, sums)
            first += len(slab_sums)
        return sums

    rows_per_sample = layout.depth * layout.height

    def pool(part: range) -> tuple[int, Array]:
        first, last = ptr[part.start // rows_per_sample], ptr[-(-part.stop // rows_per_sample)]
        part_sums = np.zeros((last - first, rules.classes))
        tile = make_tile(layout, rules.kind == "logits", merges=rules.median == 1)
        pool_nodes(layout, tile, scan.rows, part.start, part.stop, first, part_sums.reshape(-1))
        return first, part_sums

    for first, part_sums in threads.each(pool, split_rows(layout)):
        sums[first : first + len(part_sums)] += part_sums
    return sums
