"""The median filter of a label map, with edges replicated.

Most windows hold one label. Whole rows are compared first to find those, and only the rest are searched.
"""

import numpy as np
import torch

from ..contract import Pixels
from . import threads
from .jit import Array, kernel, step
from .runs import Rows


@kernel
def decode_rows(rows: Rows, labels: Array) -> None:
    for row in range(len(labels)):
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = rows.runs[index]
            label = run.label
            for x in range(np.uint64(run.start), np.uint64(run.end)):
                labels[row, x] = label


@step
def middle(window: Array) -> int:
    """Find the median label bit by bit, from the highest."""
    any_bits = found = 0
    for at in range(len(window)):
        any_bits |= window[at]
    for bit in range(15, -1, -1):
        if any_bits >> bit & 1:
            below = 0
            for at in range(len(window)):
                below += window[at] < found | 1 << bit
            if below <= len(window) // 2:
                found |= 1 << bit
    return found


@kernel
def filter_rows(
    rows: Rows, labels: Array, out: Array, first: int, last: int, size: int, near: Array, window: Array, mixed: Array
) -> None:
    """Mend `out`, a copy of `labels`. `near` is room for a window's rows, `window` its labels, `mixed` a row."""
    before, planes, width = size // 2, len(near) // size, rows.width
    for row in range(first, last):
        z, y = row // rows.height % rows.depth, row % rows.height
        for x in range(width):
            mixed[x] = False
        for at in range(len(near)):
            near_z = min(max(z + at // size - planes // 2, 0), rows.depth - 1)
            near_y = min(max(y + at % size - before, 0), rows.height - 1)
            near[at] = other = row + (near_z - z) * rows.height + near_y - y
            for x in range(width):
                mixed[x] |= labels[other, x] != labels[row, x]
        for index in range(rows.ptr[row] + 1, rows.ptr[row + 1]):
            mixed[rows.runs[index].start] = True
        done = 0
        for column in range(width):
            if not mixed[column]:
                continue
            for x in range(max(done, column - before), min(column + before + 1, width)):
                count = same = 0
                for at in range(len(near)):
                    for shifted in range(x - before, x - before + size):
                        window[count] = labels[near[at], min(max(shifted, 0), width - 1)]
                        same += window[count] == labels[row, x]
                        count += 1
                if 2 * same <= count:  # a majority is always the median
                    out[row, x] = middle(window)
            done = column + before + 1


def median_filter(rows: Rows, size: int, ndim: int) -> Pixels:
    count = len(rows.ptr) - 1
    labels = np.empty((count, rows.width), np.uint16)
    decode_rows(rows, labels)
    out = labels.copy()

    def filter_part(part: range) -> None:
        near, window = np.empty(size ** (ndim - 1), np.int64), np.empty(size**ndim, np.int64)
        filter_rows(rows, labels, out, part.start, part.stop, size, near, window, np.empty(rows.width, np.bool_))

    threads.each(filter_part, threads.split(count, labels.size * size**ndim))
    return Pixels(torch.from_numpy(out.reshape(-1, 1, rows.depth, rows.height, rows.width)))
