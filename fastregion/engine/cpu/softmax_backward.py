"""The gradient of logits: p * (g - sum(p * g)), where g is the gradient of a pixel's node.

The softmax p was never stored, so each block of pixels takes it again, and is written while it is in cache.
"""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Layout, Pixels, Runs
from . import threads
from .classify import exponentiate
from .jit import Array, kernel, step
from .memory import address_of, aligned, is_half, narrow
from .runs import Rows, as_rows
from .scan import split_rows
from .tile import LANES, Tile, make_tile, open_row, origin_of
from .vectors import Lanes, lane_numbers, load, maximum, prefetch, read, select, splat, store


@step
def spread_gradient(rows: Rows, index: int, origin: int, gradient: Array, spread: Array) -> int:
    """Give each lane of the block at `origin` its node's gradient. Run `index` is near; give the block's last."""
    while rows.runs[index].start > origin:  # the last block reaches back
        index -= 1
    while True:  # each run overwrites the lanes from its start on
        run = rows.runs[index]
        values = gradient[np.uint64(len(gradient) - 1 if run.node == NO_NODE else run.node)]
        inside = lane_numbers(LANES) >= run.start - origin
        for label in range(len(values)):
            store(spread, label * LANES, select(inside, values[label], load(spread, label * LANES, LANES)))
        if run.end >= min(origin + LANES, rows.width):
            return index
        index += 1


@step
def weigh_block(source: int, class_stride: int, tile: Tile, spread: Array) -> tuple[Lanes, Lanes]:
    """Put a block's powers into the tile. Give the factor that makes them p, and sum(p * g)."""
    best = splat(-np.inf, spread.dtype, LANES)
    for label in range(tile.classes):
        prefetch(source + label * class_stride + tile.ahead)
        best = maximum(best, read(source + label * class_stride, spread.dtype, LANES))
    share, weighted = exponentiate(source, class_stride, tile, 0, best), splat(0, spread.dtype, LANES)
    for label in range(tile.classes):
        weighted = weighted + load(tile.blocks, label * LANES, LANES) * load(spread, label * LANES, LANES)
    return share, weighted * share


@step
def write_block(out: Array, at: int, values: Lanes, dtype: int) -> None:
    if is_half(dtype):
        store(out, at, narrow(values, dtype))
    else:
        store(out, at, values)


@kernel
def softmax_backward_rows(
    layout: Layout, tile: Tile, rows: Rows, gradient: Array, spread: Array, out: Array, first: int, last: int
) -> None:
    """Write rows `first` to `last` of `out`, the bytes of (B, channels, rows, W)."""
    per_sample, pitch = rows.depth * rows.height, rows.width * layout.item_size
    for row in range(first, last):
        address, class_stride = open_row(layout, row, tile)
        line = (row + row // per_sample * (layout.channels - 1) * per_sample) * pitch
        index, spread_until = rows.ptr[row], 0
        for x in range(0, rows.width, LANES):
            origin = origin_of(x, rows.width)
            if origin + LANES > spread_until:
                index = spread_gradient(rows, index, origin, gradient, spread)
                spread_until = rows.runs[index].end if rows.runs[index].start <= origin else 0
            share, expected = weigh_block(address + origin * spread.itemsize, class_stride, tile, spread)
            at = line + origin * layout.item_size
            for own in range((tile.classes - layout.channels) * LANES, tile.classes * LANES, LANES):
                prefetch(address_of(out) + at + tile.ahead)
                change = load(tile.blocks, own, LANES) * share * (load(spread, own, LANES) - expected)
                if rows.width >= LANES:
                    write_block(out, at, change, layout.dtype)
                else:  # a whole block would spill over other rows
                    write_block(tile.blocks, own, change, layout.dtype)
                    for byte in range(pitch):
                        out[at + byte] = read(address_of(tile.blocks) + own * spread.itemsize + byte, np.uint8)
                at += per_sample * pitch


def softmax_backward(runs: Runs, logits: Pixels, gradient: Tensor) -> Tensor:
    layout, rows = logits.layout(), as_rows(runs)
    table = torch.cat([gradient, gradient.new_zeros(1, gradient.shape[1])]).numpy()  # the last row is for no node
    out = np.empty(logits.tensor.shape, f"i{layout.item_size}")

    def write(part: range) -> None:
        tile, spread = make_tile(layout, logits=True, merges=False), aligned(table.shape[1] * LANES, table.dtype.type)
        softmax_backward_rows(layout, tile, rows, table, spread, out.reshape(-1).view(np.uint8), part.start, part.stop)

    threads.each(write, split_rows(layout))
    return torch.from_numpy(out).view(logits.tensor.dtype)
