"""`confusion_matrix` and `mean_iou`: scores that pool the pixels of all cases, as for street scenes."""

from typing import Any

import torch
from torch import Tensor

from ..compiling import breaks_graph, operator
from ..engine import engine_for
from ..engine.contract import InvalidPixelsError, InvalidTargetError, Pixels, Rules, Target
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, is_list, label_map_ndim, read_label_maps, read_matching_maps
from ..inputs.options import read_void, whole
from ..inputs.spacing import read_spacing

MAX_MATRIX_CLASSES = 4096  # the matrix relates every class to every other


def _empty(pred: Any, truth: Any, *, num_classes: int, **_: Any) -> Tensor:
    return (pred[0] if is_list(pred) else pred).new_empty((num_classes, num_classes), dtype=torch.int64)


@operator(_empty, lambda results, *_, **__: results[0])
def confusion_matrix(pred: ArrayLike, truth: ArrayLike, *, num_classes: int, ignore_index: int | None = None) -> Tensor:
    """Count the pixels of each true class (rows) and predicted class (columns). The arguments are as in `evaluate`.

    The matrices of several batches add up to that of all.
    """
    classes, void = whole(num_classes, "num_classes", 1, MAX_MATRIX_CLASSES), read_void(ignore_index)
    maps = read_label_maps(pred, label_map_ndim(1, pred=pred, truth=truth), "pred")
    counts = maps.pixels[0].tensor.new_zeros(classes, classes, dtype=torch.int64)
    for own, true in zip(maps.pixels, read_matching_maps(truth, maps, "truth", "pred"), strict=True):
        try:
            _count(own, Target(true, classes, void), counts)
        except InvalidPixelsError:  # a prediction may be void where the truth is
            own = Pixels(own.upright().double().masked_fill(true.upright().double() == void, 0))
            try:
                _count(own, Target(true, classes, void), counts)
            except InvalidPixelsError:
                raise diagnose.bad_labels(classes, None, pred=own.tensor) from None
    return counts.T.to(maps.device)


def _count(pred: Pixels, truth: Target, counts: Tensor) -> None:
    """Add the votes of each predicted region to its class's row."""
    batch = pred.tensor
    rules = Rules("labels", len(counts), batch.ndim - 2, min_size=1, median=1, skip_classes=(), has_means=False)
    try:
        _, nodes = engine_for(batch.device).label(pred, rules, read_spacing(None, len(batch), 3), truth)
    except InvalidTargetError:
        raise diagnose.bad_labels(len(counts), truth.void, truth=truth.pixels.tensor) from None
    counts.index_add_(0, nodes.label, nodes.votes)


def class_iou(confusion: Tensor) -> Tensor:
    """NaN for a class that is in neither map."""
    shared = confusion.diagonal().cpu().double()
    return shared / ((confusion.sum(0) + confusion.sum(1)).cpu() - shared)


@breaks_graph
def mean_iou(pred: ArrayLike, truth: ArrayLike, *, num_classes: int, ignore_index: int | None = None) -> float:
    """Give the IoU of each class over all samples' pixels together, averaged over the classes that occur, 0 too.

    >>> mean_iou(torch.tensor([[[0, 0, 1, 1]]]), torch.tensor([[[0, 1, 1, 255]]]), num_classes=2, ignore_index=255)
    0.5
    """
    return float(class_iou(confusion_matrix(pred, truth, num_classes=num_classes, ignore_index=ignore_index)).nanmean())
