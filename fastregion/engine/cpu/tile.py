"""A thread's room for one row, and getting any row into it as contiguous floats."""

from typing import NamedTuple

import numpy as np

from ..contract import Layout
from .jit import Array, step
from .memory import address_of, aligned, is_half, row_address, widen
from .vectors import Lanes, lane, load, prefetch, read, splat, store, transpose

LANES = 16  # a cache line of float32
HALF = LANES // 2
# Bytes to prefetch in each class, and in all together: more hides more latency, but crowds the second-level cache.
AHEAD, ALL_AHEAD = 2048, 200_000
FEW_CHANNELS = 3  # if they come last, so few are copied one by one as quickly as a square is transposed
_WINDOW = np.repeat([0, -1, 0], LANES)
_WINDOWS: dict[type, Array] = {
    np.float32: _WINDOW.astype(np.int32).view(np.float32),
    np.float64: _WINDOW.view(np.float64),
}


class Tile(NamedTuple):
    """One thread's room for one row."""

    classes: int
    pitch: int  # values from one class to the next in `staged`
    ahead: int
    logits: bool
    merges: bool  # whether blocks inside a stretch may be added up
    staged: Array  # the row as contiguous floats, if it does not lie that way
    square: Array  # (LANES, LANES), to stage channels that come last
    blocks: Array  # (blocks, classes, LANES) probabilities
    firsts: Array  # the first pixel that each block stands for, and then the width
    starts: Array  # the same for each stretch
    labels: Array  # the class of each stretch
    partial_sums: Array  # (classes, HALF), zero between runs
    window: Array  # LANES each of clear, set and clear bits, to cut masks from


def make_tile(layout: Layout, logits: bool, merges: bool) -> Tile:
    classes, pitch = max(layout.channels, 2), -(-layout.width // LANES) * LANES
    size, dtype = classes * pitch, np.float64 if layout.item_size == 8 else np.float32
    room, lists = aligned(2 * size + LANES**2 + classes * HALF, dtype), np.empty((3, pitch + 1), np.int64)
    staged, blocks, rest = room[:size], room[size : 2 * size], room[2 * size :]
    arrays = staged, rest[: LANES**2], blocks, lists[0], lists[1], lists[2], rest[LANES**2 :], _WINDOWS[dtype]
    return Tile(classes, pitch, min(AHEAD, ALL_AHEAD // classes), logits, merges, *arrays)


@step
def origin_of(first: int, width: int) -> int:
    """Give the pixel in a block's lane 0. The last block of a row reaches back over the one before."""
    return max(min(first, width - LANES), 0)


@step
def lanes_between(tile: Tile, low: int, high: int) -> Lanes:
    return load(tile.window, LANES - low, LANES) & load(tile.window, 2 * LANES - min(high, LANES), LANES)


@step
def stage_block(address: int, dtype: int, out: Array, at: int) -> None:
    if is_half(dtype):
        store(out, at, widen(read(address, np.uint16, LANES), dtype))
    else:
        store(out, at, read(address, out.dtype, LANES))


@step
def stage_channels_last(layout: Layout, address: int, tile: Tile) -> int:
    """Stage a row by squares of pixels and channels, and give the number of pixels done.

    A square reads on into the next pixels' channels, so the row's last few pixels are left.
    """
    stride, size = layout.pixel_stride, layout.item_size
    if layout.channel_stride != size or layout.channels <= FEW_CHANNELS or stride <= 0:
        return 0
    end = layout.width - (-layout.channels % LANES * size + stride - 1) // stride
    if end < LANES:
        return 0
    for block in range(0, end, LANES):
        x = min(block, end - LANES)
        for first in range(0, layout.channels, LANES):
            for pixel in range(LANES):
                source = address + (x + pixel) * stride + first * size
                prefetch(source + AHEAD)
                stage_block(source, layout.dtype, tile.square, pixel * LANES)
            transpose(tile.square, LANES)
            for channel in range(min(LANES, layout.channels - first)):
                store(tile.staged, (first + channel) * tile.pitch + x, load(tile.square, channel * LANES, LANES))
    return end


@step
def stage_row(layout: Layout, address: int, tile: Tile) -> None:
    """Copy a row into `tile.staged`. One channel becomes two, and a short row is padded with its last pixel."""
    staged, width, stride = tile.staged, layout.width, layout.pixel_stride
    done = stage_channels_last(layout, address, tile)
    for channel in range(layout.channels):
        source = address + channel * layout.channel_stride
        line = (channel + tile.classes - layout.channels) * tile.pitch
        if stride == layout.item_size and width >= LANES:
            for block in range(0, width, LANES):
                x = min(block, width - LANES)
                prefetch(source + x * stride + layout.row_stride)
                stage_block(source + x * stride, layout.dtype, staged, line + x)
        elif is_half(layout.dtype):
            for x in range(done, width):
                staged[line + x] = lane(widen(read(source + x * stride, np.uint16, 1), layout.dtype), 0)
        else:
            for x in range(done, width):
                store(staged, line + x, read(source + x * stride, staged.dtype, 1))
        for x in range(width, LANES):
            staged[line + x] = staged[line + width - 1]
    if layout.channels == 1:
        for x in range(0, width, LANES):
            second = load(staged, tile.pitch + x, LANES)
            store(staged, x, splat(0, staged.dtype, LANES) if tile.logits else 1 - second)


@step
def open_row(layout: Layout, row: int, tile: Tile) -> tuple[int, int]:
    """Give the address and class stride of a row as contiguous floats: where it lies, or else staged."""
    size, address = tile.staged.itemsize, row_address(layout, row)
    if layout.pixel_stride == layout.item_size == size and layout.channels > 1 and layout.width >= LANES:
        return address, layout.channel_stride
    stage_row(layout, address, tile)
    return address_of(tile.staged), tile.pitch * size
