"""Graphs on regions."""

from .build import build_graphs
from .loss import node_loss

__all__ = ["build_graphs", "node_loss"]
