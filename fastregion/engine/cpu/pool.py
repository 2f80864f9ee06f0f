"""Summing a tile's probabilities over runs."""

import numpy as np

from ..contract import NO_NODE, Layout
from .classify import MAX_ADDS, classify_row
from .jit import Array, kernel, step
from .runs import Rows
from .tile import HALF, LANES, Tile, lanes_between, origin_of
from .vectors import fold, load, splat, store, total


@step
def pool_row(tile: Tile, rows: Rows, row: int, first_slot: int, sums: Array) -> None:
    """Add each run's probabilities to the (slots, classes) `sums`, at its `node` less `first_slot`.

    Classes are the inner loop: their count never changes, so the processor predicts it.
    """
    values, partial, firsts = tile.blocks, tile.partial_sums, tile.firsts
    block = 0
    for index in range(rows.ptr[row], rows.ptr[row + 1]):
        run = rows.runs[index]
        if run.node == NO_NODE:
            continue
        while firsts[block + 1] <= run.start:
            block += 1
        slot = (run.node - first_slot) * tile.classes
        while True:
            origin, at = origin_of(firsts[block], rows.width), block * tile.classes * LANES
            inside = lanes_between(tile, max(run.start, firsts[block]) - origin, run.end - origin)
            is_last = firsts[block + 1] >= run.end
            if is_last or (block + 1) % MAX_ADDS == 0:
                for label in range(tile.classes):
                    added = load(partial, label * HALF, HALF) + fold(load(values, at + label * LANES, LANES) & inside)
                    sums[np.uint64(slot + label)] += total(added)
                    store(partial, label * HALF, splat(0, partial.dtype, HALF))
            else:
                for label in range(tile.classes):
                    added = load(partial, label * HALF, HALF) + fold(load(values, at + label * LANES, LANES) & inside)
                    store(partial, label * HALF, added)
            if is_last:
                break
            block += 1


@kernel
def pool_nodes(layout: Layout, tile: Tile, rows: Rows, first: int, last: int, first_node: int, sums: Array) -> None:
    """Read rows `first` to `last` again, and sum their probabilities by node."""
    for row in range(first, last):
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            if rows.runs[index].node != NO_NODE:
                classify_row(layout, row, tile)
                pool_row(tile, rows, row, first_node, sums)
                break
