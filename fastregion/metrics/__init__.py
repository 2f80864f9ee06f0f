"""Overlap and distance."""

from .scores import Scores, evaluate
from .transform import distance_transform

__all__ = ["Scores", "distance_transform", "evaluate"]
