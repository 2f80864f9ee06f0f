"""Reducing features over the nodes' runs, and the gradient of that.

A vector holds a group of channels of one cell, so a run costs the same few steps however short it is, and a coarse cell
counts once, weighted by its pixels in the run. Cells are fetched in squares of LANES cells by LANES channels, and only
where some node lies. Each thread has its own samples or channels, so the results never depend on the threads.
"""

from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Features, Layout, Pixels, Reduction, Runs
from . import threads
from .jit import Array, kernel, step
from .memory import aligned, is_half, row_address, widen
from .runs import Rows, as_rows
from .vectors import (
    Lanes,
    convert,
    load,
    maximum,
    minimum,
    prefetch,
    read_some,
    select,
    splat,
    store,
    transpose,
    write_some,
)

LANES = 16
SQUARE = LANES * LANES
ROWS_AHEAD = 2  # regions go on in the next rows, so those are prefetched
SUM, MIN, MAX, SQUARES, TIES = range(len(get_args(Reduction)))
STARTS = {"min": np.inf, "max": -np.inf}


class Job(NamedTuple):
    rows: Rows
    features: Layout
    layers: int
    z_edges: Array
    y_edges: Array
    x_edges: Array
    cell_of: Array  # of each x
    kind: int
    columns: int  # the channels, rounded up to whole groups
    centre: Array  # flat (N, columns)


class Line(NamedTuple):
    """One thread's room for one group of channels of one row of cells."""

    values: Array  # flat (cells, LANES)
    gradients: Array  # the same
    turns: Array  # for each square, the turn in which a run last reached it


@step
def locate(layout: Layout, row: int, group: int, square: int) -> tuple[int, int, int, int, bool]:
    """Give a square's address, its vectors' stride, count and length, and whether they lie along the row."""
    address = row_address(layout, row) + (group * layout.channel_stride + square * layout.pixel_stride) * LANES
    cells, channels = min(layout.width - square * LANES, LANES), min(layout.channels - group * LANES, LANES)
    if layout.channel_stride == layout.item_size and layout.pixel_stride != layout.item_size:
        return address, layout.pixel_stride, cells, channels, False
    return address, layout.channel_stride, channels, cells, True


@step
def fetch(layout: Layout, row: int, group: int, square: int, values: Array) -> None:
    address, stride, count, length, is_along_row = locate(layout, row, group, square)
    room = values[square * SQUARE :]
    for at in range(count):
        prefetch(address + at * stride + ROWS_AHEAD * layout.row_stride)
        if is_half(layout.dtype):
            vector = convert(
                widen(read_some(address + at * stride, length, np.uint16, LANES), layout.dtype), room.dtype
            )
        else:
            vector = read_some(address + at * stride, length, room.dtype, LANES)
        store(room, at * LANES, vector)
    if is_along_row:
        transpose(room, LANES)


@step
def flush(layout: Layout, row: int, group: int, square: int, gradients: Array) -> None:
    address, stride, count, length, is_along_row = locate(layout, row, group, square)
    room = gradients[square * SQUARE :]
    if is_along_row:
        transpose(room, LANES)
    for at in range(count):
        write_some(address + at * stride, length, load(room, at * LANES, LANES))
    for at in range(LANES):
        store(room, at * LANES, splat(0, room.dtype, LANES))


@step
def slope(kind: int, value: Lanes, centre: Lanes) -> Lanes:
    if kind == SQUARES:
        return value - centre
    return select(value == centre, splat(1, np.float64, LANES), 0)


@step
def combine(kind: int, total: Lanes, value: Lanes, centre: Lanes, pixels: float) -> Lanes:
    if kind == SUM:
        return total + value * pixels
    if kind == SQUARES:
        return total + (value - centre) * (value - centre) * pixels
    if kind == TIES:
        return total + slope(kind, value, centre) * pixels
    return select(value == value, minimum(value, total) if kind == MIN else maximum(value, total), value)


@step
def walk_row(
    job: Job, row: int, cell_row: int, group: int, turn: int, line: Line, table: Array, is_backward: bool
) -> None:
    """Add one row's runs to the (N, columns) `table`, or going backward, spread that over the line's gradients."""
    reads_centre = job.kind >= SQUARES
    for index in range(job.rows.ptr[row], job.rows.ptr[row + 1]):
        run = job.rows.runs[np.uint64(index)]
        if run.node == NO_NODE:
            continue
        first, last = job.cell_of[np.uint64(run.start)] + 0, job.cell_of[np.uint64(run.end - 1)] + 0
        for square in range(first // LANES, last // LANES + 1):
            if line.turns[np.uint64(square)] != turn:
                line.turns[np.uint64(square)] = turn
                if reads_centre or not is_backward:
                    fetch(job.features, cell_row, group, square, line.values)
        at, start = run.node * job.columns + group * LANES, run.start + 0
        own = load(table, at, LANES)
        centre = load(job.centre, at, LANES) if reads_centre else own
        for cell in range(first, last + 1):
            end = min(job.x_edges[np.uint64(cell + 1)] + 0, run.end + 0)
            value, pixels = convert(load(line.values, cell * LANES, LANES), np.float64), np.float64(end - start)
            if is_backward:
                added = (own * slope(job.kind, value, centre) if reads_centre else own) * pixels
                gradient = load(line.gradients, cell * LANES, LANES) + convert(added, line.gradients.dtype)
                store(line.gradients, cell * LANES, gradient)
            else:
                own = combine(job.kind, own, value, centre, pixels)
            start = end
        if not is_backward:
            store(table, at, own)


@kernel
def walk_sample(job: Job, sample: int, first: int, last: int, line: Line, table: Array, out: Layout | None) -> None:
    """Go through groups `first` to `last` of a sample: forward, or backward into `out`."""
    rows, depth, height = job.rows, job.features.depth, job.features.height
    for cell_row in range(sample * depth * height, (sample + 1) * depth * height):
        plane, level = cell_row // height % depth, cell_row % height
        for group in range(first, last):
            turn = cell_row * job.columns + group + 1
            for layer in range(sample * job.layers, (sample + 1) * job.layers):
                for z in range(job.z_edges[plane], job.z_edges[plane + 1]):
                    for y in range(job.y_edges[level], job.y_edges[level + 1]):
                        row = (layer * rows.depth + z) * rows.height + y
                        walk_row(job, row, cell_row, group, turn, line, table, out is not None)
            if out is not None:
                for square in range(len(line.turns)):
                    if line.turns[square] == turn:
                        flush(out, cell_row, group, square, line.gradients)


def _columns(features: Features) -> int:
    return -(-features.tensor.shape[1] // LANES) * LANES


def _padded(table: Tensor, columns: int) -> Array:
    return torch.nn.functional.pad(table, (0, columns - table.shape[1])).numpy().reshape(-1)


def _walk(
    runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, table: Array, out: Layout | None
) -> None:
    layout, columns = Pixels(features.tensor).layout(), _columns(features)
    edges = np.split(features.edges, [layout.depth + 1, layout.depth + layout.height + 2])
    cell_of = np.arange(layout.width, dtype=np.int32).repeat(np.diff(edges[2]))
    kind, centres = get_args(Reduction).index(reduction), table if centre is None else _padded(centre, columns)
    job = Job(as_rows(runs), layout, runs.shape[0] // layout.samples, *edges, cell_of, kind, columns, centres)
    groups, squares = columns // LANES, -(-layout.width // LANES)
    dtype = np.float64 if features.tensor.dtype == torch.float64 else np.float32

    def walk(part: range) -> None:
        line = Line(aligned(squares * SQUARE, dtype), aligned(squares * SQUARE, dtype), np.zeros(squares, np.int64))
        for sample in range(part.start // groups, -(-part.stop // groups)):
            first, last = max(part.start - sample * groups, 0), min(part.stop - sample * groups, groups)
            walk_sample(job, sample, first, last, line, table, out)

    threads.each(walk, threads.split(layout.samples * groups, features.tensor.numel()))


def reduce(runs: Runs, nodes: int, features: Features, reduction: Reduction, centre: Tensor | None) -> Tensor:
    table = np.full((nodes, _columns(features)), STARTS.get(reduction, 0.0))
    if table.size:
        _walk(runs, features, reduction, centre, table.reshape(-1), None)
    return torch.from_numpy(table[:, : features.tensor.shape[1]])


def reduce_backward(
    runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, factor: Tensor
) -> Tensor:
    like = torch.empty_like(features.tensor, device="meta")
    # NumPy's zeros cost nothing where no node lies, and come in huge pages.
    zeros = np.zeros(like.numel(), np.float64 if like.dtype == torch.float64 else np.float32)
    out = torch.from_numpy(zeros).as_strided(like.shape, like.stride())
    if factor.numel():
        _walk(runs, features, reduction, centre, _padded(factor, _columns(features)), Pixels(out).layout())
    return out
