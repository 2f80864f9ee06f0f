"""What one call to the engine found, and cutting and moving that."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..compiling import allow_records
from ..engine.contract import NO_NODE, Nodes, Runs, Spacing


class Part(NamedTuple):
    """A whole batch, or one sample of a list. Its nodes and samples are numbered from 0.

    Where classes overlap, each has its own layer of runs, so that the runs have several samples for each real one.
    """

    runs: Runs
    nodes: Nodes
    spacing: Spacing

    @property
    def size(self) -> int:
        return self.nodes.area.shape[0]

    @property
    def samples(self) -> int:
        return self.nodes.ptr.shape[0] - 1

    @property
    def layers(self) -> int:
        return max(self.runs.shape[0], 1) // max(self.samples, 1)

    @property
    def device(self) -> torch.device:
        return self.runs.table.device

    def to(self, device: torch.device) -> "Part":
        runs = Runs(self.runs.shape, self.runs.row_ptr.to(device), self.runs.table.to(device))
        return Part(runs, Nodes._make([*(field.to(device) for field in self.nodes[:-1]), self.nodes.ptr]), self.spacing)

    def cut(self, first: int, last: int) -> "Part":
        """Give the samples from `first` up to `last`."""
        (_, depth, height, width), row_ptr, table = self.runs
        rows, ptr = self.layers * depth * height, self.nodes.ptr[first : last + 1]
        row_ptr, low, high = row_ptr[first * rows : last * rows + 1], int(ptr[0]), int(ptr[-1])
        table = table[int(row_ptr[0]) : int(row_ptr[-1])].clone()
        table[:, 3].sub_(low).clamp_(min=NO_NODE)
        runs = Runs(((last - first) * self.layers, depth, height, width), row_ptr - row_ptr[0], table)
        nodes = Nodes._make([*(field[low:high] for field in self.nodes[:-1]), ptr - low])
        return Part(runs, nodes._replace(sample=nodes.sample - first), self.spacing[first:last])

    def keep(self, is_kept: Tensor) -> "Part":
        """Give the same regions, of which only some are nodes."""
        before = torch.nn.functional.pad(is_kept.cumsum(0), (1, 0))
        numbers = torch.nn.functional.pad(before[:-1].masked_fill(~is_kept, NO_NODE), (0, 1), value=NO_NODE)
        table = self.runs.table.clone()
        table[:, 3] = numbers[table[:, 3]]
        ptr = before[self.nodes.ptr.to(self.device)].cpu()
        nodes = Nodes._make([*(field[is_kept] for field in self.nodes[:-1]), ptr])
        return Part(self.runs._replace(table=table), nodes, self.spacing)


allow_records(Part, Runs, Nodes)


def stack_pointers(pointers: list[Tensor]) -> Tensor:
    """Join the `ptr` of several batches into that of one."""
    if len(pointers) == 1:
        return pointers[0]
    return torch.cat([pointers[0][:1], *(pointer.diff() for pointer in pointers)]).cumsum(0)


def argsort(keys: Tensor) -> Tensor:
    """On the CPU, NumPy's is far quicker."""
    return keys.argsort() if keys.device.type == "cuda" else torch.from_numpy(keys.numpy().argsort())


def sort_pairs(pairs: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """Order distinct (2, E) pairs of nodes, and (E,) columns with them, by source and then by target."""
    order = argsort(pairs[0] << 32 | pairs[1])
    return pairs.gather(1, order.expand(2, -1)), *(column.take(order) for column in columns)


def both_ways(pairs: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """Add the reverse of each pair, and sort."""
    return sort_pairs(torch.cat([pairs, pairs.flip(0)], 1), *(torch.cat([column, column]) for column in columns))
