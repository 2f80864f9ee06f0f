"""From one row of probabilities or logits to its stretches of one class, and to probabilities in a tile.

The row is read once, a block of pixels at a time through all classes, so that the best value so far stays in
registers. The same pass checks the values. Most blocks lie inside a region, which is quick to prove: for probabilities,
by one look at that region's class. They are added onto the block before, so that pooling has little left to visit.
"""

import numpy as np

from ..contract import TOLERANCE, Layout
from .jit import Array, step
from .memory import address_of
from .tile import HALF, LANES, Tile, open_row, origin_of
from .vectors import (
    Lanes,
    after,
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

ALL = (1 << LANES) - 1
SURE = 0.5 + 1.5 * TOLERANCE  # in a valid pixel, a class above this is the most probable
MAX_ADDS = 32  # blocks summed in the tile's own precision before the sum goes into float64


@step
def are_probabilities(total: Lanes, lowest: Lanes, classes: int) -> bool:
    return bool(bits((total >= 1 - TOLERANCE) & (total <= 1 + TOLERANCE) & (lowest >= -TOLERANCE / classes)) == ALL)


@step
def exponentiate(source: int, class_stride: int, tile: Tile, at: int, best: Lanes) -> Lanes:
    """Put e to a block's logits less the best into the tile at `at`. Give the factor that makes those probabilities.

    It is NaN where a logit is, or the best is infinite.
    """
    total = splat(0, tile.blocks.dtype, LANES)
    for label in range(tile.classes):
        power = exp(read(source + label * class_stride, tile.blocks.dtype, LANES) - best)
        store(tile.blocks, at + label * LANES, power)
        total = total + power
    return 1 / total


@step
def is_inside(source: int, class_stride: int, tile: Tile, label: int) -> bool:
    """Tell whether a block plainly has one class throughout."""
    own = read(source + label * class_stride, tile.blocks.dtype, LANES)
    if not tile.logits:
        return bool(bits(own > SURE) == ALL)
    prefetch(source + label * class_stride + tile.ahead)
    rival = splat(-np.inf, tile.blocks.dtype, LANES)
    for other in range(tile.classes - 1):
        address = source + (other + (other >= label)) * class_stride
        prefetch(address + tile.ahead)
        rival = maximum(rival, read(address, tile.blocks.dtype, LANES))
    return bool(bits(own > rival) == ALL)


@step
def add_lanes(blocks: Array, at: int, values: Lanes) -> None:
    store(blocks, at, load(blocks, at, HALF) + fold(values))


@step
def add_block(source: int, class_stride: int, tile: Tile, at: int, winner: int) -> bool:
    """Add a block of one class onto the tile's block at `at`, and tell whether it is valid."""
    blocks = tile.blocks
    if tile.logits:
        spare, best = at + tile.classes * LANES, read(source + winner * class_stride, blocks.dtype, LANES)
        share = exponentiate(source, class_stride, tile, spare, best)
        for label in range(tile.classes):
            add_lanes(blocks, at + label * LANES, load(blocks, spare + label * LANES, LANES) * share)
        return bool(bits(share > 0) == ALL)
    lowest = total = splat(0, blocks.dtype, LANES)
    for label in range(tile.classes):
        prefetch(source + tile.ahead)
        value = read(source, blocks.dtype, LANES)
        add_lanes(blocks, at + label * LANES, value)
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
    share = exponentiate(address_of(blocks) + at * blocks.itemsize, LANES * blocks.itemsize, tile, at, best)
    for label in range(tile.classes):
        store(blocks, at + label * LANES, load(blocks, at + label * LANES, LANES) * share)
    return winner, bits(share > 0) == ALL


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
        changed = bits(winner != after(label, winner)) & (-1 << (x - origin))
        while changed:
            first = lowest_bit(changed)
            tile.starts[np.uint64(count)], tile.labels[np.uint64(count)] = origin + first, lane(winner, first)
            count += 1
            changed &= changed - 1
        label = lane(winner, LANES - 1) + 0
        x += LANES
        if tile.merges and tile.starts[count - 1] <= origin:
            last = min(width - LANES, x + MAX_ADDS * LANES)
            while x <= last and is_inside(address + x * size, class_stride, tile, label):
                if not add_block(address + x * size, class_stride, tile, at, label):
                    return 0
                x += LANES
    tile.firsts[blocks] = tile.starts[count] = width
    return count
