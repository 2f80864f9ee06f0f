"""`node_loss`."""

from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from ..regions import Regions


def node_loss(scores: Tensor, graphs: Data | Regions) -> Tensor:
    """Give the mean cross-entropy of (N, C) logits or log-probabilities against `graphs.y`.

    Nodes with no target are left out. If none is left the loss is zero, and still has a gradient, so that a training
    step goes on as usual. For overlapping classes it is the mean binary cross-entropy of logits.
    """
    if graphs.y is None:
        raise ValueError("graphs has no y. Pass target= to build_graphs.")
    if scores.ndim != 2 or len(scores) != len(graphs.y):
        raise ValueError(
            f"scores has shape {tuple(scores.shape)}, but must be ({len(graphs.y)}, classes), a row a node."
        )
    scores = scores.float() if scores.element_size() < 4 else scores  # a sum of many halves would overflow
    is_labelled = graphs.y >= 0
    if graphs.y.ndim == 1:
        total = functional.cross_entropy(scores, graphs.y, reduction="sum")
    else:
        truth, weights = (graphs.y == 1).to(scores.dtype), is_labelled.to(scores.dtype)
        total = functional.binary_cross_entropy_with_logits(scores, truth, weights, reduction="sum")
    return total / is_labelled.sum().clamp(min=1)
