"""Reducing features over the nodes' runs, and the gradient of that.

Vectors lie along whichever axis is contiguous: the cells of a run, or the channels of a cell. A coarse cell counts
once, weighted by its pixels in the run. Each thread has its own samples or channels, so the results never depend on
the threads.
"""

from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Features, Layout, Pixels, Reduction, Runs
from . import threads
from .jit import Array, kernel, step
from .memory import address_of, is_half, row_address, widen
from .runs import Rows, as_rows
from .vectors import (
    Lanes,
    bits,
    convert,
    fold,
    greatest,
    lane,
    least,
    load,
    maximum,
    minimum,
    prefetch,
    read_some,
    select,
    splat,
    total,
    write_some,
)

LANES = 16
PLANES = 8  # walked together: more share each run's fixed cost, and fewer stay in the cache
SUM, MIN, MAX, SQUARES, TIES = range(len(get_args(Reduction)))
STARTS = {"min": np.inf, "max": -np.inf}


class Job(NamedTuple):
    rows: Rows
    features: Layout
    layers: int
    z_cells: Array  # the cell of each coordinate
    y_cells: Array
    x_cells: Array
    x_edges: Array  # its last entry is repeated for a vector's length
    kind: int
    centre: Array  # flat (N, F)
    table: Array  # flat (N, F): the results, or going backward the factors
    like: Array  # empty, of the features' float dtype
    is_shared: bool  # several runs may lie on one cell


class Stretch(NamedTuple):
    """One run, and where its row of cells begins."""

    start: int
    end: int
    first_cell: int
    last_cell: int
    entry: int  # of its node's first channel in the table
    features: int
    out: int


@step
def read_features(job: Job, address: int, count: int) -> Lanes:
    below = address + job.features.row_stride  # regions go on in the next row
    prefetch(below)
    prefetch(below + LANES * job.features.item_size - 1)
    if is_half(job.features.dtype):
        return convert(widen(read_some(address, count, np.uint16, LANES), job.features.dtype), np.float64)
    return convert(read_some(address, count, job.like.dtype, LANES), np.float64)


@step
def slope(kind: int, value: Lanes, centre: Lanes) -> Lanes:
    if kind == SQUARES:
        return value - centre
    return select(value == centre, splat(1, np.float64, LANES), 0)


@step
def term(kind: int, value: Lanes, centre: Lanes) -> Lanes:
    """Give what one pixel adds to a sum."""
    if kind == SUM:
        return value
    return (value - centre) * (value - centre) if kind == SQUARES else slope(kind, value, centre)


@step
def extreme(kind: int, best: Lanes, value: Lanes) -> Lanes:
    return select(value == value, minimum(value, best) if kind == MIN else maximum(value, best), value)


@step
def add_gradient(job: Job, kind: int, source: int, target: int, count: int, centre: Lanes, factor: Lanes) -> None:
    added = factor if kind == SUM else factor * slope(kind, read_features(job, source, count), centre)
    gradient = convert(added, job.like.dtype)
    write_some(target, count, gradient + read_some(target, count, job.like.dtype, LANES) if job.is_shared else gradient)


@step
def along_cells(job: Job, kind: int, run: Stretch, first: int, last: int, out: Layout | None) -> None:
    for cell in range(run.first_cell, run.last_cell + 1, LANES):
        starts, ends = load(job.x_edges, cell, LANES), load(job.x_edges, cell + 1, LANES)
        pixels = convert(maximum(minimum(ends, run.end) - maximum(starts, run.start), 0), np.float64)
        count = run.last_cell + 1 - cell
        for channel in range(first, last):
            source = run.features + channel * job.features.channel_stride + cell * job.features.item_size
            at = np.uint64(run.entry + channel)
            centre = splat(job.centre[at], np.float64, LANES)
            if out is not None:
                target = run.out + channel * out.channel_stride + cell * out.item_size
                add_gradient(job, kind, source, target, count, centre, job.table[at] * pixels)
                continue
            value = read_features(job, source, count)
            if kind != MIN and kind != MAX:
                job.table[at] += total(term(kind, value, centre) * pixels)
            elif bits(value == value) != (1 << LANES) - 1:
                job.table[at] = np.nan
            else:
                value = select(pixels > 0, value, np.inf if kind == MIN else -np.inf)
                best = splat(least(value) if kind == MIN else greatest(value), np.float64, 1)
                job.table[at] = lane(extreme(kind, load(job.table, at, 1), best), 0)


@step
def sum_pixels(job: Job, run: Stretch, first: int, last: int) -> None:
    """The commonest work, where cells are pixels. It needs no weights, and adds up its lanes only once for a run."""
    size, length = job.features.item_size, run.end - run.start
    for channel in range(first, last):
        source = run.features + channel * job.features.channel_stride + run.start * size
        sums = fold(read_features(job, source, length))
        for x in range(LANES, length, LANES):
            sums = sums + fold(read_features(job, source + x * size, length - x))
        job.table[np.uint64(run.entry + channel)] += total(sums)


@step
def along_channels(job: Job, kind: int, run: Stretch, first: int, last: int, out: Layout | None) -> None:
    for channel in range(first, last, LANES):
        offset, count, start = (run.entry + channel) * job.table.itemsize, last - channel, run.start
        own = read_some(address_of(job.table) + offset, count, np.float64, LANES)
        centre = read_some(address_of(job.centre) + offset, count, np.float64, LANES)
        for cell in range(run.first_cell, run.last_cell + 1):
            source = run.features + cell * job.features.pixel_stride + channel * job.features.item_size
            end = min(job.x_edges[np.uint64(cell + 1)] + 0, run.end)
            pixels, start = np.float64(end - start), end
            if out is not None:
                target = run.out + cell * out.pixel_stride + channel * out.item_size
                add_gradient(job, kind, source, target, count, centre, own * pixels)
            elif kind != MIN and kind != MAX:
                own = own + term(kind, read_features(job, source, count), centre) * pixels
            else:
                own = extreme(kind, own, read_features(job, source, count))
        if out is None:
            write_some(address_of(job.table) + offset, count, own)


@step
def is_planar(layout: Layout) -> bool:
    return layout.pixel_stride == layout.item_size or layout.channel_stride != layout.item_size


@step
def walk_row(job: Job, row: int, source: int, target: int, first: int, last: int, out: Layout | None) -> None:
    for index in range(job.rows.ptr[row], job.rows.ptr[row + 1]):
        own = job.rows.runs[np.uint64(index)]
        if own.node == NO_NODE:
            continue
        left, right = job.x_cells[np.uint64(own.start)] + 0, job.x_cells[np.uint64(own.end - 1)] + 0
        run = Stretch(own.start + 0, own.end + 0, left, right, own.node * job.features.channels, source, target)
        if not is_planar(job.features):
            along_channels(job, job.kind, run, first, last, out)
        elif job.kind == SUM and out is None and not job.is_shared:
            sum_pixels(job, run, first, last)
        elif job.kind == SUM:  # as a constant, so that its loop has no branch
            along_cells(job, SUM, run, first, last, out)
        else:
            along_cells(job, job.kind, run, first, last, out)


@kernel
def walk_sample(job: Job, sample: int, first: int, last: int, out: Layout | None) -> None:
    """Go through channels `first` to `last` of a sample: forward, or backward into `out`."""
    rows, depth, height = job.rows, job.features.depth, job.features.height
    targets = job.features if out is None else out
    together = PLANES if is_planar(job.features) else last - first
    for channel in range(first, last, together):
        for layer in range(sample * job.layers, (sample + 1) * job.layers):
            for z in range(rows.depth):
                first_row = (sample * depth + job.z_cells[z]) * height
                source_plane, target_plane = row_address(job.features, first_row), row_address(targets, first_row)
                for y in range(rows.height):
                    row, level = (layer * rows.depth + z) * rows.height + y, job.y_cells[np.uint64(y)]
                    source, target = (
                        source_plane + level * job.features.row_stride,
                        target_plane + level * targets.row_stride,
                    )
                    walk_row(job, row, source, target, channel, min(channel + together, last), out)


def _walk(
    runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, table: Tensor, out: Layout | None
) -> None:
    layout, like = Pixels(features.tensor).layout(), torch.empty(0, dtype=Pixels(features.tensor).float_dtype).numpy()
    y_first, x_first = layout.depth + 1, layout.depth + layout.height + 2
    x_edges = features.edges.take(np.arange(x_first, len(features.edges) + LANES), mode="clip")
    edges = features.edges[:y_first], features.edges[y_first:x_first], x_edges
    z_cells, y_cells, x_cells = (np.arange(len(one) - 1).repeat(one[1:] - one[:-1]) for one in edges)
    centres, entries = (one.contiguous().view(-1).numpy() for one in (table if centre is None else centre, table))
    is_shared = runs.shape != (layout.samples, layout.depth, layout.height, layout.width)
    kind, layers = get_args(Reduction).index(reduction), runs.shape[0] // layout.samples
    job = Job(
        as_rows(runs), layout, layers, z_cells, y_cells, x_cells, x_edges, kind, centres, entries, like, is_shared
    )
    groups = -(-layout.channels // LANES)

    def walk(part: range) -> None:
        for sample in range(part.start // groups, -(-part.stop // groups)):
            first, last = (LANES * (at - sample * groups) for at in (part.start, part.stop))
            walk_sample(job, sample, max(first, 0), min(last, layout.channels), out)

    threads.each(walk, threads.split(layout.samples * groups, features.tensor.numel()))


def _arranged(runs: Runs, features: Features) -> Features:
    """Where runs outnumber cells, a vector along a run would be nearly empty, and putting the channels last pays."""
    tensor = features.tensor
    if tensor.shape[1] < LANES or len(runs.table) * tensor.shape[1] < tensor.numel():
        return features
    return features._replace(tensor=tensor.movedim(1, -1).contiguous().movedim(-1, 1))


def reduce(runs: Runs, nodes: int, features: Features, reduction: Reduction, centre: Tensor | None) -> Tensor:
    table = torch.from_numpy(np.full((nodes, features.tensor.shape[1]), STARTS.get(reduction, 0.0)))
    if table.numel():
        _walk(runs, _arranged(runs, features), reduction, centre, table, None)
    return table


def reduce_backward(
    runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, factor: Tensor
) -> Tensor:
    arranged = _arranged(runs, features)
    like = torch.empty_like(arranged.tensor, device="meta")
    # NumPy's zeros cost nothing where no node lies, and come in huge pages.
    zeros = np.zeros(like.numel(), np.float64 if like.dtype == torch.float64 else np.float32)
    out = torch.from_numpy(zeros).as_strided(like.shape, like.stride())
    if factor.numel():
        _walk(runs, arranged, reduction, centre, factor, Pixels(out).layout())
    return out if arranged is features else torch.empty_like(features.tensor, dtype=out.dtype).copy_(out)
