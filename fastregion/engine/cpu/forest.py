"""A tree of boxes over the runs of each region.

A run is a box one pixel thick, and the gap or span between two such boxes is the exact least or greatest distance
between their pixels. Sixteen consecutive boxes make a group, whose own box lies one level up, so one vector measures
all the children of a box. Box number `n` is the root of region `n`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..contract import NO_NODE
from .jit import Array, kernel, step
from .runs import Rows
from .vectors import Lanes, greatest, lane_numbers, least, load, select, store

FANOUT_BITS = 4  # a wider group measures more boxes in vain, and leaves fewer branches to mispredict
FANOUT = 1 << FANOUT_BITS
# A group is seven vectors: the low z, y and x of its boxes, their high z, y and x, and the groups of their children.
HIGH, CHILD, GROUP = 3 * FANOUT, 6 * FANOUT, 7 * FANOUT
LEAF, EMPTY = -1, -2


class Box(NamedTuple):
    """Both corners are pixels of the box."""

    low_z: int
    low_y: int
    low_x: int
    high_z: int
    high_y: int
    high_x: int


@step
def position(box: int) -> int:
    return (box >> FANOUT_BITS) * GROUP + (box & FANOUT - 1)


@step
def box_at(forest: Array, at: int) -> Box:
    low, high = np.uint64(at), np.uint64(at + HIGH)
    y, x = np.uint64(FANOUT), np.uint64(2 * FANOUT)
    return Box(
        forest[low] + 0,
        forest[low + y] + 0,
        forest[low + x] + 0,
        forest[high] + 0,
        forest[high + y] + 0,
        forest[high + x] + 0,
    )


@step
def children_of(forest: Array, at: int) -> int:
    """Give the number of a box's group of children, or LEAF."""
    return int(forest[np.uint64(at + CHILD)] + 0)


@step
def groups_for(boxes: int) -> int:
    return (boxes + FANOUT - 1) >> FANOUT_BITS


@kernel
def plan_forest(runs: Array, sizes: Array, first_leaf: Array) -> int:
    """Count each region's runs, note the number of its first leaf, and give the number of groups."""
    for index in range(len(runs)):
        if runs[index].node != NO_NODE:
            sizes[runs[index].node] += 1
    groups = groups_for(len(sizes))
    for region in range(len(sizes)):
        boxes = sizes[region]
        first_leaf[region] = groups * FANOUT if boxes > 1 else region
        while boxes > 1:
            boxes = groups_for(boxes)
            groups += boxes
    return groups


@step
def add_leaf(forest: Array, next_leaf: Array, z: int, y: int, run: Any) -> None:
    leaf = forest[np.uint64(position(next_leaf[np.uint64(run.node)])) :]
    next_leaf[np.uint64(run.node)] += 1
    leaf[0], leaf[FANOUT], leaf[2 * FANOUT] = z, y, run.start
    leaf[HIGH], leaf[HIGH + FANOUT], leaf[HIGH + 2 * FANOUT], leaf[CHILD] = z, y, run.end - 1, LEAF


@kernel
def add_rows(rows: Rows, next_leaf: Array, forest: Array) -> None:
    z = y = 0
    for row in range(len(rows.ptr) - 1):
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            if rows.runs[index].node != NO_NODE:
                add_leaf(forest, next_leaf, z, y, rows.runs[index])
        y += 1
        if y == rows.height:
            z, y = (z + 1) % rows.depth, 0


@step
def fill_up(forest: Array, at: int, used: Lanes) -> Lanes:
    """Let the empty boxes of a group repeat its first, so that they change no extreme."""
    corners = select(used, load(forest, at, FANOUT), forest[at])
    store(forest, at, corners)
    return corners


@kernel
def add_branches(sizes: Array, first_leaf: Array, forest: Array) -> None:
    for region in range(len(sizes)):
        boxes = sizes[region]
        level = first_leaf[region] >> FANOUT_BITS
        while boxes > 1:
            groups = groups_for(boxes)
            for index in range(groups):
                group = (level + index) * GROUP
                used = lane_numbers(FANOUT) < boxes - index * FANOUT
                store(forest, group + CHILD, select(used, load(forest, group + CHILD, FANOUT), EMPTY))
                at = position((level + groups) * FANOUT + index if groups > 1 else region)
                for axis in range(0, HIGH, FANOUT):
                    forest[at + axis] = least(fill_up(forest, group + axis, used))
                    forest[at + HIGH + axis] = greatest(fill_up(forest, group + HIGH + axis, used))
                forest[at + CHILD] = level + index
            level, boxes = level + groups, groups


def grow_forest(runs: Array, regions: int, add_leaves: Callable[[Array, Array], None]) -> Array:
    """Give the forest over the runs, by their `node` field.

    `add_leaves(next_leaf, forest)` chooses their order, and with it which of them share a box.
    """
    sizes, first_leaf = np.zeros(regions, np.int64), np.empty(regions, np.int64)
    forest = np.empty(plan_forest(runs, sizes, first_leaf) * GROUP, np.int32)
    add_leaves(first_leaf.copy(), forest)
    add_branches(sizes, first_leaf, forest)
    return forest
