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

PARABOLA = np.dtype([("x", np.float64), ("lift", np.float64), ("value", np.float64)])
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
def lower_envelope(line: Array, first: int, last: int, size: float, hull: Array) -> None:
    """Replace `line[first:last]` by the least of the parabolas that stand on it, if any is finite."""
    weight, count = size * size, 0
    for at in range(first, last):
        value, x = np.float64(line[at]), np.float64(at - first)
        if value == np.inf:
            continue
        lift = value + weight * x * x  # the envelope's parabolas are the lower convex hull of (x, lift)
        while count > 1:
            top, below = hull[count - 1], hull[count - 2]
            if (lift - top.lift) * (top.x - below.x) > (top.lift - below.lift) * (x - top.x):
                break
            count -= 1
        hull[count].x, hull[count].lift, hull[count].value = x, lift, value
        count += 1
    if count == 0:
        return
    index = 0
    for at in range(first, last):
        x = np.float64(at - first)
        best = hull[index].value + weight * (x - hull[index].x) ** 2
        for later in range(index + 1, count):
            following = hull[later].value + weight * (x - hull[later].x) ** 2
            if following > best:
                break
            best, index = following, later
        line[at] = best


@kernel
def solve_lines(out: Array, steps: Array, first: int, last: int, line: Array, hull: Array) -> None:
    """Extend squared distances along the middle axis of (slices, length, columns)."""
    length, columns = out.shape[1], out.shape[2]
    for index in range(first, last):
        part, column = index // columns, index % columns
        for at in range(length):
            line[at] = out[part, at, column]
        at = 0
        while at < length:
            if line[at] == 0:
                at += 1
                continue
            start = at
            while at < length and line[at] != 0:
                at += 1
            lower_envelope(line, max(start - 1, 0), min(at + 1, length), steps[part * len(steps) // len(out)], hull)
        for at in range(length):
            out[part, at, column] = line[at]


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
    if first_axis == 0:
        _solve_axis(out.reshape(-1, shape[1], shape[2]), spacing[:, 1].copy())
    _solve_axis(out.reshape(-1, shape[2], 1), spacing[:, 2].copy())
    return torch.from_numpy(np.sqrt(out, out=out))


def _solve_axis(out: Array, steps: Array) -> None:
    def solve(part: range) -> None:
        length = out.shape[1]
        solve_lines(out, steps, part.start, part.stop, np.empty(length, out.dtype), np.empty(length, PARABOLA))

    threads.each(solve, threads.split(len(out) * out.shape[2], out.size * WORK_PER_PIXEL))
