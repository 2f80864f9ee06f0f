"""Edges: choose the candidate pairs, measure their relation, and keep those within the radius.

Every relation bounds a cheaper distance. Centroids lie within the convex hulls, so they are no farther apart than the
farthest pair, and a source's centroid is no farther from the target's box than its farthest pixel is.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..contract import EdgeRules, Edges, Nodes, Runs, Spacing
from . import threads
from .distances import Search, Steps, directed_hausdorff, extreme_distance, make_search, search_spacing
from .forest import add_rows, grow_forest, position
from .jit import Array, kernel, step
from .pairs import all_pairs, pairs_within
from .runs import as_rows

MARGIN = 1 + 1e-6  # so that rounding in a centroid loses no candidate
WORK_PER_PAIR, WORK_PER_RUN = 2000, 50  # the searches take about as long as reading this many values
CHUNK = 16  # threads take turns by this many pairs, since the first sources have the most to measure


@kernel
def measure_offsets(pairs: Array, sample: Array, centroid: Array, scale: Array, out: Array) -> None:
    for pair in range(len(out)):
        source, target = np.uint64(pairs[0, pair]), np.uint64(pairs[1, pair])
        length = scale[np.uint64(sample[source])]
        for column in range(out.shape[1]):
            axis = np.uint64(column + 3 - out.shape[1])
            out[pair, column] = (centroid[source, axis] - centroid[target, axis]) / length


@step
def find_pair(first_pair: Array, pairs: Array, source: int, target: int) -> int:
    """Give the position of a pair, or -1."""
    low, count = first_pair[source], first_pair[source + 1] - first_pair[source]
    while count > 1:  # with no branch on the values, which would be mispredicted
        low += (count >> 1) * (pairs[1, np.uint64(low + (count >> 1))] <= target)
        count -= count >> 1
    return int(low) if count and pairs[1, np.uint64(low)] == target else -1


@kernel
def measure_extremes(
    search: Search, pairs: Array, sample: Array, spacing: Array, scale: Array, out: Array, turn: int, turns: int,
    first_pair: Array, columns: int, may_overlap: bool
) -> None:  # fmt: skip
    """Fill the nearest distance and, if `columns` is 2, the farthest. A pair and its reverse are measured once."""
    for chunk in range(turn * CHUNK, len(out), turns * CHUNK):
        for pair in range(chunk, min(chunk + CHUNK, len(out))):
            source, target = pairs[0, pair], pairs[1, pair]
            reverse = find_pair(first_pair, pairs, target, source)
            if 0 <= reverse < pair:
                continue
            own = sample[source]
            steps = Steps(spacing[own, 0], spacing[own, 1], spacing[own, 2])
            for column in range(columns):
                distance = extreme_distance(search, position(source), position(target), steps, column == 1, may_overlap)
                out[pair, column] = out[pair if reverse < 0 else reverse, column] = np.sqrt(distance) / scale[own]


@kernel
def measure_hausdorff(
    search: Search, pairs: Array, sample: Array, spacing: Array, scale: Array, out: Array, turn: int, turns: int
) -> None:
    for chunk in range(turn * CHUNK, len(out), turns * CHUNK):
        for pair in range(chunk, min(chunk + CHUNK, len(out))):
            own = sample[pairs[0, pair]]
            steps = Steps(spacing[own, 0], spacing[own, 1], spacing[own, 2])
            distance = directed_hausdorff(search, position(pairs[0, pair]), position(pairs[1, pair]), steps)
            out[pair, 1] = np.sqrt(distance) / scale[own]


@kernel
def find_short(relations: Array, length: float, is_short: Array, doubtful: Array) -> int:
    """Mark the relations whose norm is below a length. List those so near it that rounding decides, and count them."""
    count = 0
    for pair in range(len(relations)):
        square = 0.0
        for column in range(relations.shape[1]):
            square += relations[pair, column] ** 2
        is_short[pair], doubtful[count] = square < length * length, pair
        count += (length / MARGIN) ** 2 <= square <= (length * MARGIN) ** 2
    return count


def _is_within(exact: Array, rounded: Array, radius: float) -> Array:
    is_short, doubtful = np.empty(len(exact), np.bool_), np.empty(len(exact), np.int64)
    doubtful = doubtful[: find_short(exact, radius, is_short, doubtful)]
    norms = [torch.from_numpy(one.take(doubtful, 0)).norm(dim=1).double().numpy() for one in (exact, rounded)]
    is_short[doubtful] = np.maximum(*norms) < radius
    return is_short


def relate(runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing) -> Edges:
    ptr, sample, centroid = nodes.ptr.numpy(), nodes.sample.numpy(), nodes.centroid.numpy()
    if rules.radius == math.inf:
        first_pair, pairs = all_pairs(ptr)
    else:
        if rules.relation == "hausdorff":
            boxes = (nodes.box.numpy() - [[0], [1]]) * spacing[sample, None]
        else:
            boxes = centroid[:, None].repeat(2, 1)
        first_pair, pairs = pairs_within(ptr, centroid, boxes, rules.radius * MARGIN * rules.scale)

    is_double = nodes.mean.dtype == torch.float64 or rules.radius != math.inf
    exact = _measure(runs, nodes, rules, search_spacing(spacing, is_double), first_pair, pairs)
    rounded = exact if nodes.mean.dtype == torch.float64 else exact.astype(np.float32)
    edge_ptr = first_pair[ptr]
    if rules.radius != math.inf and not (is_kept := _is_within(exact, rounded, rules.radius)).all():
        kept = np.flatnonzero(is_kept)
        edge_ptr, pairs, rounded = kept.searchsorted(edge_ptr), pairs.take(kept, 1), rounded.take(kept, 0)
    return Edges(torch.from_numpy(edge_ptr), torch.from_numpy(pairs), torch.from_numpy(rounded))


def relate_pairs(
    runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing, pairs: Tensor, dtype: torch.dtype
) -> Tensor:
    first_pair = np.zeros(len(nodes.sample) + 1, np.int64)
    np.bincount(pairs[0].numpy(), minlength=len(nodes.sample)).cumsum(out=first_pair[1:])
    steps = search_spacing(spacing, dtype == torch.float64)
    return torch.from_numpy(_measure(runs, nodes, rules, steps, first_pair, pairs.contiguous().numpy())).to(dtype)


def _measure(runs: Runs, nodes: Nodes, rules: EdgeRules, steps: Array, first_pair: Array, pairs: Array) -> Array:
    sample, out = nodes.sample.numpy(), np.empty((pairs.shape[1], rules.columns))
    if rules.relation == "offset":
        measure_offsets(pairs, sample, nodes.centroid.numpy(), rules.scale, out)
        return out
    rows = as_rows(runs)
    forest = grow_forest(rows.runs, len(sample), partial(add_rows, rows))
    turns = len(threads.split(len(out), len(out) * WORK_PER_PAIR + len(runs.table) * WORK_PER_RUN))

    def measure(turn: int) -> None:
        job = make_search(forest), pairs, sample, steps, rules.scale, out, turn, turns
        measure_extremes(*job, first_pair, rules.columns if rules.relation == "minmax" else 1, rules.may_overlap)
        if rules.relation == "hausdorff":
            measure_hausdorff(*job)

    threads.each(measure, range(turns))
    return out
