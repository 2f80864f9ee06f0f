"""From regions to a PyG batch: choosing the edges, and measuring their relations."""

import math
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from ..engine import engine_for
from ..engine.contract import MAX_EDGES, EdgeRules, Edges, Relation, TooManyEdgesError
from ..inputs.arrays import ArrayLike
from ..inputs.options import number, whole
from ..inputs.spacing import diagonals
from ..regions import Regions
from ..regions.contacts import touching
from ..regions.parts import Part, stack_pointers
from .collate import collate
from .neighbours import delaunay, nearest_neighbours, within

KINDS, RELATIONS = ("complete", "touching", "within", "knn", "delaunay"), get_args(Relation)
NEIGHBOURS = 8
LONGEST_RELATION = math.sqrt(2)  # as a share of the diagonal: the norm of two such shares


class EdgeSpec(NamedTuple):
    kind: str
    k: int
    distance: float
    relation: Relation
    scale: float | None
    radius: float


def read_edge_spec(
    edges: str, k: int | None, distance: float | None, relation: Relation, scale: float | None, radius: float | None
) -> EdgeSpec:
    if not isinstance(edges, str) or edges not in KINDS:
        raise ValueError(f"edges is {edges!r}, but must be one of {KINDS}.")
    if k is not None and edges != "knn":
        raise ValueError(f'k goes with edges="knn", but edges is {edges!r}.')
    if distance is not None and edges != "within":
        raise ValueError(f'distance goes with edges="within", but edges is {edges!r}.')
    if edges == "within" and (distance is None or not 0 <= number(distance, "distance") < math.inf):
        raise ValueError(f'distance is {distance}, but edges="within" needs a finite one of at least 0.')
    if relation not in RELATIONS:
        raise ValueError(f"relation is {relation!r}, but must be one of {RELATIONS}.")
    if scale is not None and not 0 < number(scale, "scale") < math.inf:
        raise ValueError(f"scale is {scale}, but must be positive and finite, or None for the diagonal.")
    reach = math.inf if radius is None else number(radius, "radius")
    if not reach >= 0:
        raise ValueError(f"radius is {radius}, but must be at least 0, or None to keep every edge.")
    if scale is None and LONGEST_RELATION < reach < math.inf:
        raise ValueError(
            f"radius is {radius}, but it is a share of the sample's diagonal, so this would keep every edge. For a "
            f'length in pixels or the spacing\'s unit, pass edges="within", distance={radius}, or else scale=1.'
        )
    count = NEIGHBOURS if k is None else whole(k, "k", 1)
    return EdgeSpec(edges, count, float(distance or 0), relation, scale, reach)


def connect(regions: Regions, spec: EdgeSpec, features: ArrayLike) -> Batch:
    x = regions.x if features is None else torch.cat([regions.x, regions.pool(features)], 1)
    edges, borders = _find_edges(regions, spec)
    node_fields = {"x": x, "pred": regions.pred, "area": regions.area, "pos": regions.pos}
    if regions.id is not None:
        node_fields["id"] = regions.id
    if regions.y is not None:
        node_fields["y"] = regions.y
    edge_fields = {
        "edge_index": regions.join_pairs([part.edge_index for part in edges]),
        "edge_attr": regions.join([part.edge_attr for part in edges]),
    }
    if borders:
        edge_fields["border"] = regions.join(borders)
    return collate(regions, node_fields, edge_fields, stack_pointers([part.ptr for part in edges]))


def _find_edges(regions: Regions, spec: EdgeSpec) -> tuple[list[Edges], list[Tensor]]:
    """Give each part's edges, and for touching nodes each part's borders."""
    edges, borders, ndim = [], [], regions.ndim
    try:
        is_complete = spec.kind == "complete" and spec.radius == math.inf
        if regions.is_list and is_complete and (sizes := regions.host_ptr.diff()) @ (sizes - 1) > MAX_EDGES:
            raise TooManyEdgesError
        for part in regions.parts:
            runs, nodes, spacing = part
            scale = (
                diagonals(runs.shape[-ndim:], spacing)
                if spec.scale is None
                else np.full(len(spacing), float(spec.scale))
            )
            columns = ndim if spec.relation == "offset" else 2
            rules = EdgeRules(spec.relation, columns, scale, spec.radius, may_overlap=regions.channels > 1)
            if spec.kind == "complete":
                edges.append(engine_for(part.device).relate(runs, nodes, rules, spacing))
            else:
                sparse, *border = _relate(part, rules, *_pairs(part, spec, ndim))
                edges.append(sparse)
                borders += border
    except TooManyEdgesError:
        fix = {"knn": "a smaller k", "within": "a smaller distance"}.get(
            spec.kind, f'a {"" if spec.radius == math.inf else "smaller "}radius, or sparse edges such as edges="knn"'
        )
        raise ValueError(
            f"the batch has {len(regions):,} regions, which would need over {MAX_EDGES:,} edges. "
            f"Pass {fix}, or a larger min_size."
        ) from None
    return edges, borders


def _pairs(part: Part, spec: EdgeSpec, ndim: int) -> tuple[Tensor, ...]:
    """Give the sorted pairs, and any columns that go with them."""
    if spec.kind == "touching":
        pairs, border = touching(part, ndim, False)
        return pairs, border.to(part.nodes.mean.dtype)
    if spec.kind == "knn":
        return (nearest_neighbours(part, spec.k, ndim),)
    return (within(part, spec.distance, ndim) if spec.kind == "within" else delaunay(part, ndim),)


def _relate(part: Part, rules: EdgeRules, pairs: Tensor, *columns: Tensor) -> tuple[Edges, *tuple[Tensor, ...]]:
    (runs, nodes, spacing), dtype = part, part.nodes.mean.dtype
    exact_dtype = dtype if rules.radius == math.inf else torch.float64
    exact = engine_for(part.device).relate_pairs(runs, nodes, rules, spacing, pairs, exact_dtype)
    relations = exact.to(dtype)
    if rules.radius != math.inf:
        kept = (torch.maximum(exact.norm(dim=1), relations.norm(dim=1)) < rules.radius).nonzero()[:, 0]
        pairs, relations, columns = pairs[:, kept], relations[kept], tuple(column[kept] for column in columns)
    ptr = torch.searchsorted(pairs[0].contiguous(), nodes.ptr.to(part.device, non_blocking=True)).cpu()
    return Edges(ptr, pairs, relations), *columns
