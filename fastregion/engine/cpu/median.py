"""The median filter of a label map, with edges replicated.

A label that holds most of its window is the median. Vectors count that, and only the few other pixels are searched.
"""

import numpy as np
import torch

from ..contract import Pixels
from . import threads
from .jit import Array, kernel, step
from .runs import Rows
from .vectors import bits, lane_numbers, load, lowest_bit, select, splat, store

LANES = 32


@kernel
def decode_rows(rows: Rows, before: int, labels: Array) -> None:
    """Write each row `before` pixels in, and repeat its first and last label to the ends."""
    pitch = labels.shape[1] - LANES  # the rest takes what spills
    for row in range(len(labels)):
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = rows.runs[index]
            start, end = run.start + before if run.start else 0, run.end + before if run.end < rows.width else pitch
            for x in range(start, end, LANES):
                store(labels, row * labels.shape[1] + x, splat(run.label, np.uint16, LANES))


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
    rows: Rows, labels: Array, out: Array, first: int, last: int, size: int, void: int, near: Array, window: Array
) -> None:
    """`near` is room for where a window's rows start in the flat `labels`, and `window` for its labels."""
    before, planes, pitch = size // 2, len(near) // size, len(labels) // len(out)
    for row in range(first, last):
        z, y = row // rows.height % rows.depth, row % rows.height
        for plane in range(planes):
            near_z = min(max(z + plane - planes // 2, 0), rows.depth - 1)
            for line in range(size):
                near_y = min(max(y + line - before, 0), rows.height - 1)
                near[plane * size + line] = (row + (near_z - z) * rows.height + near_y - y) * pitch
        for left in range(0, rows.width, LANES):
            own, same = load(labels, row * pitch + before + left, LANES), splat(0, np.uint16, LANES)
            for at in range(len(near)):
                for shift in range(size):
                    same = select(load(labels, near[at] + left + shift, LANES) == own, same + 1, same)
            store(out, row * out.shape[1] + left, own)
            outvoted = bits((same <= len(window) // 2) & (lane_numbers(LANES) < rows.width - left))
            while outvoted:
                x = left + lowest_bit(outvoted)
                for at in range(len(near)):
                    for shift in range(size):
                        window[at * size + shift] = labels[near[at] + x + shift]
                median = middle(window)
                if out[row, x] != void and median != void:
                    out[row, x] = median
                outvoted &= outvoted - 1


def median_filter(rows: Rows, size: int, ndim: int, void: int) -> Pixels:
    count = len(rows.ptr) - 1
    labels = np.empty((count, rows.width + size + LANES), np.uint16)
    out = np.empty((count, -(-rows.width // LANES) * LANES), np.uint16)
    decode_rows(rows, size // 2, labels)

    def filter_part(part: range) -> None:
        near, window = np.empty(size ** (ndim - 1), np.int64), np.empty(size**ndim, np.int64)
        filter_rows(rows, labels.reshape(-1), out, part.start, part.stop, size, void, near, window)

    threads.each(filter_part, threads.split(count, labels.size * size**ndim // 4))
    return Pixels(torch.from_numpy(out.reshape(-1, 1, rows.depth, rows.height, out.shape[1])[..., : rows.width]))
