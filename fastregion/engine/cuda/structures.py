"""The structures that several stages share. `csrc/types.h` has their twins."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..contract import Layout, Runs
from .binding import Gpu

WORD = 32

Grid = tuple[int, int, int, int]  # B, D, H, W


def grid_of(layout: Layout) -> Grid:
    return layout.samples, layout.depth, layout.height, layout.width


def words_per_row(grid: Grid) -> int:
    return -(-grid[3] // WORD)


def empty_labels(gpu: Gpu, grid: Grid) -> Tensor:
    """Give room for unsigned labels, which torch holds as int16."""
    return gpu.empty(*grid[:3], words_per_row(grid) * WORD, dtype=torch.int16)


class ClassMap(NamedTuple):
    """A class for each pixel, and a bit for each that starts a run."""

    grid: Grid
    labels: Tensor
    marks: Tensor  # for each word of 32 pixels
    before: Tensor  # each word's marks, until `cumsum_` makes it those before each word
    ids: Tensor | None  # each pixel's, for a map of ids

    @classmethod
    def marked(cls, gpu: Gpu, grid: Grid, labels: Tensor, ids: Tensor | None = None) -> Self:
        words = labels.numel() // WORD
        class_map = cls(grid, labels, gpu.empty(words, dtype=torch.int32), gpu.counts(words), ids)
        gpu.kernels.mark_runs(gpu.stream, class_map)
        return class_map

    def as_runs(self, table: Tensor) -> Runs:
        return Runs(self.grid, self.before[:: words_per_row(self.grid)].contiguous(), table)


class SortedRuns(NamedTuple):
    """The runs in the order of their nodes, after those of no node."""

    ptr: Tensor  # each node's first position
    nodes: Tensor
    order: Tensor

    @classmethod
    def of(cls, gpu: Gpu, runs: Runs, count: int) -> Self:
        nodes, order = runs.table[:, 3].contiguous().sort(stable=True)
        ptr = torch.searchsorted(nodes, torch.arange(count + 1, dtype=torch.int32, device=gpu.device))
        return cls(ptr, nodes, order)

    def as_boxes(self, gpu: Gpu, runs: Runs) -> Tensor:
        boxes = gpu.empty(len(self.order), 6, dtype=torch.int32)
        gpu.kernels.list_leaves(gpu.stream, runs, self.order, boxes)
        return boxes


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
    by_node = SortedRuns.of(gpu, runs, nodes)
    return grow_forest(gpu, by_node.ptr, by_node.as_boxes(gpu, runs), by_node.nodes), by_node.nodes
