"""`confusion_matrix` and `mean_iou`: scores that pool the pixels of all cases, as for street scenes."""

from typing import Any

from torch import Tensor

from ..graphs import find_regions
from ..inputs.arrays import ArrayLike, label_map_ndim, read_label_maps
from ..inputs.options import whole

MAX_CLASSES = 4096  # the matrix relates every class to every other


def confusion_matrix(pred: ArrayLike, truth: ArrayLike, *, num_classes: int, ignore_index: int | None = None) -> Tensor:
    """Count the pixels of each true class (rows) and predicted class (columns). The arguments are as in `evaluate`.

    The matrices of several batches add up to that of all.
    """
    classes = whole(num_classes, "num_classes", 1, MAX_CLASSES)
    maps = read_label_maps(pred, label_map_ndim(1, pred=pred, truth=truth), "pred")
    parts = [part.upright().to(maps.device) for part in maps.pixels]
    batch: Any = [part[0] for part in parts] if maps.is_list else parts[0]
    regions = find_regions(batch, num_classes=classes, min_size=1, target=truth, ignore_index=ignore_index)
    assert regions.votes is not None
    return regions.votes.new_zeros(classes, classes).index_add_(0, regions.pred, regions.votes).T


def class_iou(confusion: Tensor) -> Tensor:
    """NaN for a class that is in neither map."""
    shared = confusion.diagonal().cpu().double()
    return shared / ((confusion.sum(0) + confusion.sum(1)).cpu() - shared)


def mean_iou(pred: ArrayLike, truth: ArrayLike, *, num_classes: int, ignore_index: int | None = None) -> float:
    """Give the IoU of each class over all samples' pixels together, averaged over the classes that occur, 0 too.

    >>> import torch
    >>> mean_iou(torch.tensor([[[0, 0, 1, 1]]]), torch.tensor([[[0, 1, 1, 255]]]), num_classes=2, ignore_index=255)
    0.5
    """
    return float(class_iou(confusion_matrix(pred, truth, num_classes=num_classes, ignore_index=ignore_index)).nanmean())
