"""Spreading the values of nodes over their pixels: painting, and the backward pass."""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Layout, Pixels, Runs
from . import threads
from .classify import LANES, Tile, classify_row, make_tile, origin_of
from .jit import Array, kernel
from .runs import Rows, as_rows
from .scan import split_rows
from .vectors import lane_numbers, load, select, splat, store

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@kernel
def paint_rows(rows: Rows, values: Array, others: Array, out: Array, first: int, last: int) -> None:
    """Paint lines `first` to `last` of the flat (B, K, rows, W) `out`, in the order in which they lie."""
    per_sample, columns, width = rows.depth * rows.height, values.shape[1], rows.width
    for line in range(first, last):
        image = line // per_sample
        row, column = line + (image // columns - image) * per_sample, image % columns
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = rows.runs[index]
            value = others[run.label, column] if run.node == NO_NODE else values[run.node, column]
            at, end = line * width + run.start, line * width + run.end
            if end + LANES <= last * width:  # the next run paints over what spills
                for block in range(at, end, LANES):
                    store(out, block, splat(value, out.dtype, LANES))
            else:
                for pixel in range(at, end):
                    out[pixel] = value


def paint(runs: Runs, values: Tensor, others: Tensor) -> Tensor:
    samples, depth, height, width = runs.shape
    word = _WORDS[values.element_size()]  # only bits are copied, so one kernel serves each size
    rows, (own, rest) = as_rows(runs), [table.contiguous().view(word).numpy() for table in (values, others)]
    # NumPy asks for huge pages, which makes the first write several times quicker than into torch's memory.
    out = np.empty((samples, values.shape[1], depth, height, width), own.dtype)
    parts = threads.split(out.size // width, out.size)
    threads.each(lambda part: paint_rows(rows, own, rest, out.reshape(-1), part.start, part.stop), parts)
    return torch.from_numpy(out).view(values.dtype)


@kernel
def softmax_backward_rows(
    layout: Layout, tile: Tile, rows: Rows, gradient: Array, out: Array, first: int, last: int
) -> None:
    """Write p * (g - sum(p * g)) for rows `first` to `last` of the (B, channels, rows, W) `out`."""
    per_sample, pitch, result = rows.depth * rows.height, tile.pitch, tile.staged
    for row in range(first, last):
        classify_row(layout, row, tile)
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = rows.runs[index]
            node = len(gradient) - 1 if run.node == NO_NODE else run.node
            for block in range(run.start // LANES, (run.end + LANES - 1) // LANES):
                origin, at = origin_of(block * LANES, rows.width), block * tile.classes * LANES
                inside = lane_numbers(LANES) >= max(run.start, block * LANES) - origin  # later runs overwrite the rest
                expected = splat(0, result.dtype, LANES)
                for label in range(tile.classes):
                    expected = expected + load(tile.blocks, at + label * LANES, LANES) * gradient[node, label]
                for label in range(tile.classes):
                    change = load(tile.blocks, at + label * LANES, LANES) * (gradient[node, label] - expected)
                    store(
                        result,
                        label * pitch + origin,
                        select(inside, change, load(result, label * pitch + origin, LANES)),
                    )
        sample, line = row // per_sample, row % per_sample
        for channel in range(layout.channels):
            source = np.uint64((channel + tile.classes - layout.channels) * pitch)
            for pixel in range(np.uint64(rows.width)):
                out[sample, channel, line, pixel] = result[source + pixel]


def softmax_backward(runs: Runs, logits: Pixels, gradient: Tensor) -> Tensor:
    layout, rows = logits.layout(), as_rows(runs)
    table = torch.cat([gradient, gradient.new_zeros(1, gradient.shape[1])]).numpy()  # the last row is for no node
    out = np.empty((layout.samples, layout.channels, layout.depth * layout.height, layout.width), table.dtype)
    threads.each(
        lambda part: softmax_backward_rows(
            layout, make_tile(layout, logits=True, merges=False), rows, table, out, part.start, part.stop
        ),
        split_rows(layout),
    )
    return torch.from_numpy(out).view(logits.tensor.shape).to(logits.tensor.dtype)
