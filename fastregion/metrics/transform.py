"""`distance_transform`."""

from typing import Any

import torch
from torch import Tensor

from ..engine import engine_for, working_device
from ..engine.contract import Pixels
from ..inputs.arrays import ArrayLike, as_tensor, check_size, is_list
from ..inputs.spacing import SpacingLike, read_spacing, read_steps


@torch.compiler.disable
def distance_transform(mask: ArrayLike, spacing: SpacingLike = None) -> Any:
    """Give each nonzero pixel of a (B, *spatial) mask its exact Euclidean distance to the nearest zero.

    A sample with no zero is infinite everywhere. A list of (*spatial) masks gives a list.

    >>> distance_transform(torch.tensor([[[0, 1, 1, 1, 0]]]), spacing=(1, 0.5))
    tensor([[[0.0000, 0.5000, 1.0000, 0.5000, 0.0000]]])
    """
    if not is_list(mask):
        tensor = as_tensor(mask, "mask")
        return _transform(tensor, spacing, mask)
    samples = [as_tensor(sample, f"mask[{index}]") for index, sample in enumerate(mask)]
    ndim = samples[0].ndim if samples else 2
    sizes = read_steps(spacing, len(samples), ndim, mask)
    return [_transform(sample[None], own, None)[0] for sample, own in zip(samples, sizes, strict=True)]


def _transform(mask: Tensor, spacing: SpacingLike, source: ArrayLike) -> Tensor:
    if mask.ndim not in (3, 4):
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but must be (B, H, W) or (B, D, H, W). Pass mask[None] for one image."
        )
    check_size(mask.shape[1:], "mask")
    sizes = read_spacing(spacing, len(mask), mask.ndim - 1, source)
    dtype, device = Pixels(mask).float_dtype, working_device(mask.device)
    if not len(mask):
        return torch.empty_like(mask, dtype=dtype)
    if mask.is_floating_point() and mask.isnan().any():
        raise ValueError("mask holds NaN, which is neither inside nor outside.")
    volumes = mask.detach().to(device).bool().contiguous().view(len(mask), -1, *mask.shape[-2:])
    return engine_for(device).distance_transform(volumes, sizes, dtype).view(mask.shape).to(mask.device)
