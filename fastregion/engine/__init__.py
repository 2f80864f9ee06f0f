"""The engines that do the work on pixels, behind one contract."""

import torch

from . import cpu, cuda
from .contract import Engine

_CPU = torch.device("cpu")


def working_device(device: torch.device) -> torch.device:
    """Tensors on a device with no engine of its own, such as MPS, are worked on by the CPU."""
    return device if device.type == "cuda" else _CPU


def engine_for(device: torch.device) -> Engine:
    return cuda if device.type == "cuda" else cpu
