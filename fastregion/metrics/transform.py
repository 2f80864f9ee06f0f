"""`distance_transform`."""

import math
from typing import Any

import torch
from torch import Tensor

from ..compiling import operator
from ..engine import engine_for, working_device
from ..engine.contract import Pixels
from ..inputs.arrays import ArrayLike, as_tensor, check_size, is_list
from ..inputs.spacing import SpacingLike, read_spacing, read_steps


def _empty(mask: Any, spacing: SpacingLike = None, *, return_indices: bool = False) -> list[Tensor]:
    if is_list(mask):
        samples = [_empty(one[None], return_indices=return_indices) for one in mask]
        return [result[0] for side in zip(*samples, strict=True) for result in side]
    indices = (
        mask.new_empty((mask.shape[0], mask.ndim - 1, *mask.shape[1:]), dtype=torch.int64) if return_indices else None
    )
    return [mask.new_empty(mask.shape, dtype=Pixels(mask).float_dtype), *([] if indices is None else [indices])]


def _pack(results: list[Tensor], mask: Any, spacing: SpacingLike = None, *, return_indices: bool = False) -> Any:
    sides = (results[: len(mask)], results[len(mask) :]) if is_list(mask) else tuple(results)
    return sides if return_indices else sides[0]


@operator(_empty, _pack)
def distance_transform(mask: ArrayLike, spacing: SpacingLike = None, *, return_indices: bool = False) -> Any:
    """Give each nonzero pixel of a (B, *spatial) mask its exact Euclidean distance to the nearest zero.

    A sample with no zero is infinite everywhere. A list of (*spatial) masks gives a list.

    Args:
        mask: Of any dtype.
        spacing: The pixel size along each axis, for the batch or for each sample. None is a MetaTensor's own, or 1.
        return_indices: Give the distances, and the int64 (B, ndim, *spatial) coordinates of each pixel's nearest zero.
            They are -1 in a sample with no zero.

    >>> distance_transform(torch.tensor([[[0, 1, 1, 1, 0]]]), spacing=(1, 0.5))
    tensor([[[0.0000, 0.5000, 1.0000, 0.5000, 0.0000]]])
    """
    if is_list(mask):
        samples = [as_tensor(sample, f"mask[{index}]") for index, sample in enumerate(mask)]
        sizes = read_steps(spacing, len(samples), samples[0].ndim if samples else 2, mask)
        found = [_transform(one[None], own, None, return_indices) for one, own in zip(samples, sizes, strict=True)]
        results = [result[0] for side in zip(*found, strict=True) for result in side]
    else:
        results = _transform(as_tensor(mask, "mask"), spacing, mask, return_indices)
    return _pack(results, mask, return_indices=return_indices)


def _transform(mask: Tensor, spacing: SpacingLike, source: ArrayLike, return_indices: bool) -> list[Tensor]:
    if mask.ndim not in (3, 4):
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but must be (B, H, W) or (B, D, H, W). Pass mask[None] for one image."
        )
    check_size(mask.shape[1:], "mask")
    sizes = read_spacing(spacing, len(mask), mask.ndim - 1, source)
    dtype, device = Pixels(mask).float_dtype, working_device(mask.device)
    if not len(mask):
        return _empty(mask, return_indices=return_indices)
    if mask.is_floating_point() and mask.isnan().any():
        raise ValueError("mask holds NaN, which is neither inside nor outside.")
    volumes = mask.detach().to(device).bool().contiguous().view(len(mask), -1, *mask.shape[-2:])
    tags = None
    if return_indices:
        pixels = torch.arange(math.prod(mask.shape[1:]), dtype=torch.int32, device=device)
        tags = torch.where(volumes, -1, pixels.view(volumes.shape[1:]))
    distances = engine_for(device).distance_transform(volumes, sizes, dtype, tags).view(mask.shape).to(mask.device)
    return [distances] if tags is None else [distances, _coordinates(tags.view(mask.shape)).to(mask.device)]


def _coordinates(pixels: Tensor) -> Tensor:
    """Turn numbers of pixels into their coordinates. -1 stays -1."""
    out = pixels.new_empty((len(pixels), pixels.ndim - 1, *pixels.shape[1:]), dtype=torch.int64)
    is_lost = pixels[(slice(None), *[slice(1)] * (pixels.ndim - 1))][:, None] < 0
    for axis in range(pixels.ndim - 2, 0, -1):
        rest = pixels.div(pixels.shape[axis + 1], rounding_mode="trunc")
        out[:, axis], pixels = pixels - rest * pixels.shape[axis + 1], rest
    out[:, 0] = pixels
    return out.masked_fill_(is_lost, -1)
