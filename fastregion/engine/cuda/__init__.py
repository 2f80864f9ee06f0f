"""The CUDA engine: it allocates with torch and launches the kernels in `csrc/`. This module meets `contract.Engine`."""

from .compare import compare
from .label import components, label
from .neighbours import near_boxes, nearest_centroids
from .pixels import distance_transform, paint, softmax_backward
from .reduce import moments, reduce, reduce_backward
from .relate import relate, relate_pairs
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
