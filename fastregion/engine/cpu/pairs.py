"""The pairs of nodes that may lie within a radius, found on a grid without forming all pairs.

Sources are points, sorted into cells. A target is a box, and visits only the cells that it reaches. Targets come in
rising order, so each source's list of them is born sorted.
"""

from typing import NamedTuple

import numpy as np

from ..contract import MAX_EDGES, TooManyEdgesError
from .jit import Array, kernel, step
from .vectors import bits, lane_numbers, load, maximum, splat

LANES = 8
CELLS_PER_NODE = 2  # cells grow until there are no more than this, so that a tiny radius costs no memory


@step
def cell_of(coordinate: float, side: float, cells: int) -> int:
    return int(min(max(coordinate / side, 0.0), cells - 1.0))


class Grid(NamedTuple):
    """Room for one sample's points, sorted by cell."""

    starts: Array  # each cell's first point
    nodes: Array
    points: Array  # (3, nodes)
    hits: Array  # the sources of one target


@step
def add_hits(grid: Grid, first: int, last: int, low: Array, high: Array, reach: float, count: int) -> int:
    """List those of the points `first` to `last` that are within reach of a box, and give the new count."""
    for at in range(first, last, LANES):
        gaps = splat(0, np.float64, LANES)
        for axis in range(3):
            own = load(grid.points, axis * grid.points.shape[1] + at, LANES)
            gap = maximum(maximum(low[axis] - own, own - high[axis]), 0)
            gaps = gaps + gap * gap
        is_hit = bits((gaps <= reach * reach) & (lane_numbers(LANES) < last - at))
        for index in range(LANES):  # a miss is overwritten by the next, which is quicker than a branch
            grid.hits[np.uint64(count)] = grid.nodes[np.uint64(at + index)]
            count += is_hit >> index & 1
    return count


@kernel
def visit_pairs(
    ptr: Array, points: Array, boxes: Array, reaches: Array, grid: Grid, cursor: Array, targets: Array
) -> bool:
    """Advance each source's `cursor` once for each of its targets, which go into `targets` unless that is empty.

    Tell whether the pairs stayed within the limit.
    """
    total, starts = 0, grid.starts
    for sample in range(len(reaches)):
        first, last, reach = ptr[sample], ptr[sample + 1], reaches[sample]
        depth = height = width = 0.0
        for node in range(first, last):
            depth, height, width = (
                max(depth, points[node, 0]),
                max(height, points[node, 1]),
                max(width, points[node, 2]),
            )
        side = max(reach, (depth + height + width) * 1e-6, 1e-300)
        while (depth // side + 1) * (height // side + 1) * (width // side + 1) > CELLS_PER_NODE * (last - first) + 1:
            side *= 1.5
        planes, lines, columns = int(depth // side) + 1, int(height // side) + 1, int(width // side) + 1
        for cell in range(planes * lines * columns + 1):
            starts[cell] = 0
        for node in range(first, last):
            cell = cell_of(points[node, 0], side, planes) * lines + cell_of(points[node, 1], side, lines)
            grid.hits[node] = cell = cell * columns + cell_of(points[node, 2], side, columns)
            starts[cell] += 1
        for cell in range(planes * lines * columns):
            starts[cell + 1] += starts[cell]
        for node in range(first, last):
            starts[grid.hits[node]] = at = starts[grid.hits[node]] - 1
            grid.nodes[at] = node
            for axis in range(3):
                grid.points[axis, at] = points[node, axis]

        for target in range(first, last):
            low, high, count = boxes[target, 0], boxes[target, 1], 0
            left, right = cell_of(low[2] - reach, side, columns), cell_of(high[2] + reach, side, columns) + 1
            for z in range(cell_of(low[0] - reach, side, planes), cell_of(high[0] + reach, side, planes) + 1):
                for y in range(cell_of(low[1] - reach, side, lines), cell_of(high[1] + reach, side, lines) + 1):
                    line = (z * lines + y) * columns
                    count = add_hits(grid, starts[line + left], starts[line + right], low, high, reach, count)
            for at in range(count):
                source = np.uint64(grid.hits[at])
                if source != target:
                    if len(targets):
                        targets[cursor[source]] = target
                    cursor[source] += 1
                    total += 1
            if total > MAX_EDGES:
                return False
    return True


@kernel
def fill_sources(first_pair: Array, sources: Array) -> None:
    for source in range(len(first_pair) - 1):
        for pair in range(np.uint64(first_pair[source]), np.uint64(first_pair[source + 1])):
            sources[pair] = source


def pairs_within(ptr: Array, points: Array, boxes: Array, reaches: Array) -> tuple[Array, Array]:
    """Give each source's first pair, and the (2, P) pairs whose source point is within reach of the target's box."""
    count = len(points)
    nodes, hits = np.zeros((2, count + LANES), np.int64)
    grid = Grid(np.empty(CELLS_PER_NODE * count + 2, np.int64), nodes, np.zeros((3, count + LANES)), hits)
    job = ptr, points, boxes, reaches, grid
    degrees = np.zeros(count, np.int64)
    if not visit_pairs(*job, degrees, np.empty(0, np.int64)):
        raise TooManyEdgesError
    first_pair = np.concatenate([[0], degrees.cumsum()])
    pairs = np.empty((2, first_pair[-1]), np.int64)
    fill_sources(first_pair, pairs[0])
    visit_pairs(*job, first_pair[:-1].copy(), pairs[1])
    return first_pair, pairs


@kernel
def fill_all_pairs(ptr: Array, first_pair: Array, pairs: Array) -> None:
    count = 0
    for sample in range(len(ptr) - 1):
        for source in range(ptr[sample], ptr[sample + 1]):
            for target in range(ptr[sample], ptr[sample + 1]):
                if target != source:
                    pairs[0, count], pairs[1, count] = source, target
                    count += 1
            first_pair[source + 1] = count


def all_pairs(ptr: Array) -> tuple[Array, Array]:
    """Give each source's first pair, and the (2, P) pairs of each sample's complete graph."""
    sizes = ptr[1:] - ptr[:-1]
    count = int(sizes @ (sizes - 1))
    if count > MAX_EDGES:
        raise TooManyEdgesError
    first_pair, pairs = np.zeros(ptr[-1] + 1, np.int64), np.empty((2, count), np.int64)
    fill_all_pairs(ptr, first_pair, pairs)
    return first_pair, pairs
