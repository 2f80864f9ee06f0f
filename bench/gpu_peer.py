"""The best graph builder that we can assemble from CuPy and cuCIM. On NumPy arrays it runs too, to be checked."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

MAX_DISTANCES = 2**27  # in one matrix


@cache
def libraries(on_gpu):
    """Give the array library, and a multi-class labeller that numbers regions from 1."""
    xp, ndimage = map(import_module, ["cupy", "cupyx.scipy.ndimage"] if on_gpu else ["numpy", "scipy.ndimage"])
    if on_gpu and find_spec("cucim"):
        label = import_module("cucim.skimage.measure").label
        return xp, lambda labels, classes: label(labels + 1)

    def label_each_class(labels, classes):
        regions, count = xp.zeros(labels.shape, xp.int32), 0
        for label in range(classes):
            pieces, found = ndimage.label(labels == label, np.ones((3,) * labels.ndim))
            regions += (pieces + count) * (pieces > 0)
            count += found
        return regions

    return xp, label_each_class


def min_max_distances(xp, nodes, count):
    """Measure each node's border against all later borders by one matrix product, exact in float32 at these sizes."""
    border = xp.zeros(nodes.shape, bool)
    for axis in range(nodes.ndim):
        values, marks = xp.moveaxis(nodes, axis, 0), xp.moveaxis(border, axis, 0)
        step = values[1:] != values[:-1]
        marks[1:] |= step
        marks[:-1] |= step
        marks[0] = marks[-1] = True
    border &= nodes >= 0
    order = nodes[border].argsort()
    owners, points = nodes[border][order], xp.argwhere(border)[order].astype(xp.float32)
    squares, ones = (points**2).sum(1, keepdims=True), xp.ones((len(points), 1), xp.float32)
    left, right = xp.hstack([-2 * points, squares, ones]), xp.hstack([points, ones, squares])
    ptr = xp.searchsorted(owners, xp.arange(count + 1)).tolist()
    nearest, farthest = xp.full((count, count), np.inf, xp.float32), xp.zeros((count, count), xp.float32)
    for node in range(count - 1):
        later = ptr[node + 1]
        rows = max(MAX_DISTANCES // (len(points) - later), 1)
        for first in range(ptr[node], later, rows):
            distances = left[first : min(first + rows, later)] @ right[later:].T
            xp.minimum.at(nearest[node], owners[later:], distances.min(0))
            xp.maximum.at(farthest[node], owners[later:], distances.max(0))
    return xp.sqrt(xp.stack([xp.minimum(nearest, nearest.T), farthest + farthest.T], -1))


def build_graph(probs, relation, min_size=41):
    """Give x, area and edge_attr of one sample's complete graph. Nodes come in the labeller's order."""
    xp, label = libraries(not isinstance(probs, np.ndarray))
    regions = label(probs.argmax(0), len(probs))
    sizes = xp.bincount(regions.ravel())
    is_kept = sizes >= min_size
    nodes, area = xp.where(is_kept, is_kept.cumsum() - 1, -1).astype(xp.int32)[regions], sizes[is_kept]

    def means(columns):
        return xp.stack([xp.bincount(regions.ravel(), column.ravel())[is_kept] / area for column in columns], 1)

    x, pos = means(probs), means(xp.indices(regions.shape, xp.float32))
    source, target = xp.nonzero(~xp.eye(len(area), dtype=bool))
    relations = (
        pos[source] - pos[target] if relation == "offset" else min_max_distances(xp, nodes, len(area))[source, target]
    )
    return x, area, relations / np.linalg.norm(regions.shape)
