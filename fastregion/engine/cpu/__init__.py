"""The CPU engine, in Numba. This module meets `contract.Engine`."""

from .compare import compare
from .distance_transform import distance_transform
from .label import label
from .paint import paint
from .relate import relate
from .softmax_backward import softmax_backward
from .touch import touch

__all__ = ["compare", "distance_transform", "label", "paint", "relate", "softmax_backward", "touch"]
