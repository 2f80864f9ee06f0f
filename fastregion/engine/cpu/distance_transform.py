"""The exact Euclidean distance transform, one axis at a time.

The first axis is two sweeps that count steps to the nearest false pixel, for whole rows at once. Each later axis takes
the lower envelope of the parabolas that stand on the squared distances so far (Felzenszwalb and Huttenlocher 2012). A
false pixel hides all that lies behind it, so each stretch between false pixels is solved alone. Tags, if
there are any, travel with the distances; a kernel compiled for None has no trace of them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import Spacing
from . import threads
from .jit import Array, kernel, step
from .vectors import bits, convert, lane_numbers, load, lowest_bit, splat, store

PARABOLA = np.dtype([("x", np.float64), ("lift", np.float64), ("value", np.float64), ("tag", np.int64)])
LANES = 16
BLOCK = 1024  # columns swept together: more makes longer vectors, fewer keeps the way back in cache
WORK_PER_PIXEL = 20  # an envelope takes about as long as reading this many values


class Room(NamedTuple):
    """One thread's room for one line."""

    line: Array
    tags: Array
    hull: Array  # of PARABOLA


@kernel
def sweep_columns(mask: Array, out: Array, tags: Array | None, steps: Array, first: int, last: int) -> None:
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
            if tags is not None:
                tags_above, tags_here = tags[sample, y - 1], tags[sample, y]
                for x in range(start, end):
                    handed, own = tags_above[x], tags_here[x]
                    tags_here[x] = handed if zero < here[x] < np.inf else own
        size = out.dtype.type(steps[sample])
        for y in range(length - 1, -1, -1):
            above, here = out[sample, max(y - 1, 0)], out[sample, y]
            if tags is not None:
                tags_above, tags_here = tags[sample, max(y - 1, 0)], tags[sample, y]
                for x in range(start, end):
                    handed, own = tags_here[x], tags_above[x]
                    tags_above[x] = handed if here[x] + one < above[x] else own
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
def build_hull(line: Array, tags: Array | None, first: int, last: int, weight: float, hull: Array) -> int:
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
        if tags is not None:
            added.tag = tags[np.uint64(at)]
        count, at = count + 1, at + 1
    return count


@step
def lower_envelope(line: Array, tags: Array | None, first: int, last: int, size: float, hull: Array) -> None:
    """Replace `line[first:last]` by the least of the parabolas that stand on it, if any is finite."""
    weight, kept = size * size, load(line, last, LANES)
    if tags is not None:
        kept_tags = load(tags, last, LANES)
    count, start = build_hull(line, tags, first, last, weight, hull), 0
    for index in range(count):
        own, end = hull[np.uint64(index)], last - first
        if index + 1 < count:
            following = hull[np.uint64(index + 1)]
            meeting = (following.lift - own.lift) / (2 * weight * (following.x - own.x))
            end = max(int(min(max(meeting + 1, 0.0), np.float64(end))), start)
        while True:  # the next parabola paints over what spills
            offsets = convert(lane_numbers(LANES) + (start - int(own.x)), line.dtype)
            store(line, first + start, offsets * offsets * weight + own.value)
            if tags is not None:
                store(tags, first + start, splat(own.tag, np.int32, LANES))
            start += LANES
            if start >= end:
                break
        start = end
    store(line, last, kept)
    if tags is not None:
        store(tags, last, kept_tags)


@step
def solve_line(line: Array, tags: Array | None, length: int, size: float, hull: Array) -> None:
    start = next_where(line, 0, length, 0.0, False)
    while start < length:
        end = next_where(line, start, length, 0.0, True)
        lower_envelope(line, tags, max(start - 1, 0), min(end + 1, length), size, hull)
        start = next_where(line, end, length, 0.0, False)


@step
def solve_tagged(room: Room, tags: Array, size: float) -> None:
    for at in range(len(tags)):
        room.tags[at] = tags[at]
    solve_line(room.line, room.tags, len(tags), size, room.hull)
    for at in range(len(tags)):
        tags[at] = room.tags[at]


@kernel
def solve_columns(
    out: Array, tags: Array | None, steps: Array, first: int, last: int, room: Room, kinds: Array
) -> None:
    """Extend squared distances down the columns of planes `first` to `last`. `kinds` is room for a row."""
    height, width, zero = out.shape[1], out.shape[2], out.dtype.type(0)
    line, _, hull = room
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
                size = steps[plane * len(steps) // len(out)]
                if tags is None:
                    solve_line(line, None, height, size, hull)
                else:
                    solve_tagged(room, tags[plane, :, x], size)
                for y in range(height):
                    out[plane, y, x] = line[y]


@kernel
def solve_rows(out: Array, tags: Array | None, steps: Array, first: int, last: int, room: Room) -> None:
    """Extend squared distances along rows `first` to `last`, and take their roots."""
    width, (line, _, hull) = out.shape[1], room
    for index in range(first, last):
        row = out[index]
        for x in range(width):
            line[x] = row[x]
        size = steps[index * len(steps) // len(out)]
        if tags is None:
            solve_line(line, None, width, size, hull)
        else:
            solve_tagged(room, tags[index], size)
        for x in range(width):
            row[x] = np.sqrt(line[x])


def distance_transform(mask: Tensor, spacing: Spacing, dtype: torch.dtype, tags: Tensor | None) -> Tensor:
    samples, *shape = mask.shape
    out = np.empty(mask.shape, np.float64 if dtype == torch.float64 else np.float32)
    first_axis = 0 if shape[0] > 1 else 1
    swept = mask.numpy().reshape(samples, shape[first_axis], -1)
    steps = spacing[:, first_axis].copy()

    def tags_like(array: Array) -> Array | None:
        return None if tags is None else tags.numpy().reshape(array.shape)

    threads.each(
        lambda part: sweep_columns(swept, out.reshape(swept.shape), tags_like(swept), steps, part.start, part.stop),
        threads.split(samples * -(-swept.shape[2] // BLOCK), out.size),
    )
    planes, rows, (_, height, width) = out.reshape(-1, *shape[1:]), out.reshape(-1, shape[2]), shape

    def room(length: int) -> Room:
        return Room(np.zeros(length + LANES, out.dtype), np.zeros(length + LANES, np.int32), np.empty(length, PARABOLA))

    def down_columns(part: range) -> None:
        kinds = np.empty(width, np.int32)
        solve_columns(planes, tags_like(planes), spacing[:, 1].copy(), part.start, part.stop, room(height), kinds)

    def along_rows(part: range) -> None:
        solve_rows(rows, tags_like(rows), spacing[:, 2].copy(), part.start, part.stop, room(width))

    if first_axis == 0:
        threads.each(down_columns, threads.split(len(planes), out.size * WORK_PER_PIXEL))
    threads.each(along_rows, threads.split(len(rows), out.size * WORK_PER_PIXEL))
    return torch.from_numpy(out)
