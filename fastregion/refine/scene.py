"""The graph of touching regions that the rules and the default refiner work on, in physical units."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..regions import Regions


class Adjacency(NamedTuple):
    """The pairs of nodes that touch, sorted. A node is its own target for its border on the frame."""

    source: Tensor
    target: Tensor
    border: Tensor

    @classmethod
    def of(cls, regions: Regions) -> "Adjacency":
        (source, target), border = regions.touching(frame=True)
        return cls(source, target, border.float())

    def edges_from(self, nodes: Tensor) -> Tensor:
        """Give the positions of these nodes' edges."""
        first, last = (torch.searchsorted(self.source, nodes, side=side) for side in ("left", "right"))
        shifts = (last - (last - first).cumsum(0)).repeat_interleave(last - first)
        return shifts + torch.arange(len(shifts), device=nodes.device)


class Scene(NamedTuple):
    """Background that reaches the frame's edge is `outside`, and so is all beyond the edge.

    Nothing may be read from the outside but its borders, so that the frame's size and place never matter.
    """

    samples: int
    sample: Tensor  # (N,)
    pred: Tensor  # (N,)
    x: Tensor  # (N, C)
    volume: Tensor  # (N,)
    pos: Tensor  # (N, ndim)
    box: Tensor  # (N, 2, ndim)
    is_outside: Tensor  # (N,)
    source: Tensor  # (E,), sorted; a node is its own target for its border on the frame
    target: Tensor  # (E,)
    border: Tensor  # (E,)

    @property
    def classes(self) -> int:
        return self.x.shape[1]

    @property
    def adjacency(self) -> Adjacency:
        return Adjacency(self.source, self.target, self.border)

    @property
    def leads_outside(self) -> Tensor:
        return (self.source == self.target) | self.is_outside[self.target]

    def cpu(self) -> "Scene":
        return Scene(self.samples, *(field.cpu() for field in self[1:]))

    def groups(self, labels: Tensor) -> Tensor:
        """Number each pair of a sample and a class."""
        return self.sample * self.classes + labels

    def borders_by_class(self, target_labels: Tensor, borders: Tensor) -> Tensor:
        """Sum (E,) borders into (N, C), by source and by the (E,) class of the target."""
        return total(borders, self.source * self.classes + target_labels, self.x.numel()).view(self.x.shape)


def total(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sum by group. A GPU adds in any order, which double precision keeps from showing in the result."""
    wide = values.double() if values.device.type == "cuda" else values
    return wide.new_zeros(count, *values.shape[1:]).index_add_(0, groups, wide).to(values.dtype)


def greatest(values: Tensor, groups: Tensor, count: int, initial: float = 0) -> Tensor:
    return values.new_full((count,), initial).scatter_reduce_(0, groups, values, "amax")


def leaders(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Give the position of each group's greatest value, the last on a tie, or -1 for an empty group."""
    is_greatest = values == greatest(values, groups, count, -torch.inf)[groups]
    return greatest(torch.where(is_greatest, torch.arange(len(values), device=values.device), -1), groups, count, -1)


def read_scene(regions: Regions, with_edges: bool = True) -> Scene:
    """Borders on pixels that have no node are left out. Without edges it is quicker, and nothing is outside."""
    regions = regions.beside_engine()
    source, target, border = (
        Adjacency.of(regions) if with_edges else (*regions.pred.new_empty(2, 0), regions.x.new_empty(0))
    )
    steps = regions.spacing.float()[regions.batch]
    is_on_frame = greatest((source == target).long(), source, len(regions)) > 0
    return Scene(
        len(regions.ptr) - 1,
        regions.batch,
        regions.pred,
        regions.x.float(),
        regions.area * steps.prod(1),
        regions.pos.float(),
        (regions.box - 0.5) * steps[:, None],
        is_on_frame & (regions.pred == 0),
        source,
        target,
        border,
    )
