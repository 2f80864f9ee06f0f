"""The regions of a batch: finding them, and what can be asked of them."""

from .components import label
from .find import find_regions
from .regions import Regions

__all__ = ["Regions", "find_regions", "label"]
