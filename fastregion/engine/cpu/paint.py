"""Spreading the values of nodes over their pixels: painting, and the backward pass."""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Layout, Pixels, Runs
from . import threads
from .classify import LANES, Tile, classify_row, make_tile, origin_of
from .jit import Array, kernel
from .memory import address_of
from .runs import Rows, as_rows
from .scan import split_rows
from .vectors import lane, lane_numbers, load, prefetch, select, splat, store

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@kernel
def paint_rows(rows: Rows, table: Array, nodes: int, out: Array, first: int, last: int) -> None:
    """Paint rows `first` to `last` of the flat (B, K, rows, W) `out`. `table` has the nodes, then the classes."""
    per_sample, columns, width = rows.depth * rows.height, table.shape[1], rows.width
    for row in range(first, last):
        sample = row // per_sample
        line = (row + sample * (columns - 1) * per_sample) * width
        room = (min(last, (sample + 1) * per_sample) - row) * width
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = rows.runs[index]
            values = table[np.uint64(nodes + run.label if run.node == NO_NODE else run.node)]
            if run.end + LANES <= room:  # the next run paints over what spills
                for x in range(line + run.start, line + run.end, LANES):
                    for column in range(columns):
                        store(out, x + column * per_sample * width, splat(values[column], out.dtype, LANES))
            else:
                for x in range(line + run.start, line + run.end):
                    for column in range(columns):
                        out[x + column * per_sample * width] = values[column]


def paint(runs: Runs, values: Tensor, others: Tensor) -> Tensor:
    samples, depth, height, width = runs.shape
    word = _WORDS[values.element_size()]  # only bits are copied, so one kernel serves each size
    rows, table = as_rows(runs), torch.cat([values.view(word), others.view(word)]).numpy()
    # NumPy asks for huge pages, which makes the first write several times quicker than into torch's memory.
    out = np.empty((samples, values.shape[1], depth, height, width), table.dtype)
    parts = threads.split(samples * depth * height, out.size)
    threads.each(lambda part: paint_rows(rows, table, len(values), out.reshape(-1), part.start, part.stop), parts)
    return torch.from_numpy(out).view(values.dtype)


@kernel
def softmax_backward_rows(
    layout: Layout, tile: Tile, rows: Rows, gradient: Array, out: Array, first: int, last: int
) -> None:
    """Write p * (g - sum(p * g)) for rows `first` to `last` of the flat (B, channels, rows, W) `out`."""
    per_sample, width, spread = rows.depth * rows.height, rows.width, tile.staged
    for row in range(first, last):
        classify_row(layout, row, tile)
        index, line = rows.ptr[row], (row + row // per_sample * (layout.channels - 1) * per_sample) * width
        for block in range((width + LANES - 1) // LANES):
            origin, at = origin_of(block * LANES, width), block * tile.classes * LANES
            while rows.runs[index].start > origin:  # the last block reaches back
                index -= 1
            while True:  # each run overwrites the lanes from its start on
                run = rows.runs[index]
                node, inside = (
                    len(gradient) - 1 if run.node == NO_NODE else run.node,
                    lane_numbers(LANES) >= run.start - origin,
                )
                for label in range(tile.classes):
                    store(
                        spread, label * LANES, select(inside, gradient[node, label], load(spread, label * LANES, LANES))
                    )
                if run.end >= min(origin + LANES, width):
                    break
                index += 1
            expected = splat(0, spread.dtype, LANES)
            for label in range(tile.classes):
                expected = expected + load(tile.blocks, at + label * LANES, LANES) * load(spread, label * LANES, LANES)
            for channel in range(layout.channels):
                own, place = (
                    (channel + tile.classes - layout.channels) * LANES,
                    line + channel * per_sample * width + origin,
                )
                change = load(tile.blocks, at + own, LANES) * (load(spread, own, LANES) - expected)
                prefetch(address_of(out) + place * out.itemsize + tile.ahead)
                if width >= LANES:
                    store(out, place, change)
                else:
                    for x in range(width):
                        out[place + x] = lane(change, x)


def softmax_backward(runs: Runs, logits: Pixels, gradient: Tensor) -> Tensor:
    layout, rows = logits.layout(), as_rows(runs)
    table = torch.cat([gradient, gradient.new_zeros(1, gradient.shape[1])]).numpy()  # the last row is for no node
    out = np.empty(logits.tensor.numel(), table.dtype)
    threads.each(
        lambda part: softmax_backward_rows(
            layout, make_tile(layout, logits=True, merges=False), rows, table, out, part.start, part.stop
        ),
        split_rows(layout),
    )
    return torch.from_numpy(out).view(logits.tensor.shape).to(logits.tensor.dtype)
