"""`build_graphs`."""

from collections.abc import Iterable

from torch_geometric.data import Batch

from ..compiling import breaks_graph
from ..engine.contract import Relation
from ..inputs.arrays import ArrayLike
from ..inputs.spacing import SpacingLike
from ..regions import find_regions
from .connect import connect, read_edge_spec


@breaks_graph
def build_graphs(
    batch: ArrayLike,
    *,
    logits: bool = False,
    num_classes: int | None = None,
    instances: bool = False,
    multilabel: bool = False,
    edges: str = "complete",
    k: int | None = None,
    distance: float | None = None,
    relation: Relation = "minmax",
    scale: float | None = None,
    radius: float | None = None,
    features: ArrayLike = None,
    min_size: int | None = None,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    skip_classes: Iterable[int] = (),
    median: int | None = None,
    target: ArrayLike = None,
    ignore_index: int | None = None,
    channel_axis: int | None = None,
) -> Batch:
    """Build the graph of regions of each sample. This is `find_regions`, which explains its arguments, then `graph`.

    Args:
        batch: (B, C, H, W) or (B, C, D, H, W) probabilities, logits, labels or ids, or a list of samples.
        edges: Which nodes are joined. "complete": all. "touching": those that share a face; adds `border`. "within":
            those whose nearest pixels are at most `distance` apart. "knn": each target gets an edge from the `k` nodes
            with the nearest centroids. "delaunay": neighbours in the triangulation of the centroids.
        k: For "knn". None is 8.
        distance: For "within", in the spacing's unit.
        relation: What `edge_attr` holds. "minmax": the distances of the nearest and the farthest pair of pixels.
            "offset": `pos[source] - pos[target]`. "hausdorff": the least and the greatest, over the source's pixels,
            of the distance to the target's nearest pixel.
        scale: The length that divides relations. None is the sample's diagonal; 1 keeps the spacing's unit.
        radius: Keep only the edges whose `edge_attr` has a norm below this. None keeps all.
        features: (B, F, *spatial), on the batch's grid or a coarser one. Their means are appended to `x`.

    Returns:
        A PyG batch on the same device, with `x` (differentiable), `pred`, `area`, `pos`, `edge_index` and `edge_attr`,
        and `id` for instances.

    >>> import torch
    >>> labels = torch.tensor([[[[1, 1, 0, 0, 2]]]])
    >>> graphs = build_graphs(labels, num_classes=3, skip_classes=[0], scale=1)
    >>> graphs.pred, graphs.edge_index.tolist(), graphs.edge_attr.tolist()
    (tensor([1, 2]), [[0, 1], [1, 0]], [[3.0, 4.0], [3.0, 4.0]])
    """
    spec = read_edge_spec(edges, k, distance, relation, scale, radius)
    regions = find_regions(
        batch,
        logits=logits,
        num_classes=num_classes,
        instances=instances,
        multilabel=multilabel,
        min_size=min_size,
        connectivity=connectivity,
        spacing=spacing,
        skip_classes=skip_classes,
        median=median,
        target=target,
        ignore_index=ignore_index,
        channel_axis=channel_axis,
    )
    return connect(regions, spec, features)
