"""Scores by overlap, by distance and by instance."""

from .instances import InstanceScores, evaluate_instances, match_instances
from .overlap import confusion_matrix, mean_iou
from .scores import Scores, evaluate
from .transform import distance_transform

__all__ = [
    "InstanceScores",
    "Scores",
    "confusion_matrix",
    "distance_transform",
    "evaluate",
    "evaluate_instances",
    "match_instances",
    "mean_iou",
]
