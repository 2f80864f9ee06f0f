"""The distance from each border pixel to the other map's border.

Pieces are taken along a Z-order curve, so that consecutive ones lie close together. That makes the boxes of the forest
small, and lets a packet of pixels share one search.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from . import threads
from .borders import Borders
from .distances import PACKET, Search, Steps, make_search, nearest_runs
from .forest import add_leaf, grow_forest, position
from .jit import Array, kernel, step
from .vectors import lane, lane_numbers, load, select, store

PACKETS_PER_TURN = 8
AXIS_BITS, INDEX_BITS = 10, 33  # of a sort key; a longer axis is ordered more coarsely
WORK_PER_PIXEL = 100  # a search takes about as long as reading this many values


@step
def spread_bits(value: int) -> int:
    """Move each of the lowest ten bits to three times its place."""
    value = (value | value << 16) & 0x030000FF
    value = (value | value << 8) & 0x0300F00F
    value = (value | value << 4) & 0x030C30C3
    return (value | value << 2) & 0x09249249


@kernel
def make_keys(pieces: Array, shift: int, keys: Array) -> None:
    for index in range(len(pieces)):
        piece = pieces[index]
        curve = (
            spread_bits(piece.z >> shift) << 2 | spread_bits(piece.y >> shift) << 1 | spread_bits(piece.start >> shift)
        )
        keys[index] = curve << INDEX_BITS | index


@kernel
def add_pieces(pieces: Array, order: Array, next_leaf: Array, forest: Array) -> None:
    for at in range(len(order)):
        piece = pieces[order[at]]
        add_leaf(forest, next_leaf, piece.z, piece.y, piece)


@step
def measure_packet(search: Search, root: int, packet: Array, count: int, steps: Steps, out: Array, at: int) -> None:
    used = lane_numbers(PACKET) < count
    z, y, x = load(packet, 0, PACKET), load(packet, PACKET, PACKET), load(packet, 2 * PACKET, PACKET)
    z, y, x = select(used, z, lane(z, 0)), select(used, y, lane(y, 0)), select(used, x, lane(x, 0))
    distances = nearest_runs(search, root, z, y, x, steps)
    if count == PACKET:
        store(out, at, distances)
    else:
        for index in range(count):
            out[at + index] = lane(distances, index)


@kernel
def measure_pieces(
    search: Search, borders: Borders, order: Array, spacing: Array, starts: Array, seen: Array, packets: Array,
    out: Array, turn: int, turns: int
) -> None:  # fmt: skip
    """Write each group's squared distances from its start on. The other side's group differs in the lowest bit.

    Each group has a packet to fill, and a count of the pixels `seen`. Threads all fill, and take turns to search.
    """
    for at in range(len(order)):
        piece = borders.pieces[order[at]]
        if piece.is_shared:
            continue
        group, packet = piece.node + 0, packets[piece.node]
        for x in range(piece.start + 0, piece.end + 0):
            slot = seen[group] % PACKET
            packet[slot], packet[PACKET + slot], packet[2 * PACKET + slot] = piece.z, piece.y, x
            seen[group] += 1
            if slot < PACKET - 1 and seen[group] < borders.unshared[group]:
                continue
            first = starts[group] + seen[group] - slot - 1
            if first // (PACKET * PACKETS_PER_TURN) % turns == turn:
                own = spacing[group // (len(starts) // len(spacing))]
                measure_packet(search, position(group ^ 1), packet, slot + 1, Steps(own[0], own[1], own[2]), out, first)


def surface_distances(borders: Borders, spacing: Array, longest_axis: int) -> tuple[Array, Array]:
    """Give the `ptr` and the `distances` of a `Comparison`."""
    pieces, sample_ptr, sizes, unshared = borders
    order = np.empty(len(pieces), np.int64)
    make_keys(pieces, max((longest_axis - 1).bit_length() - AXIS_BITS, 0), order)
    for start, end in pairwise(sample_ptr.tolist()):  # sample by sample, so that its part of the forest stays in cache
        order[start:end].sort()
    order &= (1 << INDEX_BITS) - 1
    forest = grow_forest(pieces, len(sizes), partial(add_pieces, pieces, order))
    starts, squares = unshared.cumsum() - unshared, np.empty(unshared.sum(), spacing.dtype)
    turns = len(threads.split(len(squares), len(squares) * WORK_PER_PIXEL))

    def measure(turn: int) -> None:
        room = np.zeros_like(sizes), np.zeros((len(sizes), 3 * PACKET), np.int32)
        measure_pieces(make_search(forest), borders, order, spacing, starts, *room, squares, turn, turns)

    threads.each(measure, range(turns))
    ptr = np.concatenate([[0], sizes.cumsum()])
    distances = np.zeros(ptr[-1])
    for start, count, end in np.stack([starts, unshared, ptr[1:]], 1)[unshared > 0].tolist():
        np.sqrt(np.sort(squares[start : start + count]), out=distances[end - count : end], dtype=np.float64)
    return ptr, distances
