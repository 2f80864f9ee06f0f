"""Overlap and distance."""

from .overlap import confusion_matrix, mean_iou
from .scores import Scores, evaluate
from .transform import distance_transform

__all__ = ["Scores", "confusion_matrix", "distance_transform", "evaluate", "mean_iou"]
