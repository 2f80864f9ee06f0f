"""The faces that nodes share, counted in a hash table while walking each row beside the rows before it."""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Runs
from .jit import Array, kernel, step
from .runs import Rows, as_rows, overlap

FIRST_SLOTS_PER_NODE = 4  # more spares noise a second try, and makes every map clear a larger table
NEAR = 8  # slots tried before a key leaps: more stay in cache, and queue up behind a node with many neighbours


@step
def add_faces(table: Array, stride: int, one: int, other: int, axis: int, faces: int) -> int:
    """Count faces in a table of (key, z, y, x) rows, and give the number of new keys. No pair has the key 0."""
    if min(one, other) == NO_NODE:
        return 0
    key = min(one, other) << 32 | max(one, other) + 1
    # The first slots tried lie by the later node's number, so that the table is walked in step with the rows.
    mixed, tries = key * 0x2545F4914F6CDD1D >> 32, 0
    slot = (max(one, other) * stride + (mixed & NEAR - 1)) & (len(table) - 1)
    while table[slot, 0] != key and table[slot, 0] != 0:
        tries += 1
        slot = (slot + (1 if tries < NEAR else mixed | 1)) & (len(table) - 1)
    is_new = table[slot, 0] == 0
    table[slot, 0] = key
    table[slot, 1 + axis] += faces
    return int(is_new)


@kernel
def count_faces(rows: Rows, ndim: int, table: Array, stride: int) -> int:
    """Give the number of rows done, which falls short if the table gets half full."""
    runs, keys = rows.runs, 0
    for row in range(len(rows.ptr) - 1):
        first, last = rows.ptr[row], rows.ptr[row + 1]
        if 2 * (keys + 2 * (last - first)) > len(table):
            return row
        for index in range(first + 1, last):
            keys += add_faces(table, stride, runs[index - 1].node + 0, runs[index].node + 0, 2, 1)
        for index in first, last - 1:
            keys += add_faces(table, stride, runs[index].node + 0, runs[index].node + 0, 2, 1)
        for axis in range(3 - ndim, 2):
            position, size = (row % rows.height, rows.height) if axis else (row // rows.height % rows.depth, rows.depth)
            sides = (position == 0) + (position == size - 1)
            for index in range(first, last if sides else first):
                run = runs[index]
                keys += add_faces(table, stride, run.node + 0, run.node + 0, axis, sides * (run.end - run.start))
            if position == 0:
                continue
            index, other = first, rows.ptr[row - (1 if axis else rows.height)]
            while index < last:
                if 2 * keys > len(table):
                    return row
                start, end, ends, other_ends = overlap(runs[index], runs[other])
                if runs[index].node != runs[other].node:
                    keys += add_faces(table, stride, runs[index].node + 0, runs[other].node + 0, axis, end - start)
                index, other = index + ends, other + other_ends
    return len(rows.ptr) - 1


def touch(runs: Runs, nodes: int, ndim: int) -> tuple[Tensor, Tensor]:
    rows, slots = as_rows(runs), 1 << (FIRST_SLOTS_PER_NODE * nodes + 1000).bit_length()
    while count_faces(rows, ndim, table := np.zeros((slots, 4), np.int64), slots // max(nodes, 1)) < len(rows.ptr) - 1:
        slots *= 4
    table = table.compress(table[:, 0] != 0, 0)
    pairs = np.stack([table[:, 0] >> 32, (table[:, 0] & 0xFFFFFFFF) - 1])
    return torch.from_numpy(pairs), torch.from_numpy(table[:, 1:])
