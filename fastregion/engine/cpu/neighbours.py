"""The nodes near each node, by searches on a tree of boxes over the nodes of its sample.

A leaf's number, less that of its sample's first, is its place in the `NodeTree`.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import MAX_EDGES, NO_NODE, NodeTree, Spacing, TooManyEdgesError
from . import threads
from .distances import ENTRY, STACK, Steps, gaps, push, push_children, without_empty
from .forest import CHILD, FANOUT, GROUP, LEAF, box_at, children_of, grow_forest, position
from .jit import Array, kernel, step
from .vectors import bits, lowest_bit

MARGIN = 1 + 1e-9  # so that rounding in a box's gap loses no neighbour
FIRST_PAIRS_PER_NODE = 8  # more spares a second search, and reserves memory that sparse graphs never touch
WORK_PER_NODE = 5000  # a search takes about as long as reading this many values


class Trees(NamedTuple):
    forest: Array
    shift: Array  # for each sample, from a place to the number of its leaf
    node: Array
    sample: Array
    spacing: Array


@kernel
def add_boxes(sample: Array, boxes: Array, next_leaf: Array, forest: Array) -> None:
    for place in range(len(sample)):
        at = position(next_leaf[sample[place]])
        next_leaf[sample[place]] += 1
        for side in range(6):
            forest[at + side * FANOUT] = boxes[place, side]
        forest[at + CHILD] = LEAF


def _grow(tree: NodeTree, spacing: Spacing) -> Trees:
    sample, shift = tree.sample.numpy(), np.empty(len(spacing), np.int64)

    def add_leaves(next_leaf: Array, forest: Array) -> None:
        np.subtract(next_leaf, tree.ptr.numpy()[:-1], out=shift)
        add_boxes(sample, tree.box.numpy(), next_leaf, forest)

    forest = grow_forest(sample.view([("node", np.int64)]), len(spacing), add_leaves)
    return Trees(forest, shift, tree.node.numpy(), sample, spacing)


@step
def open_search(trees: Trees, place: int, stack: Array) -> tuple[int, int, Steps]:
    """Stack the root of a place's sample, unless that is its only node. Give the stack's top, the shift and spacing."""
    sample = trees.sample[place]
    top = 0 if children_of(trees.forest, position(sample)) == LEAF else push(stack, 0, 0.0, position(sample), 0)
    return top, trees.shift[sample], Steps(trees.spacing[sample, 0], trees.spacing[sample, 1], trees.spacing[sample, 2])


@kernel
def list_near(trees: Trees, reach: float, stack: Array, pairs: Array) -> int:
    """Count the pairs whose squared gap is below `reach`, up to the limit, and list those that fit."""
    forest, count = trees.forest, 0
    for place in range(len(trees.node)):
        top, shift, steps = open_search(trees, place, stack)
        box = box_at(forest, position(place + shift))
        while top:
            top -= 1
            children = children_of(forest, stack[np.uint64(top)].box)
            scores = without_empty(forest, children * GROUP, gaps(forest, children * GROUP, box, steps))
            if children_of(forest, children * GROUP) != LEAF:
                top = push_children(stack, top, children * GROUP, scores, reach, 0)
                continue
            first = children * FANOUT - shift
            hits = bits(scores < reach) & -1 << min(max(place + 1 - first, 0), FANOUT)  # only later places
            while hits:
                if count < pairs.shape[1]:
                    pairs[0, count], pairs[1, count] = trees.node[place], trees.node[first + lowest_bit(hits)]
                count += 1
                hits &= hits - 1
        if 2 * count > MAX_EDGES:
            break
    return count


def near_boxes(tree: NodeTree, spacing: Spacing, distance: float) -> Tensor:
    job = _grow(tree, spacing), np.nextafter(distance * distance * MARGIN, np.inf), np.empty(STACK, ENTRY)
    count = list_near(*job, pairs := np.empty((2, FIRST_PAIRS_PER_NODE * len(tree.node)), np.int64))
    if 2 * count > MAX_EDGES:
        raise TooManyEdgesError
    if count > pairs.shape[1]:
        list_near(*job, pairs := np.empty((2, count), np.int64))
    return torch.from_numpy(pairs[:, :count])


@step
def insert(best: Array, nodes: Array, score: float, node: int) -> None:
    """Put a node among the nearest so far, which are in rising order, if it beats the last."""
    at = len(best)
    while at and (score < best[at - 1] or (score == best[at - 1] and node < nodes[at - 1])):
        at -= 1
        if at + 1 < len(best):
            best[at + 1], nodes[at + 1] = best[at], nodes[at]
    if at < len(best):
        best[at], nodes[at] = score, node


@step
def squared_gap(points: Array, one: int, other: int) -> float:
    score = 0.0
    for axis in range(3):
        score += (points[np.uint64(other), axis] - points[np.uint64(one), axis]) ** 2
    return score


@step
def first_reach(trees: Trees, points: Array, place: int, count: int) -> float:
    """Bound a search by the places around this one, which lie near it. Else it might first open far boxes."""
    first, reach = max(min(place - count // 2, len(points) - 1 - count), 0), 0.0
    if first + count >= len(points) or trees.sample[first] != trees.sample[first + count]:
        return np.inf
    for other in range(first, first + count + 1):
        reach = max(reach, squared_gap(points, place, other))
    return reach


@kernel
def find_nearest(trees: Trees, points: Array, first: int, last: int, stack: Array, best: Array, out: Array) -> None:
    """`points` are the centroids by place."""
    forest = trees.forest
    for place in range(first, last):
        top, shift, steps = open_search(trees, place, stack)
        box, nodes = box_at(forest, position(place + shift)), out[trees.node[place]]
        reach = first_reach(trees, points, place, len(best)) * MARGIN + 5e-324
        for at in range(len(best)):
            best[at], nodes[at] = np.inf, NO_NODE
        while top:
            top -= 1
            if stack[np.uint64(top)].score >= reach:
                continue
            children = children_of(forest, stack[np.uint64(top)].box)
            scores = without_empty(forest, children * GROUP, gaps(forest, children * GROUP, box, steps))
            if children_of(forest, children * GROUP) != LEAF:
                top = push_children(stack, top, children * GROUP, scores, reach, 0)
                continue
            hits = bits(scores < reach)
            while hits:
                other = children * FANOUT - shift + lowest_bit(hits)
                score, hits = squared_gap(points, place, other), hits & hits - 1
                if other != place and score < reach:
                    insert(best, nodes, score, trees.node[np.uint64(other)])
            reach = min(reach, best[len(best) - 1] * MARGIN + 5e-324)


def nearest_centroids(tree: NodeTree, spacing: Spacing, centroid: Tensor, count: int) -> Tensor:
    trees, out = _grow(tree, spacing), np.empty((len(centroid), count), np.int64)
    points = centroid.numpy().take(trees.node, 0)
    threads.each(
        lambda part: find_nearest(trees, points, part.start, part.stop, np.empty(STACK, ENTRY), np.empty(count), out),
        threads.split(len(out), len(out) * WORK_PER_NODE),
    )
    return torch.from_numpy(out)
