"""Losses in which every lesion counts, however small or far away."""

from .modules import BlobLoss, ComponentDiceLoss, HausdorffLoss
from .pixels import pixel_loss

__all__ = ["BlobLoss", "ComponentDiceLoss", "HausdorffLoss", "pixel_loss"]
