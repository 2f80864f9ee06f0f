"""The sparse kinds of edge that depend on distance. Each gives sorted (2, E) pairs of the nodes of one part."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import Delaunay
from torch import Tensor

from ..engine import engine_for
from ..engine.contract import MAX_EDGES, NO_NODE, EdgeRules, NodeTree, TooManyEdgesError
from ..regions.parts import Part, argsort, both_ways, sort_pairs

CODE_BITS = 30  # of a place along the Z-order curve
# A distance that is exactly at the limit stays within it, even if the spacing was once rounded to float32.
TOLERANCE = 1 + 1e-7
FLATNESS = 1e-9  # points that are this thin along some direction, relative to their length, lie in a line or a plane


@cache
def _spread_bits(ndim: int) -> Tensor:
    """Give each coordinate with its bits `ndim` places apart."""
    bits = np.arange(CODE_BITS // ndim)
    return torch.from_numpy((np.arange(1 << len(bits))[:, None] >> bits & 1) @ (1 << bits * ndim))


def _tree(part: Part, low: Tensor, high: Tensor, ndim: int) -> NodeTree:
    """Order the boxes along a Z-order curve through the centroids, so that near ones follow one another."""
    nodes, spread = part.nodes, _spread_bits(ndim).to(part.device, non_blocking=True)
    extents = torch.from_numpy((part.spacing * part.runs.shape[1:]).max(1)).to(part.device, non_blocking=True)
    cells = (nodes.centroid[:, 3 - ndim :] * (len(spread) / extents)[nodes.sample, None]).long()
    code = nodes.sample << CODE_BITS
    for axis in range(ndim):
        code |= spread.take(cells[:, axis]) << axis
    order = argsort(code)
    return NodeTree(nodes.ptr, order, nodes.sample, torch.cat([low, high], 1).int().index_select(0, order))


def nearest_neighbours(part: Part, k: int, ndim: int) -> Tensor:
    nodes, sizes = part.nodes, np.diff(part.nodes.ptr.numpy())
    k = min(k, int(sizes.max(initial=1)) - 1)
    if part.size * k > MAX_EDGES:
        raise TooManyEdgesError
    if k < 1:
        return nodes.sample.new_empty(2, 0)
    pixel = nodes.centroid / torch.from_numpy(part.spacing).to(part.device, non_blocking=True)[nodes.sample]
    tree = _tree(part, pixel.floor(), pixel.ceil(), ndim)
    sources = engine_for(part.device).nearest_centroids(tree, part.spacing, nodes.centroid, k)
    targets = torch.arange(part.size, device=part.device)[:, None].expand(-1, k)
    pairs = torch.stack([sources, targets]).view(2, -1)
    return sort_pairs(pairs if sizes.min() > k else pairs[:, pairs[0] != NO_NODE])[0]


def within(part: Part, distance: float, ndim: int) -> Tensor:
    (runs, nodes, spacing), engine, reach = part, engine_for(part.device), distance * TOLERANCE
    pairs = sort_pairs(engine.near_boxes(_tree(part, nodes.box[:, 0], nodes.box[:, 1] - 1, ndim), spacing, reach))[0]
    rules = EdgeRules("minmax", 1, np.ones(part.samples), np.inf, may_overlap=part.layers > 1)
    gaps = engine.relate_pairs(runs, nodes, rules, spacing, pairs, torch.float64)[:, 0]
    return both_ways(pairs[:, gaps <= reach])[0]


def delaunay(part: Part, ndim: int) -> Tensor:
    """Qhull works on the host, so the centroids go there."""
    points, ptr = part.nodes.centroid[:, 3 - ndim :].numpy(force=True), part.nodes.ptr.tolist()
    pairs = [_triangulate(points[first:last]) + first for first, last in pairwise(ptr) if last - first > 1]
    return both_ways(torch.from_numpy(np.concatenate([np.empty((2, 0), np.int64), *pairs], 1)).to(part.device))[0]


def _triangulate(points: NDArray[np.float64]) -> NDArray[Any]:
    """Give each edge once. Points in a line form a chain, and a point that coincides with another is joined to it."""
    offsets = points - points[0]
    _, lengths, directions = np.linalg.svd(offsets, full_matrices=False)
    rank = np.count_nonzero(lengths > FLATNESS * lengths[0])
    if rank < 2:
        order = (offsets @ directions[0]).argsort(stable=True)
        return np.stack([order[:-1], order[1:]])
    mesh = Delaunay(points if rank == points.shape[1] else offsets @ directions[:rank].T)
    ptr, targets = mesh.vertex_neighbor_vertices
    pairs = np.stack([np.arange(len(points)).repeat(np.diff(ptr)), targets])
    twins = mesh.coplanar[mesh.coplanar[:, 0] < len(points)]  # Qhull adds a point at infinity
    return np.concatenate([pairs[:, pairs[0] < pairs[1]], twins[:, [0, 2]].T], 1)
