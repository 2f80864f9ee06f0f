"""The regions of a batch, with their pixels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine import engine_for
from ..engine.contract import NO_NODE, Nodes, Runs, Spacing


class Part(NamedTuple):
    """What one call to the engine found. Its nodes and samples are numbered from 0."""

    runs: Runs
    nodes: Nodes
    spacing: Spacing


def stack_pointers(pointers: list[Tensor]) -> Tensor:
    """Join the `ptr` of several batches into that of one."""
    if len(pointers) == 1:
        return pointers[0]
    return torch.cat([pointers[0][:1], *(pointer.diff() for pointer in pointers)]).cumsum(0)


def _argsort(keys: Tensor) -> Tensor:
    """On the CPU, NumPy's is far quicker."""
    return keys.argsort() if keys.device.type == "cuda" else torch.from_numpy(keys.numpy().argsort())


class Regions:
    """What `find_regions` gives: a column for each property, with a row for each node.

    Attributes:
        x: (N, C) mean probabilities. Gradients flow from it to the batch.
        pred: (N,) classes.
        area: (N,) pixel counts.
        pos: (N, ndim) centroids, times the spacing.
        box: (N, 2, ndim) bounding boxes in pixels: the lowest corner, and one past the highest.
        batch: (N,) the sample of each node.
        ptr: (B + 1,) the first node of each sample.
        spacing: (B, ndim) pixel sizes.
        y: (N,) the most common true class, or None without a `target`.
        votes: (N, C) the pixels of each true class, or None without a `target`.
    """

    def __init__(self, parts: list[Part], ndim: int, is_list: bool, device: torch.device) -> None:
        self.parts, self.ndim, self.is_list, self.device = parts, ndim, is_list, device
        self.host_ptr = stack_pointers([part.nodes.ptr for part in parts])
        self.x = self.join([part.nodes.mean for part in parts])
        self.pred = self.join([part.nodes.label for part in parts])
        self.area = self.join([part.nodes.area for part in parts])
        self.pos = self.join([part.nodes.centroid[:, 3 - ndim :].to(self.x.dtype).contiguous() for part in parts])
        self.batch = self.join([part.nodes.sample + at if at else part.nodes.sample for at, part in enumerate(parts)])
        self.ptr = self.host_ptr.to(device, non_blocking=True)
        self.votes = self.y = None
        if parts[0].nodes.votes.shape[1]:
            self.votes = self.join([part.nodes.votes for part in parts])
            most, winner = self.votes.max(1)
            self.y = winner.masked_fill_(most == 0, -100)

    def __len__(self) -> int:
        return len(self.pred)

    def __repr__(self) -> str:
        return f"Regions(samples={len(self.ptr) - 1}, nodes={len(self)}, classes={self.x.shape[1]})"

    @cached_property
    def box(self) -> Tensor:
        return self.join([part.nodes.box[:, :, 3 - self.ndim :] for part in self.parts])

    @cached_property
    def spacing(self) -> Tensor:
        sizes = torch.cat([torch.from_numpy(part.spacing[:, 3 - self.ndim :]) for part in self.parts])
        return sizes.to(self.device, self.x.dtype, non_blocking=True)

    def beside_engine(self) -> "Regions":
        """Give the same regions on the device that worked on them: the CPU, for a device with no engine of its own."""
        device = self.parts[0].runs.table.device
        return self if device == self.device else Regions(self.parts, self.ndim, self.is_list, device)

    def join(self, tensors: list[Tensor], dim: int = 0) -> Tensor:
        """Join one tensor from each part, on the device that the batch came from."""
        joined = tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)
        return joined if joined.device == self.device else joined.to(self.device)

    def join_pairs(self, pairs: list[Tensor]) -> Tensor:
        """Join one (2, E) tensor of node numbers from each part."""
        if len(pairs) > 1:
            pairs = [part + first for part, first in zip(pairs, self.host_ptr.tolist(), strict=False)]
        return self.join(pairs, 1)

    def node_map(self) -> Any:
        """Give each pixel's node as int64 (B, *spatial), or -1 where its region has none. A list gives a list."""
        return self.paint(torch.arange(len(self), device=self.device), NO_NODE)

    def paint(self, values: Tensor, fill: float = 0) -> Any:
        """Spread (N,) or (N, K) values over the pixels, as (B, *spatial) or (B, K, *spatial).

        Pixels whose region has no node get `fill`. Gradients flow back to `values`.
        """
        self._check_rows(values)
        if values.requires_grad and torch.is_grad_enabled():
            table = torch.cat([values, values.new_full((1, *values.shape[1:]), fill)])
            if self.is_list:
                return [table[nodes].movedim(-1, 0) if values.ndim == 2 else table[nodes] for nodes in self.node_map()]
            return table[self.node_map()].movedim(-1, 1) if values.ndim == 2 else table[self.node_map()]
        return self._paint(values.detach(), lambda rows: rows.new_full((self.x.shape[1], rows.shape[1]), fill))

    def relabel(self, labels: Tensor) -> Any:
        """Give the label maps in which each node has its class from (N,) `labels`, and all else keeps its own."""
        self._check_rows(labels)
        classes, is_integer = self.x.shape[1], not labels.is_floating_point() and labels.dtype != torch.bool
        if labels.ndim != 1 or not is_integer or torch.iinfo(labels.dtype).max < classes - 1:
            raise ValueError(
                f"labels has dtype {labels.dtype} and shape {tuple(labels.shape)}, but must be ({len(self)},) "
                f"integers that hold {classes} classes."
            )
        return self._paint(labels, lambda rows: torch.arange(classes, device=rows.device).to(rows.dtype)[:, None])

    def touching(self, frame: bool = False) -> tuple[Tensor, Tensor]:
        """Give the (2, E) pairs of nodes that share a face, both ways round and sorted, and their (E,) shared borders.

        A border is a length in 2D and an area in 3D, in the units of the spacing. With `frame`, a node on the edge of
        the image is also paired with itself, for its border there.
        """
        all_pairs, borders = [], []
        for runs, nodes, spacing in self.parts:
            pairs, faces = engine_for(runs.table.device).touch(runs, len(nodes.label), self.ndim)
            sizes = spacing[:, 3 - self.ndim :]
            face_areas = torch.from_numpy(sizes.prod(1, keepdims=True) / sizes).to(faces.device, non_blocking=True)
            face_areas = face_areas.index_select(0, nodes.sample.take(pairs[0]))
            border = torch.stack([faces[:, axis] * face_areas[:, axis] for axis in range(-self.ndim, 0)]).sum(0)
            is_between = pairs[0] != pairs[1]
            kept = torch.cat([is_between, is_between | frame]).nonzero()[:, 0]
            pairs = torch.cat([pairs, pairs.flip(0)], 1)
            order = kept.take(_argsort((pairs[0] * len(nodes.label) + pairs[1]).take(kept)))
            all_pairs.append(pairs.gather(1, order.expand(2, -1)))
            borders.append(torch.cat([border, border]).take(order).to(self.x.dtype))
        return self.join_pairs(all_pairs), self.join(borders)

    def _check_rows(self, values: Tensor) -> None:
        if not isinstance(values, Tensor) or values.is_complex():
            raise TypeError("the values to paint must be a tensor of real numbers.")
        if values.ndim not in (1, 2) or len(values) != len(self):
            raise ValueError(
                f"the values have shape {tuple(values.shape)}, but must be ({len(self)},) or ({len(self)}, K)."
            )

    def _paint(self, values: Tensor, others: Callable[[Tensor], Tensor]) -> Any:
        maps = []
        for part, rows in zip(self.parts, values.split([len(part.nodes.label) for part in self.parts]), strict=True):
            runs, device = part.runs, part.runs.table.device
            rows = (rows[:, None] if rows.ndim == 1 else rows).to(device)
            painted = engine_for(device).paint(runs, rows, others(rows))
            maps.append(painted.view(runs.shape[0], *values.shape[1:], *runs.shape[-self.ndim :]).to(self.device))
        return [painted[0] for painted in maps] if self.is_list else maps[0]
