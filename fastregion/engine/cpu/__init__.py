"""The CPU engine, in Numba. This module meets `contract.Engine`."""

from .compare import compare
from .components import components
from .distance_transform import distance_transform
from .label import label
from .moments import moments
from .neighbours import near_boxes, nearest_centroids
from .paint import paint
from .reduce import reduce, reduce_backward
from .relate import relate, relate_pairs
from .softmax_backward import softmax_backward
from .touch import overlap, touch

__all__ = [
    "compare",
    "components",
    "distance_transform",
    "label",
    "moments",
    "near_boxes",
    "nearest_centroids",
    "overlap",
    "paint",
    "reduce",
    "reduce_backward",
    "relate",
    "relate_pairs",
    "softmax_backward",
    "touch",
]
