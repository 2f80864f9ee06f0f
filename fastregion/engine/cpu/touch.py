"""The faces or pixels that nodes share, counted in a hash table while walking one row beside another."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Runs
from .jit import Array, kernel, step
from .runs import Rows, as_rows, shared_stretch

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
def count_faces(table: Array, stride: int, rows: Rows, ndim: int) -> bool:
    """Tell whether that was done before the table got half full."""
    runs, keys = rows.runs, 0
    for row in range(len(rows.ptr) - 1):
        first, last = rows.ptr[row], rows.ptr[row + 1]
        if 2 * (keys + 2 * (last - first)) > len(table):
            return False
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
                    return False
                start, end, ends, other_ends = shared_stretch(runs[index], runs[other])
                if runs[index].node != runs[other].node:
                    keys += add_faces(table, stride, runs[index].node + 0, runs[other].node + 0, axis, end - start)
                index, other = index + ends, other + other_ends
    return True


@kernel
def count_shared(table: Array, stride: int, rows: Rows, others: Rows, samples: int, nodes: int) -> bool:
    """Count shared pixels as faces along z, with the nodes of `others` numbered on from `nodes`."""
    per_sample, keys = rows.depth * rows.height, 0
    layers, other_layers = (len(rows.ptr) - 1) // per_sample // samples, (len(others.ptr) - 1) // per_sample // samples
    for layer in range(samples * layers):
        for other_layer in range(layer // layers * other_layers, (layer // layers + 1) * other_layers):
            index, other = rows.ptr[layer * per_sample], others.ptr[other_layer * per_sample]
            while index < rows.ptr[(layer + 1) * per_sample]:  # rows end together, so the walk runs on
                run, beside = rows.runs[np.uint64(index)], others.runs[np.uint64(other)]
                start, end, ends, other_ends = shared_stretch(run, beside)
                if min(run.node, beside.node) != NO_NODE:
                    keys += add_faces(table, stride, run.node + 0, beside.node + nodes, 0, end - start)
                    if 2 * keys > len(table):
                        return False
                index, other = index + ends, other + other_ends
    return True


def _count_pairs(count: Callable[..., bool], nodes: int, *job: object) -> tuple[Tensor, Tensor]:
    slots = 1 << (FIRST_SLOTS_PER_NODE * nodes + 1000).bit_length()
    while not count(table := np.zeros((slots, 4), np.int64), slots // max(nodes, 1), *job):
        slots *= 4
    table = table.compress(table[:, 0] != 0, 0)
    pairs = np.stack([table[:, 0] >> 32, (table[:, 0] & 0xFFFFFFFF) - 1])
    return torch.from_numpy(pairs), torch.from_numpy(table[:, 1:])


def touch(runs: Runs, nodes: int, ndim: int) -> tuple[Tensor, Tensor]:
    return _count_pairs(count_faces, nodes, as_rows(runs), ndim)


def overlap(runs: Runs, other: Runs, samples: int, nodes: int, other_nodes: int) -> tuple[Tensor, Tensor]:
    job = as_rows(runs), as_rows(other), max(samples, 1), nodes
    pairs, counts = _count_pairs(count_shared, max(nodes, other_nodes), *job)
    pairs[1] -= nodes
    return pairs, counts[:, 0]
