"""The stages whose result has a value for each pixel. None of them waits for the device."""

import torch
from torch import Tensor

from ..contract import Pixels, Runs, Spacing
from .binding import gpu_of


def paint(runs: Runs, values: Tensor, others: Tensor) -> Tensor:
    with gpu_of(values) as gpu:
        out = gpu.empty(runs.shape[0], values.shape[1], *runs.shape[1:], dtype=values.dtype)
        gpu.kernels.paint(gpu.stream, runs, values.contiguous(), others.contiguous(), values.shape[1], out)
        return out


def softmax_backward(runs: Runs, logits: Pixels, gradient: Tensor) -> Tensor:
    with gpu_of(gradient) as gpu:
        out = gpu.empty(*logits.tensor.shape, dtype=logits.tensor.dtype)
        gpu.kernels.softmax_backward(gpu.stream, runs, logits.layout(), gradient.contiguous(), out)
        return out


def distance_transform(mask: Tensor, spacing: Spacing, dtype: torch.dtype, tags: Tensor | None) -> Tensor:
    if tags is None:
        return _transform(mask, spacing, dtype, None)
    # The last axis to be solved has the first say in a tie, so x trades places with it.
    first = 1 if mask.shape[1] > 1 else 2
    turned_tags = tags.transpose(first, 3).clone(memory_format=torch.contiguous_format)
    turned_spacing = spacing[:, [2, 1, 0] if first == 1 else [0, 2, 1]]
    out = _transform(mask.transpose(first, 3).contiguous(), turned_spacing, dtype, turned_tags)
    tags.copy_(turned_tags.transpose(first, 3))
    return out.transpose(first, 3).contiguous()


def _transform(mask: Tensor, spacing: Spacing, dtype: torch.dtype, tags: Tensor | None) -> Tensor:
    with gpu_of(mask) as gpu:
        spare, hull, out = (gpu.empty(*mask.shape, dtype=kind) for kind in (dtype, torch.int32, dtype))
        spare_tags = None if tags is None else torch.empty_like(tags)
        gpu.kernels.distance_transform(
            gpu.stream, tuple(mask.shape), mask, gpu.send(spacing), spare, hull, out, spare_tags, tags
        )
        return out
