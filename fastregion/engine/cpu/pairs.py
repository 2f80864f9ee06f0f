"""The pairs of nodes that may lie within a radius, found on a grid without forming all pairs.

Sources are points, sorted into cells. A target is a box, and visits only the cells that it reaches. Targets come in
rising order, so each source's list of them is born sorted.
"""

import numpy as np

from ..contract import MAX_EDGES, TooManyEdgesError
from .jit import Array, kernel, step

CELLS_PER_NODE = 2  # cells grow until there are no more than this, so that a tiny radius costs no memory


@step
def cell_of(coordinate: float, side: float, cells: int) -> int:
    return int(min(max(coordinate / side, 0.0), cells - 1.0))


@kernel
def visit_pairs(
    ptr: Array, points: Array, boxes: Array, reaches: Array, heads: Array, links: Array, cursor: Array, targets: Array
) -> bool:
    """Advance each source's `cursor` once for each of its targets, which go into `targets` unless that is empty.

    `heads` and `links` chain the points of each cell. Tell whether the pairs stayed within the limit.
    """
    total = 0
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
        for cell in range(planes * lines * columns):
            heads[cell] = -1
        for node in range(first, last):
            cell = cell_of(points[node, 0], side, planes) * lines + cell_of(points[node, 1], side, lines)
            cell = cell * columns + cell_of(points[node, 2], side, columns)
            links[node], heads[cell] = heads[cell], node

        for target in range(first, last):
            low, high = boxes[target, 0], boxes[target, 1]
            for z in range(cell_of(low[0] - reach, side, planes), cell_of(high[0] + reach, side, planes) + 1):
                for y in range(cell_of(low[1] - reach, side, lines), cell_of(high[1] + reach, side, lines) + 1):
                    for x in range(cell_of(low[2] - reach, side, columns), cell_of(high[2] + reach, side, columns) + 1):
                        source = heads[(z * lines + y) * columns + x]
                        while source >= 0:
                            gap = 0.0
                            for axis in range(3):
                                gap += (
                                    max(low[axis] - points[source, axis], points[source, axis] - high[axis], 0.0) ** 2
                                )
                            if gap <= reach * reach and source != target:
                                if len(targets):
                                    targets[cursor[source]] = target
                                cursor[source] += 1
                                total += 1
                            source = links[source]
            if total > MAX_EDGES:
                return False
    return True


def pairs_within(ptr: Array, points: Array, boxes: Array, reaches: Array) -> tuple[Array, Array]:
    """Give each source's first pair, and the (2, P) pairs whose source point is within reach of the target's box."""
    count = len(points)
    grid = ptr, points, boxes, reaches, np.empty(CELLS_PER_NODE * count + 1, np.int64), np.empty(count, np.int64)
    degrees = np.zeros(count, np.int64)
    if not visit_pairs(*grid, degrees, np.empty(0, np.int64)):
        raise TooManyEdgesError
    first_pair = np.concatenate([[0], degrees.cumsum()])
    pairs = np.empty((2, first_pair[-1]), np.int64)
    pairs[0] = np.arange(count).repeat(degrees)
    visit_pairs(*grid, first_pair[:-1].copy(), pairs[1])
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
