"""The CUDA engine: it allocates with torch and launches the kernels in `csrc/`. This module meets `contract.Engine`."""

from .compare import compare
from .label import label
from .pixels import distance_transform, paint, softmax_backward
from .relate import relate, touch

__all__ = ["compare", "distance_transform", "label", "paint", "relate", "softmax_backward", "touch"]
