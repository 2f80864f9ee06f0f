"""The exact Euclidean distance transform, one axis at a time.

The first axis is two sweeps that count steps to the nearest false pixel, for whole rows at once. Each later axis takes
the lower envelope of the parabolas that stand on the squared distances so far (Felzenszwalb and Huttenlocher 2012). A
false pixel hides all that lies behind it, so each stretch between false pixels is solved alone.
"""

import numpy as np
import torch
from torch import Tensor

from ..contract import Spacing
from . import threads
from .jit import Array, kernel, step
from .vectors import bits, convert, lane_numbers, load, lowest_bit, store

PARABOLA = np.dtype([("x", np.float64), ("lift", np.float64), ("value", np.float64)])
LANES = 16
BLOCK = 1024  # columns swept together: more makes longer vectors, fewer keeps the way back in cache
WORK_PER_PIXEL = 20  # an envelope takes about as long as reading this many values


@kernel
def sweep_columns(mask: Array, out: Array, steps: Array, first: int, last: int) -> None:
    """Write squared distances along the middle axis of (B, length, columns), for blocks `first` to `last`."""
    length, columns = mask.shape[1], mask.shape[2]
    blocks = (columns + BLOCK - 1) // BLOCK
    one, zero = out.dtype.type(1), out.dtype.type(0)
    for block in range(first, last):
        sample, left = block // blocks, block % blocks * BLOCK
        start, end = np.uint64(left), np.uint64(min(left + BLOCK, columns))
        for x in range(start, end):
            out[sample, 0, x] = np.inf if mask[sample, 0, x] else 0
        for y in range(1, length):
            above, here, inside = out[sample, y - 1], out[sample, y], mask[sample, y]
            for x in range(start, end):
                counted = above[x] + one
                here[x] = counted if inside[x] else zero
        size = out.dtype.type(steps[sample])
        for y in range(length - 1, -1, -1):
            above, here = out[sample, max(y - 1, 0)], out[sample, y]
            for x in range(start, end):
                counted = here[x] + one
                above[x] = counted if counted < above[x] else above[x]
            for x in range(start, end):
                here[x] = (here[x] * size) * (here[x] * size)


@step
def next_where(line: Array, at: int, end: int, value: float, is_equal: bool) -> int:
    """Find the next place that has a value, or that has another. `line` has LANES to spare at its end."""
    while at < end:
        values = load(line, at, LANES)
        if found := bits(values == value) if is_equal else bits(values != value):
            return min(at + lowest_bit(found), end)
        at += LANES
    return end


@step
def build_hull(line: Array, first: int, last: int, weight: float, hull: Array) -> int:
    """List the parabolas on `line[first:last]` that are lowest somewhere: the lower convex hull of their (x, lift)."""
    count, at = 0, first
    while at < last:
        value, x = np.float64(line[np.uint64(at)]), np.float64(at - first)
        if value == np.inf:
            at = next_where(line, at, last, value, False)
            continue
        lift = value + weight * x * x
        while count > 1:
            top, below = hull[np.uint64(count - 1)], hull[np.uint64(count - 2)]
            if (lift - top.lift) * (top.x - below.x) > (top.lift - below.lift) * (x - top.x):
                break
            count -= 1
        added = hull[np.uint64(count)]
        added.x, added.lift, added.value = x, lift, value
        count, at = count + 1, at + 1
    return count


@step
def lower_envelope(line: Array, first: int, last: int, size: float, hull: Array) -> None:
    """Replace `line[first:last]` by the least of the parabolas that stand on it, if any is finite."""
    weight, kept = size * size, load(line, last, LANES)
    count, start = build_hull(line, first, last, weight, hull), 0
    for index in range(count):
        own, end = hull[np.uint64(index)], last - first
        if index + 1 < count:
            following = hull[np.uint64(index + 1)]
            meeting = (following.lift - own.lift) / (2 * weight * (following.x - own.x))
            end = max(int(min(max(meeting + 1, 0.0), np.float64(end))), start)
        while True:  # the next parabola paints over what spills
            offsets = convert(lane_numbers(LANES) + (start - int(own.x)), line.dtype)
            store(line, first + start, offsets * offsets * weight + own.value)
            start += LANES
            if start >= end:
                break
        start = end
    store(line, last, kept)


@step
def solve_line(line: Array, length: int, size: float, hull: Array) -> None:
    start = next_where(line, 0, length, 0.0, False)
    while start < length:
        end = next_where(line, start, length, 0.0, True)
        lower_envelope(line, max(start - 1, 0), min(end + 1, length), size, hull)
        start = next_where(line, end, length, 0.0, False)


@kernel
def solve_columns(out: Array, steps: Array, first: int, last: int, line: Array, hull: Array, kinds: Array) -> None:
    """Extend squared distances down the columns of planes `first` to `last`. `kinds` is room for a row."""
    height, width, zero = out.shape[1], out.shape[2], out.dtype.type(0)
    for plane in range(first, last):
        # Most columns are all zero, or all infinite, and stay so. Their kinds of value are gathered as bits.
        for x in range(width):
            kinds[x] = 0
        for y in range(height):
            row = out[plane, y]
            for x in range(width):
                kinds[x] |= np.int32(row[x] > zero) + 2 * np.int32(row[x] < out.dtype.type(np.inf))
        for x in range(width):
            if kinds[x] == 3:
                for y in range(height):
                    line[y] = out[plane, y, x]
                solve_line(line, height, steps[plane * len(steps) // len(out)], hull)
                for y in range(height):
                    out[plane, y, x] = line[y]


@kernel
def solve_rows(out: Array, steps: Array, first: int, last: int, line: Array, hull: Array) -> None:
    """Extend squared distances along rows `first` to `last`, and take their roots."""
    width = out.shape[1]
    for index in range(first, last):
        row = out[index]
        for x in range(width):
            line[x] = row[x]
        solve_line(line, width, steps[index * len(steps) // len(out)], hull)
        for x in range(width):
            row[x] = np.sqrt(line[x])


def distance_transform(mask: Tensor, spacing: Spacing, dtype: torch.dtype) -> Tensor:
    samples, *shape = mask.shape
    out = np.empty(mask.shape, np.float64 if dtype == torch.float64 else np.float32)
    first_axis = 0 if shape[0] > 1 else 1
    swept = mask.numpy().reshape(samples, shape[first_axis], -1)
    steps = spacing[:, first_axis].copy()
    threads.each(
        lambda part: sweep_columns(swept, out.reshape(swept.shape), steps, part.start, part.stop),
        threads.split(samples * -(-swept.shape[2] // BLOCK), out.size),
    )
    planes, rows, (_, height, width) = out.reshape(-1, *shape[1:]), out.reshape(-1, shape[2]), shape

    def room(length: int) -> tuple[Array, Array]:
        return np.zeros(length + LANES, out.dtype), np.empty(length, PARABOLA)

    def down_columns(part: range) -> None:
        solve_columns(planes, spacing[:, 1].copy(), part.start, part.stop, *room(height), np.empty(width, np.int32))

    def along_rows(part: range) -> None:
        solve_rows(rows, spacing[:, 2].copy(), part.start, part.stop, *room(width))

    if first_axis == 0:
        threads.each(down_columns, threads.split(len(planes), out.size * WORK_PER_PIXEL))
    threads.each(along_rows, threads.split(len(rows), out.size * WORK_PER_PIXEL))
    return torch.from_numpy(out)
