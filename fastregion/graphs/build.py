"""`build_graphs`."""

import math
from collections.abc import Iterable
from typing import get_args

import numpy as np
import torch
from torch_geometric.data import Batch

from ..engine import engine_for
from ..engine.contract import MAX_EDGES, EdgeRules, Relation, TooManyEdgesError
from ..inputs.arrays import ArrayLike
from ..inputs.options import number
from ..inputs.spacing import SpacingLike, diagonals
from .collate import collate
from .find import find_regions
from .regions import Regions, stack_pointers

RELATIONS = get_args(Relation)


@torch.compiler.disable
def build_graphs(
    batch: ArrayLike,
    *,
    logits: bool = False,
    num_classes: int | None = None,
    relation: Relation = "minmax",
    scale: float | None = None,
    radius: float | None = None,
    min_size: int = 41,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    skip_classes: Iterable[int] = (),
    median: int | None = None,
    target: ArrayLike = None,
    ignore_index: int | None = None,
) -> Batch:
    """Build the graph of regions of each sample. A region is a connected set of pixels with one most probable class.

    Args:
        batch: (B, C, H, W) or (B, C, D, H, W) probabilities, or a list of (C, *spatial) samples of any sizes: tensors,
            or NumPy or DLPack arrays. One channel is the probability of class 1.
        logits: Apply softmax, or for one channel a sigmoid, on the fly.
        num_classes: The batch is a (B, 1, *spatial) label map with this many classes.
        relation: What `edge_attr` holds. "minmax": the distances of the nearest and the farthest pair of pixels.
            "offset": `pos[source] - pos[target]`. "hausdorff": the least and the greatest, over the source's pixels,
            of the distance to the target's nearest pixel.
        scale: The length that divides relations. None is the sample's diagonal; 1 keeps the spacing's unit.
        radius: Keep only the edges whose `edge_attr` has a norm below this. None keeps all.
        min_size: A region of fewer pixels gets no node.
        connectivity: 1 (faces) to ndim (corners too, the default).
        spacing: The pixel size along each axis, for the batch or for each sample. None is a MetaTensor's own, or 1.
        skip_classes: Classes that get no nodes.
        median: The width of a median filter on the label map, applied before regions are found.
        target: True label maps. Adds `y`, each region's most common true class, or -100 if it is all void.
        ignore_index: A void label in `target`.

    Returns:
        A PyG batch on the same device, with `x` (mean probabilities, differentiable), `pred`, `area`, `pos`,
        `edge_index` and `edge_attr`.

    >>> labels = torch.tensor([[[[1, 1, 0, 0, 2]]]])
    >>> graphs = build_graphs(labels, num_classes=3, min_size=1, skip_classes=[0], scale=1)
    >>> graphs.pred, graphs.edge_index.tolist(), graphs.edge_attr.tolist()
    (tensor([1, 2]), [[0, 1], [1, 0]], [[3.0, 4.0], [3.0, 4.0]])
    """
    if relation not in RELATIONS:
        raise ValueError(f"relation is {relation!r}, but must be one of {RELATIONS}.")
    if scale is not None and not 0 < number(scale, "scale") < math.inf:
        raise ValueError(f"scale is {scale}, but must be positive and finite, or None for the diagonal.")
    if radius is not None and not number(radius, "radius") >= 0:
        raise ValueError(f"radius is {radius}, but must be at least 0, or None to keep every edge.")
    regions = find_regions(
        batch,
        logits=logits,
        num_classes=num_classes,
        min_size=min_size,
        connectivity=connectivity,
        spacing=spacing,
        skip_classes=skip_classes,
        median=median,
        target=target,
        ignore_index=ignore_index,
    )
    return connect(regions, relation, scale, radius)


def connect(regions: Regions, relation: Relation, scale: float | None, radius: float | None) -> Batch:
    """The second half of `build_graphs`."""
    columns, reach = regions.ndim if relation == "offset" else 2, math.inf if radius is None else float(radius)
    edges = []
    try:
        if regions.is_list and reach == math.inf and (sizes := regions.host_ptr.diff()) @ (sizes - 1) > MAX_EDGES:
            raise TooManyEdgesError
        for runs, nodes, spacing in regions.parts:
            lengths = (
                diagonals(runs.shape[-regions.ndim :], spacing)
                if scale is None
                else np.full(len(spacing), float(scale))
            )
            rules = EdgeRules(relation, columns, lengths, reach)
            edges.append(engine_for(runs.table.device).relate(runs, nodes, rules, spacing))
    except TooManyEdgesError:
        raise ValueError(
            f"the batch has {len(regions):,} regions, which would need over {MAX_EDGES:,} edges. "
            f"Pass a {'' if radius is None else 'smaller '}radius, or a larger min_size."
        ) from None
    node_fields = {"x": regions.x, "pred": regions.pred, "area": regions.area, "pos": regions.pos}
    if regions.y is not None:
        node_fields["y"] = regions.y
    edge_fields = {
        "edge_index": regions.join_pairs([part.edge_index for part in edges]),
        "edge_attr": regions.join([part.edge_attr for part in edges]),
    }
    return collate(regions, node_fields, edge_fields, stack_pointers([part.ptr for part in edges]))
