"""From one row of probabilities or logits to its stretches of one class, and to probabilities in a tile.

The row is read once, a block of pixels at a time through all classes, so that the best value so far stays in
registers. The same pass checks the values. Most blocks lie inside a region, which one look at that region's class
proves: they need no comparisons, and are added onto the block before, so that pooling has little left to visit.
"""

from typing import NamedTuple

import numpy as np

from ..contract import TOLERANCE, Layout
from .jit import Array, step
from .memory import address_of, aligned, is_half, row_address, widen
from .vectors import (
    Lanes,
    bits,
    exp,
    fold,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    read,
    select,
    splat,
    store,
)

LANES = 16  # a cache line of float32
HALF = LANES // 2
ALL = (1 << LANES) - 1
# Bytes to prefetch in each class, and in all together: more hides more latency, but crowds the second-level cache.
AHEAD, ALL_AHEAD = 3072, 200_000
SURE = 0.5 + 1.5 * TOLERANCE  # in a valid pixel, a class above this is the most probable
MAX_ADDS = 32  # blocks summed in the tile's own precision before the sum goes into float64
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
    blocks: Array  # (blocks, classes, LANES) probabilities
    firsts: Array  # the first pixel that each block stands for, and then the width
    starts: Array  # the same for each stretch
    labels: Array  # the class of each stretch
    partial_sums: Array  # (classes, HALF), zero between runs
    window: Array  # LANES each of clear, set and clear bits, to cut masks from


def make_tile(layout: Layout, logits: bool, merges: bool) -> Tile:
    classes, pitch = max(layout.channels, 2), -(-layout.width // LANES) * LANES
    size, dtype = classes * pitch, np.float64 if layout.item_size == 8 else np.float32
    room, (firsts, starts, labels) = aligned(2 * size + classes * HALF, dtype), np.empty((3, pitch + 1), np.int64)
    arrays = room[:size], room[size : 2 * size], firsts, starts, labels, room[2 * size :], _WINDOWS[dtype]
    return Tile(classes, pitch, min(AHEAD, ALL_AHEAD // classes), logits, merges and not logits, *arrays)


@step
def origin_of(first: int, width: int) -> int:
    """Give the pixel in a block's lane 0. The last block of a row reaches back over the one before."""
    return max(min(first, width - LANES), 0)


@step
def lanes_between(tile: Tile, low: int, high: int) -> Lanes:
    return load(tile.window, LANES - low, LANES) & load(tile.window, 2 * LANES - min(high, LANES), LANES)


@step
def stage_row(layout: Layout, address: int, tile: Tile) -> None:
    """Copy a row into `tile.staged`. One channel becomes two, and a short row is padded with its last pixel."""
    staged, width, stride = tile.staged, layout.width, layout.pixel_stride
    for channel in range(layout.channels):
        source = address + channel * layout.channel_stride
        line = (channel + tile.classes - layout.channels) * tile.pitch
        if stride == layout.item_size and width >= LANES:
            for block in range(0, width, LANES):
                x = min(block, width - LANES)
                prefetch(source + x * stride + layout.row_stride)
                if is_half(layout.dtype):
                    store(staged, line + x, widen(read(source + x * stride, np.uint16, LANES), layout.dtype))
                else:
                    store(staged, line + x, read(source + x * stride, staged.dtype, LANES))
        elif is_half(layout.dtype):
            for x in range(width):
                staged[line + x] = lane(widen(read(source + x * stride, np.uint16, 1), layout.dtype), 0)
        else:
            for x in range(width):
                store(staged, line + x, read(source + x * stride, staged.dtype, 1))
        for x in range(width, LANES):
            staged[line + x] = staged[line + width - 1]
    if layout.channels == 1:
        for x in range(0, width, LANES):
            second = load(staged, tile.pitch + x, LANES)
            store(staged, x, splat(0, staged.dtype, LANES) if tile.logits else 1 - second)


@step
def are_probabilities(total: Lanes, lowest: Lanes, classes: int) -> bool:
    return bool(bits((total >= 1 - TOLERANCE) & (total <= 1 + TOLERANCE) & (lowest >= -TOLERANCE / classes)) == ALL)


@step
def add_block(source: int, class_stride: int, tile: Tile, at: int) -> bool:
    """Add a block of the input onto the tile's block at `at`, and tell whether it is valid."""
    blocks = tile.blocks
    lowest = total = splat(0, blocks.dtype, LANES)
    for label in range(tile.classes):
        prefetch(source + tile.ahead)
        value = read(source, blocks.dtype, LANES)
        store(blocks, at + label * LANES, load(blocks, at + label * LANES, HALF) + fold(value))
        lowest, total = minimum(lowest, value), total + value
        source += class_stride
    return are_probabilities(total, lowest, tile.classes)


@step
def copy_block(source: int, class_stride: int, tile: Tile, at: int) -> tuple[Lanes, bool]:
    """Put a block's probabilities into the tile at `at`. Give its classes, and whether it is valid."""
    blocks = tile.blocks
    prefetch(source + tile.ahead)
    best = lowest = total = read(source, blocks.dtype, LANES)
    winner = splat(0, np.int32, LANES)
    store(blocks, at, best)
    for label in range(1, tile.classes):
        source += class_stride
        prefetch(source + tile.ahead)
        value = read(source, blocks.dtype, LANES)
        store(blocks, at + label * LANES, value)
        winner = select(value > best, label, winner)
        best, lowest, total = maximum(best, value), minimum(lowest, value), total + value
    if not tile.logits:
        return winner, are_probabilities(total, lowest, tile.classes)
    total = splat(0, blocks.dtype, LANES)
    for label in range(tile.classes):
        value = exp(load(blocks, at + label * LANES, LANES) - best)
        store(blocks, at + label * LANES, value)
        total = total + value
    share = 1 / total
    for label in range(tile.classes):
        store(blocks, at + label * LANES, load(blocks, at + label * LANES, LANES) * share)
    return winner, bits(total >= 1) == ALL  # false for NaN, which an infinite best value gives too


@step
def open_row(layout: Layout, row: int, tile: Tile) -> tuple[int, int]:
    """Give the address and class stride of a row as contiguous floats: where it lies, or else staged."""
    size, address = tile.staged.itemsize, row_address(layout, row)
    if layout.pixel_stride == layout.item_size == size and layout.channels > 1 and layout.width >= LANES:
        return address, layout.channel_stride
    stage_row(layout, address, tile)
    return address_of(tile.staged), tile.pitch * size


@step
def classify_row(layout: Layout, row: int, tile: Tile) -> int:
    """Fill the tile, and give the number of stretches, or 0 if a value is invalid."""
    size, width = tile.blocks.itemsize, layout.width
    address, class_stride = open_row(layout, row, tile)
    x = blocks = count = 0
    label = -1
    while x < width:
        origin, at = origin_of(x, width), blocks * tile.classes * LANES
        winner, is_valid = copy_block(address + origin * size, class_stride, tile, at)
        if not is_valid:
            return 0
        tile.firsts[blocks] = x
        blocks += 1
        changed = bits(winner != label) & (-1 << (x - origin))
        while changed:
            first = lowest_bit(changed)
            label = lane(winner, first) + 0
            tile.starts[count], tile.labels[count] = origin + first, label
            count += 1
            changed = bits(winner != label) & (-1 << first)
        x += LANES
        if tile.merges and tile.starts[count - 1] <= origin:
            last = min(width - LANES, x + MAX_ADDS * LANES)
            while (
                x <= last
                and bits(read(address + x * size + label * class_stride, tile.blocks.dtype, LANES) > SURE) == ALL
            ):
                if not add_block(address + x * size, class_stride, tile, at):
                    return 0
                x += LANES
    tile.firsts[blocks] = tile.starts[count] = width
    return count
