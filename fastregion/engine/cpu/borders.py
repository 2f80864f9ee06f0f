"""The border of each class in two label maps, as runs: pixels with a face on another class or on the image's edge."""

from typing import NamedTuple

import numpy as np

from ..contract import NO_NODE
from .jit import Array, kernel, step
from .runs import VOID, Rows

PIECE = np.dtype([(name, np.int32) for name in ("z", "y", "start", "end", "node", "is_shared")])


class Borders(NamedTuple):
    """Groups are those of `Comparison`. A piece that both maps share lies at distance 0, and needs no search."""

    pieces: Array  # of PIECE, with their group as their node
    sample_ptr: Array  # each sample's first piece
    sizes: Array  # the pixels of each group
    unshared: Array  # those in pieces that are not shared


@step
def next_inner(rows: Rows, cursors: Array, x: int, end: int, label: int) -> tuple[int, int]:
    """Give the first stretch from `x` to `end` that has `label` in all the rows under `cursors`, or an empty one."""
    while x < end:
        start, stop = x, end
        for side in range(len(cursors)):
            while rows.runs[cursors[side]].end <= x:
                cursors[side] += 1
            beside = rows.runs[cursors[side]]
            if beside.label == label:
                stop = min(stop, beside.end)
            else:
                start = max(start, beside.end)
        if start == x:
            return start, stop
        x = start
    return end, end


@step
def trace_row(
    rows: Rows, row: int, z: int, y: int, cursors: Array, groups: Array, side: int, out: Array, sizes: Array, count: int
) -> int:
    """Add a row's pieces of border to `out`, and give the new count."""
    is_edge = not 0 < y < rows.height - 1 or (len(cursors) == 4 and not 0 < z < rows.depth - 1)
    if not is_edge:
        for beside in range(len(cursors)):
            cursors[beside] = rows.ptr[row + (1 if beside < 2 else rows.height) * (1 if beside & 1 else -1)]
    for index in range(rows.ptr[row], rows.ptr[row + 1]):
        run = rows.runs[index]
        group = NO_NODE if run.label == VOID else groups[np.uint64(run.label)]
        if group == NO_NODE:
            continue
        start, x = run.start + 0, run.start + 1
        while start < run.end:
            inner, x = (x, x) if is_edge else next_inner(rows, cursors, x, run.end - 1, run.label + 0)
            if inner == x:
                inner = x = run.end
            if inner > start:
                piece = out[count]
                piece.z, piece.y, piece.start, piece.end = z, y, start, inner
                piece.node, piece.is_shared = group + side, False
                sizes[group + side] += inner - start
                count += 1
            start = x
    return count


@step
def mark_shared(pieces: Array, first: int, middle: int, last: int, unshared: Array) -> None:
    """Mark the pieces of a row that both maps have, and count the pixels of the others."""
    index, other = first, middle
    while index < middle and other < last:
        one, two = pieces[index], pieces[other]
        if one.start == two.start and one.end == two.end and one.node == two.node ^ 1:
            one.is_shared = two.is_shared = True
        index, other = index + (one.end <= two.end), other + (two.end <= one.end)
    for index in range(first, last):
        unshared[pieces[index].node] += 0 if pieces[index].is_shared else pieces[index].end - pieces[index].start


@step
def is_plain(rows: Rows, row: int, ndim: int, label: int) -> bool:
    """Whether a row that is not on the frame, and the rows beside it, hold nothing but one label."""
    for beside in range(1 - ndim, ndim):
        own = np.uint64(row + (beside if abs(beside) < 2 else beside // 2 * rows.height))
        run = rows.runs[np.uint64(rows.ptr[own])]
        if run.end < rows.width or run.label != label:
            return False
    return True


@kernel
def trace_borders(pred: Rows, truth: Rows, groups: Array, cursors: Array, borders: Borders) -> None:
    out, sizes, count, ndim = borders.pieces, borders.sizes, 0, len(cursors) // 2 + 1
    for row, place in enumerate(np.ndindex((len(groups), pred.depth, pred.height))):
        sample, z, y = place
        label = truth.runs[np.uint64(truth.ptr[row])].label + 0
        is_inner = 0 < y < pred.height - 1 and (ndim == 2 or 0 < z < pred.depth - 1)
        if is_inner and is_plain(pred, row, ndim, label) and is_plain(truth, row, ndim, label):
            # Its two ends are shared. No search needs them either: on the way to them lies a nearer row that is traced.
            group = NO_NODE if label == VOID else groups[sample, np.uint64(label)]
            if group != NO_NODE:
                sizes[group] += min(pred.width, 2)
                sizes[group + 1] += min(pred.width, 2)
            continue
        first = middle = count
        for side in range(2):
            rows = truth if side else pred
            middle, count = count, trace_row(rows, row, z, y, cursors, groups[sample], side, out, sizes, count)
        mark_shared(out, first, middle, count, borders.unshared)
        borders.sample_ptr[sample + 1] = count


def find_borders(pred: Rows, truth: Rows, counts: Array, first: int, ndim: int) -> Borders:
    """Trace the classes from `first` on that both maps have."""
    is_in_both = (counts[..., :2] > 0).all(-1) & (np.arange(counts.shape[1]) >= first)
    groups = np.where(is_in_both, 2 * np.arange(is_in_both.size).reshape(is_in_both.shape), NO_NODE)
    sizes, unshared = np.zeros((2, 2 * groups.size), np.int64)
    # A run has a piece at each end, and one more for each run that starts beside it. Most of this is never touched.
    pieces = np.empty(min(2 * ndim * int(pred.ptr[-1] + truth.ptr[-1]), 2 * (len(pred.ptr) - 1) * pred.width), PIECE)
    borders = Borders(pieces, np.zeros(len(groups) + 1, np.int64), sizes, unshared)
    trace_borders(pred, truth, groups, np.empty(2 * ndim - 2, np.int64), borders)
    return borders._replace(pieces=pieces[: borders.sample_ptr[-1]])
