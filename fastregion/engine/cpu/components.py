"""Numbering the components of a label map, with no work on its background.

Each row becomes two bit masks: where its nonzero runs start, and where they end. Counting the bits before a place then
tells which runs of an earlier row touch a run, with no search. Values are compared as bits, whatever their dtype.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import DTYPES, InvalidPixelsError, Pixels
from . import threads
from .jit import Array, kernel, step
from .link import find_root
from .memory import WORDS, address_of, read_id
from .vectors import bits, count_bits, lowest_bit, read, splat, write_some

SPAN = np.dtype([("parent", np.int32), ("row", np.int32), ("start", np.int32), ("end", np.int32)])
MARKS = np.dtype([("starts", np.int64), ("ends", np.int64), ("starts_before", np.int32), ("ends_before", np.int32)])
WORD, LANES = 64, 16
PIXELS_PER_RUN = 8  # a noisier sample is read again, with room for a run at every pixel
FULL = -1


class Room(NamedTuple):
    """One thread's room for one sample."""

    runs: Array  # of SPAN
    values: Array  # of each run
    marks: Array  # (a power of two, words of a row) of MARKS: the last rows, as far back as they touch
    line: Array  # for a row whose vectors would reach outside the sample


@step
def cut_row(address: int, row: int, width: int, room: Room, count: int) -> int:
    """Mark and list a row's nonzero runs, and give the new count of runs."""
    runs, values, marks = room.runs, room.values, room.marks[np.uint64(row & len(room.marks) - 1)]
    ended, size = count, values.itemsize
    for word in range(len(marks)):
        left, own = word * WORD, marks[np.uint64(word)]
        pixels = read(address + left * size, values.dtype, WORD)
        inside = -1 if left + WORD <= width else (1 << width - left) - 1
        filled = bits(pixels != 0) & inside
        changed = bits(pixels != read(address + (left - 1) * size, values.dtype, WORD)) | ~inside | (word == 0)
        starts, ends = changed & filled, changed & (filled << 1 | count - ended)
        own.starts, own.ends, own.starts_before, own.ends_before = starts, ends, count, ended
        while starts:
            run, x = runs[np.uint64(count)], left + lowest_bit(starts)
            run.parent, run.row, run.start = count, row, x
            values[np.uint64(count)] = read(address + x * size, values.dtype)
            count, starts = count + 1, starts & starts - 1
        while ends:
            runs[np.uint64(ended)].end = left + lowest_bit(ends)
            ended, ends = ended + 1, ends & ends - 1
    return count


@step
def link_runs(room: Room, first: int, last: int, earlier: int, reach: int) -> None:
    """Join runs to those of an earlier row that have their value and come within `reach` pixels sideways."""
    runs, values, marks = room.runs, room.values, room.marks[np.uint64(earlier & len(room.marks) - 1)]
    for index in range(first, last):
        run = runs[np.uint64(index)]
        low, high = max(run.start - reach, 0), run.end - 1 + reach
        at_low, at_high = marks[np.uint64(low // WORD)], marks[np.uint64(high // WORD)]
        begin = at_low.ends_before + count_bits(at_low.ends << (~low & WORD - 1))
        end = at_high.starts_before + count_bits(at_high.starts << (~high & WORD - 1))
        own = find_root(runs, index)
        for other in range(begin, end):
            if values[np.uint64(other)] == values[np.uint64(index)]:
                root = find_root(runs, other)
                runs[np.uint64(max(own, root))].parent = own = min(own, root)
        run.parent = own


@kernel
def link_sample(ids: Array, connectivity: int, room: Room) -> int:
    """Give the number of runs of a contiguous (D, H, W) sample, or FULL."""
    depth, height, width = ids.shape
    row = count = 0
    for z in range(depth):
        for y in range(height):
            if count + width > len(room.runs):
                return FULL
            address = address_of(ids) + row * width * ids.itemsize
            if row == 0 or (row + 1) * width + WORD > ids.size:
                for x in range(width):
                    room.line[x + 1] = ids[z, y, x]
                address = address_of(room.line) + ids.itemsize
            first, count = count, cut_row(address, row, width, room, count)
            for neighbour in range(0 if count == first else 4 if z else 1):
                dz, dy = (0, -1) if neighbour == 0 else (-1, neighbour - 2)
                steps = abs(dz) + abs(dy)
                if steps <= connectivity and 0 <= y + dy < height:
                    link_runs(room, first, count, row + dz * height + dy, int(steps < connectivity))
            row += 1
    return count


@kernel
def number_runs(runs: Array, values: Array, dtype: int) -> int:
    """Put each run's component in place of its parent. Count them, or give -1 if a value is not whole."""
    count = 0
    for index in range(len(runs)):
        run = runs[index]
        if run.parent != index:
            run.parent = runs[np.uint64(run.parent)].parent
            continue
        value, is_whole = read_id(address_of(values) + index * values.itemsize, dtype)
        if not is_whole:
            return -1
        count += value != 0  # -0.0 has bits, but is background
        run.parent = count if value else 0
    return count


@kernel
def paint_runs(runs: Array, out: Array) -> None:
    for index in range(len(runs)):
        run = runs[index]
        address, number = address_of(out) + run.row * out.shape[2] * out.itemsize, splat(run.parent, np.int32, LANES)
        for x in range(run.start, run.end, LANES):
            write_some(address + x * out.itemsize, run.end - x, number)


def _make_room(ids: Array, runs: int) -> Room:
    _, depth, height, width = ids.shape
    marks = np.empty((2 if depth == 1 else 2 << height.bit_length(), width // WORD + 1), MARKS)
    return Room(
        np.empty(runs + width, SPAN), np.empty(runs + width, ids.dtype), marks, np.zeros(width + 2 * WORD, ids.dtype)
    )


def _number_across(runs: Array, count: int, depth: int, height: int) -> None:
    """Number the components again, in the raster order of the sample with its axes reversed."""
    z, y = np.divmod(runs["row"], height)
    firsts = np.full(count + 1, np.iinfo(np.int32).max, np.int32)
    np.minimum.at(firsts, runs["parent"], (runs["start"] * height + y) * depth + z)
    firsts[0] = -1
    runs["parent"] = firsts.argsort().argsort()[runs["parent"]]


def components(ids: Pixels, connectivity: int) -> Tensor:
    tensor = ids.upright()
    array = tensor.detach().view(WORDS[tensor.element_size()]).numpy()[:, 0]
    # An array in Fortran order, as nibabel gives them, is read as it lies.
    is_reversed = array.shape[1] > 1 and 0 < array.strides[1] < array.strides[-1]
    axes = (0, *range(array.ndim - 1, 0, -1)) if is_reversed else range(array.ndim)
    array = array.transpose(axes)
    out, dtype = np.zeros(array.shape, np.int32), DTYPES.index(tensor.dtype)
    volumes, numbers = (array, out) if array.ndim == 4 else (array[:, None], out[:, None])
    _, depth, height, width = volumes.shape

    def label(part: range) -> None:
        room = _make_room(volumes, depth * height * width // PIXELS_PER_RUN)
        for sample in part:
            volume = np.ascontiguousarray(volumes[sample])
            while (count := link_sample(volume, connectivity, room)) == FULL:
                room = _make_room(volumes, volume.size)
            runs = room.runs[:count]
            if (count := number_runs(runs, room.values, dtype)) < 0:
                raise InvalidPixelsError
            if is_reversed:
                _number_across(runs, count, depth, height)
            paint_runs(runs, numbers[sample])

    threads.each(label, threads.split(len(out), out.size))
    return torch.from_numpy(out.transpose(axes))
