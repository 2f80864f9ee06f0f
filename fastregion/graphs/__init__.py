"""Regions, and the graphs on them."""

from .build import build_graphs
from .find import find_regions
from .loss import node_loss
from .regions import Regions

__all__ = ["Regions", "build_graphs", "find_regions", "node_loss"]
