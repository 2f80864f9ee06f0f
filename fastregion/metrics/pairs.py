"""Predictions and truths, read once for every kind of score."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.contract import MAX_CLASSES, NO_VOID, Pixels, Spacing
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, Parts, is_list, label_map_ndim, read_batch, read_label_maps, read_matching_maps
from ..inputs.options import read_void, whole
from ..inputs.spacing import SpacingLike, count_steps, read_spacing
from ..regions import Regions, find_regions

Unions = Sequence[Iterable[int]] | None
MASK_VOID = 2


class Pair(NamedTuple):
    """Two batches of (B, 1, *spatial) maps."""

    pred: Pixels
    truth: Pixels
    spacing: Spacing
    classes: int | None  # None for instance maps
    void: int
    is_reversed: bool = False  # the spatial axes are in the reverse of the caller's order

    @property
    def ndim(self) -> int:
        return self.pred.tensor.ndim - 2

    def error(self) -> ValueError:
        return diagnose.bad_labels(self.classes, self.void, truth=self.truth.tensor, pred=self.pred.tensor)

    def regions(self, maps: Tensor, **options: Any) -> Regions:
        """Find the regions of one of the two maps, or of a map that was made from them."""
        options = {"num_classes": self.classes, "instances": self.classes is None} | options
        try:
            void = None if self.void == NO_VOID else self.void
            return find_regions(maps, spacing=self.spacing[:, -self.ndim :], ignore_index=void, **options)
        except diagnose.BadLabelsError:
            raise self.error() from None

    def masks(self, unions: Iterable[Sequence[int]]) -> Iterator["Pair"]:
        """Give a pair of masks for each union of classes."""
        sides = [self.regions(maps.upright()) for maps in (self.pred, self.truth)]
        for union in unions:
            labels = torch.tensor(union, dtype=torch.int64, device=sides[0].device)
            pred, truth = (
                Pixels(side.paint(torch.isin(side.pred, labels).byte(), MASK_VOID)[:, None]) for side in sides
            )
            yield self._replace(pred=pred, truth=truth, classes=2, void=MASK_VOID)


class Pairs(NamedTuple):
    """A pair for each part of a batch. With unions or overlapping classes, each column of the scores is a mask."""

    parts: list[Pair]
    unions: list[list[int]] | None
    is_multilabel: bool
    inputs: Parts

    @property
    def has_background(self) -> bool:
        return self.unions is None and not self.is_multilabel

    @property
    def columns(self) -> int:
        if self.is_multilabel:
            return self.parts[0].pred.tensor.shape[1]
        return len(self.unions) if self.unions else self.parts[0].classes or 2

    def masks(self, pair: Pair) -> Iterator[Pair]:
        """Give a pair of masks for each column. That of the background is empty."""
        if not self.is_multilabel:
            return pair.masks(self.unions or [[], *([label] for label in range(1, self.columns))])
        channels = zip(pair.pred.upright().split(1, 1), pair.truth.upright().split(1, 1), strict=True)
        return (pair._replace(pred=Pixels(pred), truth=Pixels(truth)) for pred, truth in channels)


def empty_table(pred: Any, num_classes: int | None, unions: Any, multilabel: bool, dtype: Any = None) -> Tensor:
    """Give a tensor like one score, for `torch.compile`."""
    first, samples = (pred[0][None], len(pred)) if is_list(pred) else (pred, pred.shape[0])
    columns = first.shape[1] if multilabel else len(unions) if unions else num_classes or 2
    return first.new_empty((samples, columns), dtype=dtype or Pixels(first).float_dtype)


def read_pairs(
    pred: ArrayLike,
    truth: ArrayLike,
    num_classes: int | None,
    spacing: SpacingLike,
    ignore_index: int | None,
    unions: Unions,
    multilabel: bool,
    instances: bool = False,
) -> Pairs:
    if (unions is not None) + multilabel + instances > 1:
        raise ValueError("unions, multilabel=True and instances=True each say what the maps hold. Pass one of them.")
    if num_classes is None and not (multilabel or instances):
        raise TypeError("label maps need num_classes. For a mask in each channel, pass multilabel=True.")
    if multilabel:
        inputs = read_batch(pred, "pred")
        truths, classes = _read_matching_masks(truth, inputs, num_classes), 2
    else:
        inputs = read_label_maps(pred, label_map_ndim(count_steps(spacing), pred=pred, truth=truth), "pred")
        truths = read_matching_maps(truth, inputs, "truth", "pred")
        classes = 2 if num_classes is None else whole(num_classes, "num_classes", 1, MAX_CLASSES)
    if instances and classes != 2:
        raise ValueError(f"num_classes is {classes}, but every instance is of class 1. Leave it out, or pass 2.")
    sizes = inputs.by_part(read_spacing(spacing, inputs.samples, inputs.ndim, pred, truth))
    kind = None if instances else classes, read_void(ignore_index)
    parts = [_as_stored(Pair(*part, *kind)) for part in zip(inputs.pixels, truths, sizes, strict=True)]
    return Pairs(parts, None if unions is None else _read_unions(unions, classes), multilabel, inputs)


def _read_unions(unions: Any, classes: int) -> list[list[int]]:
    if not isinstance(unions, list | tuple) or not unions or not all(isinstance(one, Iterable) for one in unions):
        raise TypeError(f"unions is {unions!r}, but must be a list of lists of classes, such as [[1, 2, 3], [1, 3]].")
    return [[whole(label, "a class in unions", 0, classes - 1) for label in union] for union in unions]


def _read_matching_masks(truth: ArrayLike, pred: Parts, num_classes: int | None) -> list[Pixels]:
    if is_list(truth) != pred.is_list and pred.samples:
        raise TypeError("with multilabel=True, pred and truth must both be lists, or both be batches.")
    truths = read_batch(truth, "truth").pixels
    own, other = ([tuple(one.tensor.shape) for one in side] for side in (pred.pixels, truths))
    if own != other or num_classes not in (None, own[0][1]):
        raise ValueError(
            f"pred has shape {own[0] if len(own) == 1 else own} and truth {other[0] if len(other) == 1 else other}, "
            f"but with multilabel=True both must be (B, {num_classes or 'C'}, *spatial) masks."
        )
    return [Pixels(one.tensor.to(pred.pixels[0].tensor.device), one.flipped) for one in truths]


def _as_stored(pair: Pair) -> Pair:
    """No score depends on the order of the axes, so Fortran-ordered maps, as nibabel gives, are read as they lie."""
    if not (pair.pred.is_column_major and pair.truth.is_column_major):
        return pair
    spacing = pair.spacing[:, [2, 1, 0] if pair.ndim == 3 else [2, 2, 1]].copy()
    return pair._replace(pred=pair.pred.reversed(), truth=pair.truth.reversed(), spacing=spacing, is_reversed=True)
