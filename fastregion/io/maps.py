"""Reading one case: telling labels from probabilities and logits, and laying files on one grid."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..engine.contract import TOLERANCE
from ..graphs import find_regions
from ..inputs.orientation import Turn
from .folders import OVERLAPPING, Source, is_pair
from .formats import format_of, read_image
from .image import Array, Grid, Image
from .legend import Legend, values_in

ONE_CHANNEL = "If it is a volume of one channel, save it as (1, D, H, W)."
LEAST_AGREEMENT = 0.8  # of the foreground, between probabilities and the label file that was made from them


class Map(NamedTuple):
    """A segmentation from a file. Spatial axes of size 1 are dropped, down to two."""

    path: Path
    kind: str  # "labels", "probabilities" or "logits"
    array: Array  # integer (*spatial) labels, or (C, *spatial)
    present: set[int]  # the values in a label map
    grid: Grid | None
    stored: Image  # its array is only a shape and a dtype: those of labels that are written alike
    to_stored: Turn

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[self.kind != "labels" :]

    @property
    def channels(self) -> int | None:
        return None if self.kind == "labels" else max(len(self.array), 2)

    def turned(self, turn: Turn) -> "Map":
        """The origin is dropped, so lay maps on one grid first."""
        grid = None if self.grid is None else self.grid.along(turn.order)._replace(origin=None)
        if grid is not None and grid.directions is not None:
            grid = grid._replace(directions=grid.directions * np.where(turn.mirrored, -1, 1))
        back, rest = turn.back(), self.to_stored
        order = tuple(back.order[axis] for axis in rest.order)
        mirrored = tuple(back.mirrored[axis] != own for axis, own in zip(*rest, strict=True))
        return self._replace(array=turn.apply(self.array), grid=grid, to_stored=Turn(order, mirrored))

    def expecting(self, channels: int | None) -> "Map":
        """One channel of probabilities that are all exactly 0 or 1 has passed for a label map."""
        if channels == 2 and self.kind == "labels" and self.present <= {0, 1} and self.stored.array.dtype.kind == "f":
            return self._replace(kind="probabilities", array=self.array[None].astype(np.float32))
        return self

    def as_shown(self) -> "Map":
        """Put the axes as the file's library shows them."""
        return self.turned(Turn.reversal(len(self.shape))) if self.stored.is_reversed else self

    def classes(self, legend: Legend, void: int | None = None) -> Array:
        """Give the class of each pixel."""
        if self.kind == "labels":
            return legend.for_file(self.present - {void}).encode(self.array, self.present, void)
        regions = find_regions(self.array[None], logits=self.kind == "logits", min_size=2**31)
        return regions.relabel(torch.from_numpy(np.empty(0, legend.dtype)))[0].numpy()

    def write(self, path: Path, labels: Array) -> None:
        """Write labels that lie as this map does, with the header of its file."""
        writer, is_alike = format_of(path), format_of(path) is format_of(self.path)
        if not is_alike and self.stored.grid is not None:
            raise ValueError(f"{path} would lose the geometry of {self.path}. Keep its format.")
        if is_alike:
            labels = self.to_stored.apply(labels).reshape(self.stored.array.shape)
        writer.write(path, labels, self.stored.header if is_alike else None)


def _some(array: Array, kept: int = 0) -> Array:
    """Give a few thousand pixels from all over, with all of axis `kept`, which comes first."""
    array = np.moveaxis(array, kept, 0)
    return array[(slice(None), *(slice(size // 32, None, size // 16 + 1) for size in array.shape[1:]))].astype(
        np.float64
    )


def _sums_to_one(array: Array, axis: int) -> bool:
    some = _some(array, axis)
    return len(some) > 1 and bool(some.min() >= -TOLERANCE and (np.abs(some.sum(0) - 1) <= TOLERANCE).all())


def _as_integers(array: Array) -> Array | None:
    if array.dtype.kind != "f":
        return array
    if not ((some := _some(array)) == some.round()).all():
        return None
    with np.errstate(invalid="ignore"):
        integers = array.astype(np.int32)
    return integers if (integers == array).all() else None


def _has_spare_axis(array: Array, ndim: int | None) -> bool:
    """Tell a batch of one from a lone channel."""
    if array.dtype.kind != "f":
        return array.ndim > (ndim or 2)
    return array.ndim > (ndim or 3) + 1 or (array.ndim == 4 and _sums_to_one(array[0], 0))


def read_map(path: Path, ndim: int | None = None, logits: bool = False, is_truth: bool = False) -> Map:
    """`ndim` settles whether three axes are channels and an image, or a volume, where the file does not."""
    image = read_image(path)
    array, grid = image.array, image.grid
    while len(array) == 1 and _has_spare_axis(array, len(grid.spacing) if grid else ndim):
        array = array[0]
    has_channels = array.ndim > len(grid.spacing) if grid else array.ndim > 3
    if grid is None and array.dtype.kind == "f" and array.ndim > 2 and not is_truth:
        if not _sums_to_one(array, 0) and _sums_to_one(array, -1):
            array = np.moveaxis(array, -1, 0)
        has_channels |= _sums_to_one(array, 0)
    integers = None if has_channels and len(array) > 1 else _as_integers(array[0] if has_channels else array)
    if integers is not None and not (logits and array.dtype.kind == "f"):
        kind, array, shape = "labels", integers, integers.shape
    elif is_truth or array.dtype.kind != "f":
        raise ValueError(
            f"{path} holds {array.dtype} of shape {array.shape}, but a label map has one whole number for each pixel. "
            "If it has a mask for each class, take its argmax."
        )
    else:
        has_channels |= grid is None and array.ndim == 3 and (ndim != 3 or len(array) == 1)
        array = array if has_channels else array[None]
        kind, shape = _kind_of(array, logits, path), array.shape[1:]
    if len(shape) > 3:
        raise ValueError(f"{path} has shape {image.array.shape}, but must hold one 2D or 3D case.")
    is_flat = len(shape) == 3 and 1 in shape
    axes = [axis for axis in range(len(shape)) if not is_flat or axis != shape.index(1)]
    array = array.reshape(*array.shape[: -len(shape)], *(shape[axis] for axis in axes))
    if kind == "labels":
        stored = np.broadcast_to(np.zeros((), image.array.dtype.newbyteorder("=")), image.array.shape)
    else:
        stored = np.broadcast_to(np.uint8(0), shape)
    grid = grid and grid.along(axes)
    if grid and not ((grid.spacing > 0) & np.isfinite(grid.spacing)).all():
        raise ValueError(f"{path} gives the spacing {grid.spacing.tolist()}, but pixel sizes must be positive.")
    present = values_in(array) if kind == "labels" else set()
    return Map(path, kind, array, present, grid, image._replace(array=stored), Turn.between(None, None, len(axes)))


def _kind_of(array: Array, logits: bool, path: Path) -> str:
    some = _some(array)
    if np.isnan(some).any():
        raise ValueError(f"{path} holds NaN.")
    is_in_range = some.min() >= -TOLERANCE and some.max() <= 1 + TOLERANCE
    if _sums_to_one(array, 0) or (is_in_range and len(array) == 1 and not logits):
        return "probabilities"
    if is_in_range and not logits:
        raise ValueError(f"{path} has channels from 0 to 1 that do not sum to 1. {OVERLAPPING} {ONE_CHANNEL}")
    if len(array) == 1 and not logits:
        raise ValueError(f"{path} holds neither whole labels nor probabilities. If they are logits, pass --logits.")
    return "logits"


def read_prediction(source: Source, ndim: int | None, logits: bool, legend: Legend | None) -> Map:
    """Probabilities beside a label file take its grid, and results take its name and format."""
    if len(source.files) == 1:
        return read_map(source.files[0], ndim, logits)
    if not is_pair(source.files):
        raise ValueError(f"it has several files, and only one can be used: {', '.join(map(str, source.files))}.")
    labels = read_map(source.files[1], is_truth=True)
    scores = read_map(source.files[0], len(labels.shape), logits)
    if scores.channels is None:
        return labels
    if legend is None or len(legend.values) != scores.channels:
        is_sparse = len(labels.present | {0}) == scores.channels
        legend = Legend(tuple(sorted(labels.present | {0}) if is_sparse else range(scores.channels)), {})
    laid, agreement = _lay_by_content(labels, scores, legend, None)
    if agreement < LEAST_AGREEMENT:
        raise ValueError(
            f"{scores.path} and {labels.path} agree on only {agreement:.0%} of the foreground, in any order of axes, "
            "so they cannot be matched. Pass --labels-only to use the label file alone."
        )
    return laid._replace(kind=scores.kind, array=scores.array, stored=laid.stored._replace(is_reversed=False))


def lay_on(labels: Map, pred: Map, legend: Legend, void: int | None) -> Map:
    """Turn a map so that it lies as `pred` does, or say why it cannot."""
    if len(labels.shape) != len(pred.shape):
        raise _other_grid(labels, pred, f"{len(labels.shape)} axes against {len(pred.shape)}")
    own, other = labels.grid, pred.grid
    if own is None or other is None or own.directions is None or other.directions is None:
        return _lay_by_content(labels, pred, legend, void)[0]
    laid = labels.turned(Turn.between(own.orientation, other.orientation, len(pred.shape)))
    if laid.shape != pred.shape:
        raise _other_grid(labels, pred, f"size {laid.shape} against {pred.shape}")
    if (shift := np.linalg.norm(_corners(laid) - _corners(pred), axis=1).max()) > other.spacing.min() / 2:
        raise _other_grid(labels, pred, f"its corners lie up to {shift:.3g} mm away")
    return laid


def _corners(one: Map) -> Array:
    """Give the places in RAS space of the corner pixels, in the order in which the map now lies."""
    stored, shape = one.stored.grid, one.stored.array.shape
    assert one.grid is not None and one.grid.directions is not None
    assert stored is not None and stored.directions is not None
    centre = stored.origin + stored.directions @ (np.array(shape[-len(stored.spacing) :]) - 1) / 2
    return (
        centre
        + np.array(list(product(*((-(size - 1) / 2, (size - 1) / 2) for size in one.shape)))) @ one.grid.directions.T
    )


def _other_grid(labels: Map, pred: Map, reason: str) -> ValueError:
    return ValueError(f"the grid of {labels.path} does not match that of {pred.path}: {reason}.")


def _lay_by_content(labels: Map, pred: Map, legend: Legend, void: int | None) -> tuple[Map, float]:
    """A bare array may have a file's axes in either order, or turned to RAS as some of nnU-Net's readers leave them."""
    ndim = len(labels.shape)
    turns = [Turn.between(None, None, ndim)]
    if (labels.grid is None) != (pred.grid is None) or labels.stored.is_reversed != pred.stored.is_reversed:
        turns.append(Turn.reversal(ndim))
        if ndim == 3 and labels.grid is not None:
            turns += [Turn.between(labels.grid.orientation, wanted, 3) for wanted in ("SAR", "RAS")]
    turns = [turn for turn in dict.fromkeys(turns) if turn.apply(labels.array).shape[-ndim:] == pred.shape]
    if not turns:
        raise _other_grid(labels, pred, f"size {labels.shape} against {pred.shape}")
    ours, theirs = labels.classes(legend, void), pred.classes(legend)
    foreground = max(np.count_nonzero(ours), np.count_nonzero(theirs))
    shared = [np.count_nonzero((turn.apply(ours) == theirs) & (theirs > 0)) for turn in turns]
    return labels.turned(turns[np.argmax(shared)]), max(shared) / foreground if foreground else 1
