"""The border of each class in two label maps, as runs: pixels with a face on another class or on the image's edge."""

import numpy as np

from ..contract import NO_NODE
from .jit import Array, kernel, step
from .runs import RUN, VOID, Rows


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
def trace_row(rows: Rows, row: int, cursors: Array, groups: Array, side: int, out: Array, count: int) -> int:
    """Add a row's border runs to `out`, with their group as their node, and give the new count."""
    plane = row // rows.height
    is_edge = not 0 < row % rows.height < rows.height - 1
    is_edge |= len(cursors) == 4 and not 0 < plane % rows.depth < rows.depth - 1
    if not is_edge:
        for beside in range(len(cursors)):
            cursors[beside] = rows.ptr[row + (1 if beside < 2 else rows.height) * (1 if beside & 1 else -1)]
    for index in range(rows.ptr[row], rows.ptr[row + 1]):
        run = rows.runs[index]
        if run.label == VOID or groups[plane // rows.depth, run.label] == NO_NODE:
            continue
        start, x = run.start + 0, run.start + 1
        while start < run.end:
            inner, x = (x, x) if is_edge else next_inner(rows, cursors, x, run.end - 1, run.label + 0)
            if inner == x:
                inner = x = run.end
            if inner > start:
                if len(out):
                    piece = out[count]
                    piece.start, piece.end, piece.node = start, inner, groups[plane // rows.depth, run.label] + side
                count += 1
            start = x
    return count


@kernel
def trace_borders(pred: Rows, truth: Rows, groups: Array, cursors: Array, ptr: Array, out: Array) -> None:
    """Fill `ptr`, and `out` unless it is empty."""
    count = 0
    for row in range(len(ptr) - 1):
        for side in range(2):
            count = trace_row(truth if side else pred, row, cursors, groups, side, out, count)
        ptr[row + 1] = count


def find_borders(pred: Rows, truth: Rows, counts: Array, ndim: int) -> tuple[Rows, Array]:
    """Give the border runs of the classes that both maps have, grouped as in `Comparison`, and each group's pixels."""
    is_shared = (counts[..., :2] > 0).all(-1)
    groups = np.where(is_shared, 2 * np.arange(is_shared.size).reshape(is_shared.shape), NO_NODE)
    ptr = np.zeros_like(pred.ptr)
    job = pred, truth, groups, np.empty(2 * ndim - 2, np.int64), ptr
    trace_borders(*job, np.empty(0, RUN))
    runs = np.empty(ptr[-1], RUN)
    trace_borders(*job, runs)
    sizes = np.bincount(runs["node"], runs["end"] - runs["start"], 2 * groups.size).astype(np.int64)
    return Rows(*pred[:3], ptr, runs), sizes
