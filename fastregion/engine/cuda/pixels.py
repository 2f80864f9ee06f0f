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


def distance_transform(mask: Tensor, spacing: Spacing, dtype: torch.dtype) -> Tensor:
    with gpu_of(mask) as gpu:
        spare, hull, out = (gpu.empty(*mask.shape, dtype=kind) for kind in (dtype, torch.int32, dtype))
        gpu.kernels.distance_transform(gpu.stream, tuple(mask.shape), mask, gpu.send(spacing), spare, hull, out)
        return out
