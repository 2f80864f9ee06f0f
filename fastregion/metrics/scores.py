"""`evaluate`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compiling import operator
from ..engine import engine_for
from ..engine.contract import MAX_CLASSES, InvalidPixelsError, Pixels, Spacing
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, is_list, label_map_ndim, read_label_maps, read_matching_maps
from ..inputs.options import read_void, whole
from ..inputs.spacing import SpacingLike, count_steps, diagonals, read_spacing


class Scores(NamedTuple):
    """Scores of each sample and class, (B, num_classes) each. NaN where the class is in neither map."""

    dice: Tensor
    iou: Tensor
    hd: Tensor
    hd95: Tensor
    assd: Tensor

    def mean(self) -> dict[str, float]:
        """Average each score over the samples, then over every class but 0."""
        return {name: float(score.nanmean(0)[1:].nanmean()) for name, score in self._asdict().items()}


def _empty(pred: Any, truth: Any, *, num_classes: int, **_: Any) -> list[Tensor]:
    first, samples = (pred[0], len(pred)) if is_list(pred) else (pred, pred.shape[0])
    return [first.new_empty((samples, num_classes), dtype=Pixels(first).float_dtype) for _ in Scores._fields]


@operator(_empty, lambda results, *_, **__: Scores(*results))
def evaluate(
    pred: ArrayLike, truth: ArrayLike, *, num_classes: int, spacing: SpacingLike = None, ignore_index: int | None = None
) -> Scores:
    """Score label maps against the truth: Dice, IoU, and the Hausdorff, 95% and average surface distances.

    A class that is in only one of the maps scores Dice 0 and the sample's diagonal, so that missing an organ never
    improves a mean.

    Args:
        pred: (B, *spatial) or (B, 1, *spatial) label maps, or a list of them.
        truth: The same.
        num_classes: Classes run from 0 to one less than this.
        spacing: The pixel size along each axis, for the batch or for each sample. None is a MetaTensor's own, or 1.
        ignore_index: A void label. Pixels that have it in `truth` are cut out of both maps.

    >>> scores = evaluate(torch.tensor([[[1, 0, 0, 0, 1]]]), torch.tensor([[[1, 0, 0, 0, 0]]]), num_classes=2)
    >>> scores.iou, scores.hd
    (tensor([[0.7500, 0.5000]]), tensor([[1., 4.]]))
    """
    classes, void = whole(num_classes, "num_classes", 1, MAX_CLASSES), read_void(ignore_index)
    ndim = label_map_ndim(count_steps(spacing), pred=pred, truth=truth)
    inputs = read_label_maps(pred, ndim, "pred")
    truths = read_matching_maps(truth, inputs, "truth", "pred")
    sizes = inputs.by_part(read_spacing(spacing, inputs.samples, ndim, pred, truth))
    parts = [_score(*part, classes, void) for part in zip(inputs.pixels, truths, sizes, strict=True)]
    return Scores(*torch.cat(parts, 1).to(inputs.device, inputs.pixels[0].float_dtype))


def _score(pred: Pixels, truth: Pixels, spacing: Spacing, classes: int, void: int) -> Tensor:
    try:
        counts, ptr, distances = engine_for(pred.tensor.device).compare(pred, truth, classes, void, spacing)
    except InvalidPixelsError:
        raise diagnose.bad_labels(classes, void, truth=truth.tensor, pred=pred.tensor) from None
    predicted, true, shared = counts.double().unbind(-1)
    overlaps = torch.stack([2 * shared / (predicted + true), shared / (predicted + true - shared)])
    diagonal = torch.from_numpy(diagonals(pred.tensor.shape[2:], spacing)).to(counts.device, non_blocking=True)
    unmatched = torch.where(predicted + true > 0, diagonal[:, None], torch.nan)
    surfaces = _surface_scores(ptr, distances).view(3, *predicted.shape)
    return torch.cat([overlaps, torch.where(predicted * true > 0, surfaces, unmatched)])


def _surface_scores(ptr: Tensor, distances: Tensor) -> Tensor:
    """Give hd, hd95 and assd of each pair of groups; anything where the groups are empty."""
    if not len(distances):
        return distances.new_zeros(3, len(ptr) // 2)
    sizes = ptr.diff()

    def quantile(share: float) -> Tensor:
        rank = (sizes - 1).double() * share
        below, above = (
            distances[(ptr[:-1] + whole.long()).clamp(0, len(distances) - 1)] for whole in (rank, rank.ceil())
        )
        return below.lerp(above, rank.frac()).view(-1, 2).amax(1)

    means = torch.segment_reduce(distances, "mean", offsets=ptr[::2].contiguous(), unsafe=True)
    return torch.stack([quantile(1), quantile(0.95), means])
