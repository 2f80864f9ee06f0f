"""Reducing features, or the places of pixels, over each node. None of these waits for the device."""

from typing import NamedTuple, Self, get_args

import numpy as np
import torch
from torch import Tensor

from ..contract import Features, Layout, Pixels, Reduction, Runs
from .binding import Gpu, gpu_of
from .structures import SortedRuns

CHUNK = 32  # runs, as in csrc/chunks.cuh
MOMENTS = 9


class Cells(NamedTuple):
    edges: Tensor
    of_pixel: Tensor


class ReduceJob(NamedTuple):
    features: Layout
    z: Cells
    y: Cells
    x: Cells
    reduction: int
    centre: Tensor | None


class Partials(NamedTuple):
    columns: int
    heads: Tensor  # ends up with each node's results
    tails: Tensor

    @classmethod
    def empty(cls, gpu: Gpu, runs: Runs, nodes: int, columns: int) -> Self:
        heads, tails = (gpu.empty(rows, columns, dtype=torch.float64) for rows in (nodes, len(runs.table) // CHUNK))
        return cls(columns, heads, tails)


def reduce(runs: Runs, nodes: int, features: Features, reduction: Reduction, centre: Tensor | None) -> Tensor:
    with gpu_of(runs.table) as gpu:
        by_node, partials = SortedRuns.of(gpu, runs, nodes), Partials.empty(gpu, runs, nodes, features.tensor.shape[1])
        job = _reduce_job(gpu, features, reduction, centre)
        gpu.kernels.reduce(gpu.stream, runs, by_node, by_node.as_boxes(gpu, runs), job, partials)
        return partials.heads


def reduce_backward(
    runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, factor: Tensor
) -> Tensor:
    with gpu_of(runs.table) as gpu:
        out = torch.empty_like(features.tensor, dtype=Pixels(features.tensor).float_dtype)
        job = _reduce_job(gpu, features, reduction, centre)
        gpu.kernels.reduce_backward(gpu.stream, runs, job, factor.contiguous(), Pixels(out).layout())
        return out


def moments(runs: Runs, centre: Tensor) -> Tensor:
    with gpu_of(runs.table) as gpu:
        partials = Partials.empty(gpu, runs, len(centre), MOMENTS)
        gpu.kernels.moments(gpu.stream, runs, SortedRuns.of(gpu, runs, len(centre)), centre.contiguous(), partials)
        return partials.heads


def _reduce_job(gpu: Gpu, features: Features, reduction: Reduction, centre: Tensor | None) -> ReduceJob:
    layout = Pixels(features.tensor).layout()
    edges = np.split(features.edges, np.cumsum([layout.depth + 1, layout.height + 1]))
    tables = [*edges, *(np.arange(len(axis) - 1, dtype=np.int32).repeat(np.diff(axis)) for axis in edges)]
    sent = gpu.send(np.concatenate(tables)).split([len(table) for table in tables])  # one copy serves all six
    z, y, x = map(Cells, sent[:3], sent[3:])
    centre = None if centre is None else centre.contiguous()
    return ReduceJob(layout, z, y, x, get_args(Reduction).index(reduction), centre)
