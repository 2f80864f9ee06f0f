"""The engines that do the work on pixels, behind one contract."""

import torch

from . import cpu
from .contract import Engine

_CPU = torch.device("cpu")


def working_device(device: torch.device) -> torch.device:
    """Tensors on a device with no engine of its own, such as MPS, are worked on by the CPU."""
    return device if device.type == "cuda" else _CPU


def engine_for(device: torch.device) -> Engine:
    if device.type == "cuda":
        raise RuntimeError("fastregion has no CUDA engine yet. Move the tensor to the CPU.")
    return cpu
