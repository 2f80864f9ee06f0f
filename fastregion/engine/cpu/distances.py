"""Exact distances between regions, by branch and bound on their trees of boxes.

A search looks for the lowest score, a squared distance, and takes the most promising child first. To find a greatest
distance, scores are negated. Boxes are named by their position in the forest.
"""

from typing import NamedTuple

import numpy as np

from ..contract import Spacing
from .forest import CHILD, EMPTY, FANOUT, GROUP, HIGH, LEAF, Box, box_at, children_of
from .jit import Array, step
from .vectors import Lanes, bits, convert, greatest, lane, least, load, lowest_bit, maximum, minimum, select, splat

ENTRY = np.dtype([("score", np.float64), ("box", np.int64), ("other", np.int64)])
# Two trees of at most 8 levels leave all but one box of a group waiting on each.
STACK = 2 * 8 * FANOUT
PACKET = 32  # pixels that share a search: more share more of the work, but lie farther apart


class Steps(NamedTuple):
    """A sample's spacing."""

    z: float
    y: float
    x: float


class Search(NamedTuple):
    """One thread's view of a forest."""

    forest: Array
    stack: Array  # of ENTRY
    inner_stack: Array  # for searches within a search


def make_search(forest: Array) -> Search:
    return Search(forest, np.empty(STACK, ENTRY), np.empty(STACK, ENTRY))


def search_spacing(spacing: Spacing, is_double: bool) -> Array:
    """Searches work in the dtype of their spacing. Single precision is quicker, if the squares stay in its range."""
    is_in_range = ((spacing > 1e-9) & (spacing < 1e9)).all()
    return spacing.astype(np.float32) if is_in_range and not is_double else spacing


@step
def squared(z: Lanes, y: Lanes, x: Lanes, steps: Steps) -> Lanes:
    real = type(steps.x)
    z, y, x = convert(z, real) * steps.z, convert(y, real) * steps.y, convert(x, real) * steps.x
    return z * z + y * y + x * x


@step
def excess(forest: Array, lows: int, highs: int, box: Box, steps: Steps) -> Lanes:
    """Measure how far the corners at `lows` lie above the box, or those at `highs` below it, over all axes."""
    z = maximum(load(forest, lows, FANOUT) - box.high_z, box.low_z - load(forest, highs, FANOUT))
    y = maximum(load(forest, lows + FANOUT, FANOUT) - box.high_y, box.low_y - load(forest, highs + FANOUT, FANOUT))
    x = maximum(
        load(forest, lows + 2 * FANOUT, FANOUT) - box.high_x, box.low_x - load(forest, highs + 2 * FANOUT, FANOUT)
    )
    return squared(maximum(z, 0), maximum(y, 0), maximum(x, 0), steps)


@step
def gaps(forest: Array, group: int, box: Box, steps: Steps) -> Lanes:
    """The least distance from each box of a group to a box."""
    return excess(forest, group, group + HIGH, box, steps)


@step
def reaches(forest: Array, group: int, box: Box, steps: Steps) -> Lanes:
    """The greatest distance from a pixel of each box of a group to its nearest in a box."""
    return excess(forest, group + HIGH, group, box, steps)


@step
def spans(forest: Array, group: int, box: Box, steps: Steps) -> Lanes:
    """The greatest distance from each box of a group to a box."""
    return reaches(forest, group, Box(box.high_z, box.high_y, box.high_x, box.low_z, box.low_y, box.low_x), steps)


@step
def reach(source: Box, target: Box, steps: Steps) -> float:
    """`reaches` for one box."""
    z = max(source.high_z - target.high_z, target.low_z - source.low_z, 0) * steps.z
    y = max(source.high_y - target.high_y, target.low_y - source.low_y, 0) * steps.y
    x = max(source.high_x - target.high_x, target.low_x - source.low_x, 0) * steps.x
    return z * z + y * y + x * x


@step
def extent(box: Box, steps: Steps) -> float:
    return (box.high_z - box.low_z) * steps.z + (box.high_y - box.low_y) * steps.y + (box.high_x - box.low_x) * steps.x


@step
def push(stack: Array, top: int, score: float, box: int, other: int) -> int:
    entry = stack[np.uint64(top)]
    entry.score, entry.box, entry.other = score, box, other
    return top + 1


@step
def push_children(stack: Array, top: int, group: int, scores: Lanes, best: float, other: int) -> int:
    """Stack the boxes of a group that may beat `best`, the most promising on top."""
    hopeful = bits(scores < best)
    if hopeful:
        lowest = least(scores)
        first = lowest_bit(bits(scores == lowest))
        hopeful ^= 1 << first
        while hopeful:
            child = lowest_bit(hopeful)
            hopeful &= hopeful - 1
            top = push(stack, top, lane(scores, child), group + child, other)
        top = push(stack, top, lowest, group + first, other)
    return top


@step
def without_empty(forest: Array, group: int, scores: Lanes) -> Lanes:
    return select(load(forest, group + CHILD, FANOUT) == EMPTY, np.inf, scores)


@step
def holds_only_runs(forest: Array, box: int) -> bool:
    return bool(children_of(forest, box) == LEAF or children_of(forest, children_of(forest, box) * GROUP) == LEAF)


@step
def runs_within(forest: Array, box: int) -> tuple[int, int]:
    """Give the range of the runs of a box that holds only runs."""
    if children_of(forest, box) == LEAF:
        return box, box + 1
    return children_of(forest, box) * GROUP, children_of(forest, box) * GROUP + FANOUT


@step
def score_pairs(forest: Array, group: int, box: Box, steps: Steps, farthest: bool) -> Lanes:
    return 0 - spans(forest, group, box, steps) if farthest else gaps(forest, group, box, steps)


@step
def extreme_of_runs(forest: Array, one: int, other: int, steps: Steps, farthest: bool) -> float:
    """Score every pair of runs of two boxes, which is quicker than choosing among so few."""
    is_lone_run = children_of(forest, one) == LEAF  # then `one` is a root, in a group of roots
    group = one - one % GROUP if is_lone_run else children_of(forest, one) * GROUP
    # The farthest pair swaps the ends of the runs, as `spans` does.
    left, right = (HIGH + 2 * FANOUT, 2 * FANOUT) if farthest else (2 * FANOUT, HIGH + 2 * FANOUT)
    z, y = load(forest, group, FANOUT), load(forest, group + FANOUT, FANOUT)
    lefts, rights = load(forest, group + left, FANOUT), load(forest, group + right, FANOUT)
    first, last = runs_within(forest, other)
    sign, scores = -1.0 if farthest else 1.0, splat(np.inf, type(steps.x), FANOUT)
    for at in range(first, last):
        run = box_at(forest, at)
        x = maximum(maximum(lefts - forest[np.uint64(at + right)], forest[np.uint64(at + left)] - rights), 0)
        scores = minimum(scores, sign * squared(z - run.low_z, y - run.low_y, x, steps))
    return float(lane(scores, one - group) if is_lone_run else least(scores))


@step
def extreme_distance(search: Search, one: int, other: int, steps: Steps, farthest: bool, may_overlap: bool) -> float:
    """Give the squared distance of the nearest, or the farthest, pair of pixels of two regions."""
    forest, stack = search.forest, search.stack
    shortest = min(steps.z, steps.y, steps.x) * (not may_overlap)
    floor = -np.inf if farthest else shortest * shortest  # regions that touch come no nearer
    best = np.inf
    top = push(stack, 0, -np.inf, one, other)
    while top and best > floor:
        top -= 1
        if stack[np.uint64(top)].score >= best:
            continue
        one, other = stack[np.uint64(top)].box, stack[np.uint64(top)].other
        is_twig, is_other_twig = holds_only_runs(forest, one), holds_only_runs(forest, other)
        if is_twig and is_other_twig:
            best = min(best, extreme_of_runs(forest, one, other, steps, farthest))
            continue
        if is_twig or (not is_other_twig and extent(box_at(forest, other), steps) > extent(box_at(forest, one), steps)):
            one, other = other, one
        group = children_of(forest, one) * GROUP
        scores = score_pairs(forest, group, box_at(forest, other), steps, farthest)
        top = push_children(stack, top, group, without_empty(forest, group, scores), best, other)
    return abs(best)


@step
def nearest_run(search: Search, root: int, point: Box, steps: Steps, guess: int, enough: float) -> tuple[float, int]:
    """Give the squared distance from a pixel to a region, and the run that is so near.

    The search starts from the run `guess`, and ends at the first run that is near `enough`.
    """
    forest, stack = search.forest, search.inner_stack
    best = reach(point, box_at(forest, guess), steps)
    top = 0 if children_of(forest, root) == LEAF else push(stack, 0, 0.0, root, root)
    while top and best > enough:
        top -= 1
        if stack[np.uint64(top)].score >= best:
            continue
        group = children_of(forest, stack[np.uint64(top)].box) * GROUP
        scores = without_empty(forest, group, gaps(forest, group, point, steps))
        if children_of(forest, group) != LEAF:
            top = push_children(stack, top, group, scores, best, root)
        elif bits(scores < best):
            best = least(scores)
            guess = group + lowest_bit(bits(scores == best))
    return best, guess


@step
def packet_gaps(z: Lanes, y: Lanes, x: Lanes, box: Box, steps: Steps) -> Lanes:
    """The least distance from each pixel of a packet to a box."""
    z, y, x = (
        maximum(box.low_z - z, z - box.high_z),
        maximum(box.low_y - y, y - box.high_y),
        maximum(box.low_x - x, x - box.high_x),
    )
    return squared(maximum(z, 0), maximum(y, 0), maximum(x, 0), steps)


@step
def nearest_runs(search: Search, root: int, z: Lanes, y: Lanes, x: Lanes, steps: Steps) -> Lanes:
    """Give the squared distances from a packet of pixels to a region. Neighbours open the same boxes."""
    forest, stack = search.forest, search.stack
    around = Box(least(z) + 0, least(y) + 0, least(x) + 0, greatest(z) + 0, greatest(y) + 0, greatest(x) + 0)
    best, worst, top = splat(np.inf, type(steps.x), PACKET), np.inf, push(stack, 0, 0.0, root, root)
    while top and worst > 0:
        top -= 1
        at = stack[np.uint64(top)].box
        if stack[np.uint64(top)].score >= worst or not bits(packet_gaps(z, y, x, box_at(forest, at), steps) < best):
            continue
        if not holds_only_runs(forest, at):
            group = children_of(forest, at) * GROUP
            scores = without_empty(forest, group, gaps(forest, group, around, steps))
            top = push_children(stack, top, group, scores, worst, root)
            continue
        first, last = runs_within(forest, at)
        for leaf in range(first, last):
            run = box_at(forest, leaf)
            along = maximum(maximum(run.low_x - x, x - run.high_x), 0)
            best = minimum(best, squared(z - run.low_z, y - run.low_y, along, steps))
        worst = greatest(best)
    return best


@step
def first_run(forest: Array, box: int) -> int:
    while children_of(forest, box) != LEAF:
        box = children_of(forest, box) * GROUP
    return box


@step
def directed_hausdorff(search: Search, source: int, target: int, steps: Steps) -> float:
    """Give the greatest squared distance from a pixel of `source` to the nearest of `target`.

    Any run of the target bounds that distance for a whole box of the source. Each box takes as its witness the run
    nearest to its centre, and is opened only if the bound beats the best so far.
    """
    forest, stack = search.forest, search.stack
    best = 0.0
    top = push(stack, 0, -np.inf, source, first_run(forest, target))
    while top:
        top -= 1
        if -stack[np.uint64(top)].score <= best:
            continue
        at, witness = stack[np.uint64(top)].box, stack[np.uint64(top)].other
        box = box_at(forest, at)
        if children_of(forest, at) == LEAF:
            z, y, x = box.low_z, box.low_y, box.low_x
            while x <= box.high_x:
                distance, witness = nearest_run(search, target, Box(z, y, x, z, y, x), steps, witness, best)
                best = max(best, distance)
                x = first_beyond(box_at(forest, witness), z, y, x, best, steps)
        else:
            z, y, x = (box.low_z + box.high_z) >> 1, (box.low_y + box.high_y) >> 1, (box.low_x + box.high_x) >> 1
            witness = nearest_run(search, target, Box(z, y, x, z, y, x), steps, witness, 0.0)[1]
            group = children_of(forest, at) * GROUP
            scores = without_empty(forest, group, 0 - reaches(forest, group, box_at(forest, witness), steps))
            top = push_children(stack, top, group, scores, -best, witness)
    return best


@step
def first_beyond(run: Box, z: int, y: int, x: int, best: float, steps: Steps) -> int:
    """Pixel `x` lies within the squared distance `best` of a run. Skip on along its row to the first that may not."""
    sideways = max(best - reach(Box(z, y, run.high_x, z, y, run.high_x), run, steps), 0.0)
    return max(x, run.high_x + int(min(np.sqrt(sideways) / steps.x, 2.0**31))) + 1
