"""The structures that several stages share. `csrc/types.h` has their twins."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..contract import Layout, Runs
from .binding import Gpu

WORD = 32
VOID = -1  # in a class map, whose unsigned labels torch holds as int16

Grid = tuple[int, int, int, int]  # B, D, H, W


def grid_of(layout: Layout) -> Grid:
    return layout.samples, layout.depth, layout.height, layout.width


def words_per_row(grid: Grid) -> int:
    return -(-grid[3] // WORD)


def empty_labels(gpu: Gpu, grid: Grid) -> Tensor:
    return gpu.empty(*grid[:3], words_per_row(grid) * WORD, dtype=torch.int16)


class ClassMap(NamedTuple):
    """A class for each pixel, and a bit for each that starts a run."""

    grid: Grid
    labels: Tensor
    marks: Tensor  # for each word of 32 pixels
    before: Tensor  # each word's marks, until `cumsum_` makes it those before each word

    @classmethod
    def marked(cls, gpu: Gpu, grid: Grid, labels: Tensor) -> Self:
        words = labels.numel() // WORD
        class_map = cls(grid, labels, gpu.empty(words, dtype=torch.int32), gpu.counts(words))
        gpu.kernels.mark_runs(gpu.stream, class_map)
        return class_map

    def as_runs(self, table: Tensor) -> Runs:
        return Runs(self.grid, self.before[:: words_per_row(self.grid)].contiguous(), table)


class Forest(NamedTuple):
    """A tree of boxes over each group of leaves."""

    ptr: Tensor | None = None
    leaves: Tensor | None = None
    inner: Tensor | None = None


def grow_forest(gpu: Gpu, ptr: Tensor, leaves: Tensor, groups: Tensor) -> Forest:
    forest = Forest(ptr, leaves, torch.empty_like(leaves))
    gpu.kernels.grow_forest(gpu.stream, forest, groups)
    return forest


def forest_of_runs(gpu: Gpu, runs: Runs, nodes: int) -> tuple[Forest, Tensor]:
    """Give a tree over the runs of each node, and the node of each leaf."""
    groups, order = runs.table[:, 3].contiguous().sort(stable=True)
    ptr = torch.searchsorted(groups, torch.arange(nodes + 1, dtype=torch.int32, device=gpu.device))
    leaves = gpu.empty(len(order), 6, dtype=torch.int32)
    gpu.kernels.list_leaves(gpu.stream, runs, order, leaves)
    return grow_forest(gpu, ptr, leaves, groups), groups
