"""Pixel sizes, as given or from a MONAI MetaTensor."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..engine.contract import Spacing
from .arrays import ArrayLike, is_list

SpacingLike = Any  # a number, one for each axis, or such a row for each sample
VOLUME_TOLERANCE = 1e-6  # a volume exactly at a limit stays there, even if the spacing was once rounded to float32


def has_affine(batch: ArrayLike) -> bool:
    return all(map(has_affine, batch)) if is_list(batch) else hasattr(batch, "affine")


def own_spacing(batch: ArrayLike, ndim: int) -> Any:
    """Give the spacing that a MetaTensor, or each in a list, carries in its affine. None if there is none but 1."""
    if is_list(batch):
        rows = [own_spacing(sample, ndim) for sample in batch]
        if all(row is None for row in rows):
            return None
        return np.stack([np.ones(ndim) if row is None else row.reshape(ndim) for row in rows])
    if not has_affine(batch):
        return None
    sizes = batch.affine[..., :-1, :ndim].norm(dim=-2).numpy(force=True)
    return None if (sizes == 1).all() else sizes


def as_numbers(spacing: SpacingLike) -> Any:
    if isinstance(spacing, torch.Tensor):
        return spacing.numpy(force=True).astype(np.float64)
    try:
        return np.array([as_numbers(item) for item in spacing] if is_list(spacing) else spacing, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"spacing is {spacing!r}, but must be numbers, as many for each sample.") from None


def count_steps(spacing: SpacingLike) -> int:
    """Give the number of axes that a spacing speaks of: 1 for a lone number or None."""
    return 1 if spacing is None else int(np.atleast_1d(as_numbers(spacing)).shape[-1])


def given_or_own(spacing: SpacingLike, ndim: int, *sources: ArrayLike) -> SpacingLike:
    """Give the spacing, or else that of the first source that has its own."""
    for source in sources:
        spacing = own_spacing(source, ndim) if spacing is None else spacing
    return spacing


def read_steps(spacing: SpacingLike, samples: int, ndim: int, *sources: ArrayLike) -> NDArray[np.float64]:
    """Give (samples, ndim) pixel sizes: those given, or else those of the first source that has its own."""
    return read_spacing(spacing, samples, ndim, *sources)[:, 3 - ndim :]


def read_spacing(spacing: SpacingLike, samples: int, ndim: int, *sources: ArrayLike) -> Spacing:
    """The same as (samples, 3), which the engine takes."""
    spacing, result = given_or_own(spacing, ndim, *sources), np.ones((samples, 3))
    if spacing is None:
        return result
    sizes = as_numbers(spacing)
    if sizes.shape not in ((), (ndim,), (1, ndim), (samples, ndim)):
        raise ValueError(
            f"spacing has shape {sizes.shape}, but must be ({ndim},), or ({samples}, {ndim}) for each sample."
        )
    if not ((sizes > 0) & (sizes < np.inf)).all():
        raise ValueError(f"spacing is {sizes.tolist()}, but pixel sizes must be positive and finite.")
    result[:, 3 - ndim :] = sizes
    if ndim == 2:
        result[:, 0] = result[:, 1]  # so that the least of a row is the least of the real axes
    return result


def diagonals(spatial: tuple[int, ...], spacing: Spacing) -> Spacing:
    return np.sqrt(np.square(spacing[:, 3 - len(spatial) :]) @ [size * size for size in spatial])
