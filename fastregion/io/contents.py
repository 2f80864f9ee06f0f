"""Telling from its values whether a file holds labels, probabilities or logits."""

import numpy as np

from ..engine.contract import TOLERANCE
from .folders import OVERLAPPING
from .image import Array, Image

FEW_CLASSES = 32  # a last axis this short, after longer ones, is likelier to be classes than pixels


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


def _is_one_hot(array: Array) -> bool:
    is_likely = array.ndim > 2 and len(array) > 1 and (_some(array).sum(0) == 1).all()
    return bool(is_likely and ((array == 1).sum(0) == 1).all() and np.count_nonzero(array) == array[0].size)


def interpret(image: Image, ndim: int | None, logits: bool, is_truth: bool) -> tuple[str, Array]:
    """Give the kind, and integer (*spatial) labels or (C, *spatial) floats. An error goes on from the file's name.

    `ndim` settles whether three axes are channels and an image, or a volume, where the file does not.
    """
    array, grid = image.array, image.grid
    while len(array) == 1 and _has_spare_axis(array, len(grid.spacing) if grid else ndim):
        array = array[0]
    if grid is None and array.shape[-1] == 1 and array.ndim > 2:  # a lone channel, last
        array = array[..., 0] if array.dtype.kind != "f" or ndim == 2 else np.moveaxis(array, -1, 0)
    has_channels = array.ndim > len(grid.spacing) if grid else array.ndim > 3
    if grid is None and array.ndim > 2 and (array.dtype.kind != "f" or is_truth):
        for axis in 0, -1:
            if _is_one_hot(np.moveaxis(array, axis, 0)):
                return "labels", array.argmax(axis).astype(np.min_scalar_type(array.shape[axis]))
    elif grid is None and array.ndim > 2:
        if not _sums_to_one(array, 0) and _sums_to_one(array, -1):
            array = np.moveaxis(array, -1, 0)
        has_channels |= _sums_to_one(array, 0)
    elif not has_channels and array.ndim == 3 and array.dtype.kind == "f" and _sums_to_one(array, 0):
        raise ValueError("sums to 1 along its third spatial axis. Save an image's channels along a fourth axis.")

    integers = _as_integers(array) if is_truth or not logits or array.dtype.kind != "f" else None
    if integers is not None and (not has_channels or len(array) == 1):
        return "labels", integers[0] if has_channels else integers
    if is_truth or (integers is not None and not _sums_to_one(array, 0)) or array.dtype.kind != "f":
        raise ValueError(
            f"holds {array.dtype} of shape {array.shape}, but a label map has one whole number for each pixel. "
            "If it has a mask for each class, take its argmax."
        )
    has_channels |= grid is None and array.ndim == 3 and (ndim != 3 or len(array) == 1)
    array = array if has_channels else array[None]
    kind = _kind_of(array, logits)
    if kind == "logits" and ndim is None and grid is None and array.shape[-1] <= FEW_CLASSES < min(array.shape[:-1]):
        raise ValueError(
            f"holds logits of shape {array.shape}, which seem to have their channels last. Put those first."
        )
    return kind, array


def _kind_of(array: Array, logits: bool) -> str:
    some = _some(array)
    if np.isnan(some).any():
        raise ValueError("holds NaN.")
    is_in_range = some.min() >= -TOLERANCE and some.max() <= 1 + TOLERANCE
    if _sums_to_one(array, 0) or (is_in_range and len(array) == 1 and not logits):
        return "probabilities"
    if is_in_range and not logits:
        raise ValueError(
            f"has channels from 0 to 1 that do not sum to 1. {OVERLAPPING} "
            "Save a volume of one channel as (1, D, H, W)."
        )
    if len(array) == 1 and not logits:
        raise ValueError("holds neither whole labels nor probabilities. If they are logits, pass --logits.")
    return "logits"
