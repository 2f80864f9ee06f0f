"""The faces or pixels that nodes share. The host reads whether the hash table sufficed, and how many pairs it holds."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..contract import Runs
from .binding import Gpu, gpu_of

FIRST_SLOTS_PER_NODE = 16


def touch(runs: Runs, nodes: int, ndim: int) -> tuple[Tensor, Tensor]:
    with gpu_of(runs.table) as gpu:
        return _count_pairs(gpu, nodes, gpu.kernels.count_faces, runs, ndim)


def overlap(runs: Runs, other: Runs, samples: int, nodes: int, other_nodes: int) -> tuple[Tensor, Tensor]:
    with gpu_of(runs.table) as gpu:
        pairs, counts = _count_pairs(gpu, max(nodes, other_nodes), gpu.kernels.count_shared, runs, other, samples)
        return pairs, counts[:, 0]


def _count_pairs(gpu: Gpu, nodes: int, stage: Callable[..., None], *job: object) -> tuple[Tensor, Tensor]:
    count = 1 << (FIRST_SLOTS_PER_NODE * nodes).bit_length()
    while True:
        slots, is_full = gpu.zeros(count, 4), gpu.zeros(1)
        stage(gpu.stream, *job, slots, is_full)
        if not is_full.item():
            break
        count *= 4
    slots = slots[slots[:, 0] != 0]
    return torch.stack([slots[:, 0] >> 32, (slots[:, 0] & 0xFFFFFFFF) - 1]), slots[:, 1:]
