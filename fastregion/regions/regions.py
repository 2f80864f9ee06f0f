"""`Regions`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..compiling import breaks_graph
from ..engine import working_device
from ..engine.contract import NO_NODE, Pixels, Relation, Rules
from ..inputs.arrays import ArrayLike, with_channels
from ..inputs.options import whole
from . import contacts, measure
from .operators import paint
from .parts import Part, stack_pointers
from .pool import pool, read_features, read_reductions

if TYPE_CHECKING:
    from torch_geometric.data import Batch

NO_TARGET = -100  # which torch's losses leave out


class Regions:
    """What `find_regions` gives: a column for each property, with a row for each node.

    `len(regions)` counts the nodes. `regions[i]` and `regions[i:j]` give samples, as a batch of their own.

    Attributes:
        x: (N, C) mean probabilities. Gradients flow from it to the batch. For instances it has no columns.
        pred: (N,) classes. For instances it is 1.
        id: (N,) the ids of instances, or None.
        area: (N,) pixel counts.
        pos: (N, ndim) centroids, times the spacing.
        box: (N, 2, ndim) bounding boxes in pixels: the lowest corner, and one past the highest.
        batch: (N,) the sample of each node.
        ptr: (B + 1,) the first node of each sample.
        spacing: (B, ndim) pixel sizes.
        y: (N,) the most common true class, or None without a `target`. For overlapping classes it is (N, C), 0 or 1.
        votes: (N, C) the pixels of each true class, or None without a `target`. For overlapping classes it is
            (N, C, 2): the pixels outside and inside each.
    """

    def __init__(
        self, parts: list[Part], rules: Rules, ndim: int, is_list: bool, device: torch.device, channels: int = 0
    ) -> None:
        """`channels` counts the classes if they overlap. Each is then found by itself, by the same `rules`."""
        self.parts, self.rules, self.channels = parts, rules, channels
        self.ndim, self.is_list, self.device = ndim, is_list, device
        self.host_ptr = stack_pointers([part.nodes.ptr for part in parts])
        self.x = self.join([part.nodes.mean for part in parts])
        self.pred, self.id = self.join([part.nodes.label for part in parts]), None
        if rules.kind == "ids":
            self.pred, self.id = torch.ones_like(self.pred), self.pred
        self.area = self.join([part.nodes.area for part in parts])
        self.pos = self.join([part.nodes.centroid[:, 3 - ndim :].to(self.x.dtype).contiguous() for part in parts])
        self.batch = self.join([part.nodes.sample + at if at else part.nodes.sample for at, part in enumerate(parts)])
        self.ptr = self.host_ptr.to(device, non_blocking=True)
        self.votes = self.y = None
        if parts[0].nodes.votes.shape[1]:
            self.votes = self.join([part.nodes.votes for part in parts])
            most, winner = self.votes.max(-1)
            self.y = winner.masked_fill_(most == 0, NO_TARGET)

    def __len__(self) -> int:
        return self.pred.shape[0]

    def __repr__(self) -> str:
        kind = "instances=True" if self.id is not None else f"classes={self.channels or self.rules.classes}"
        return f"Regions(samples={len(self.ptr) - 1}, nodes={len(self)}, {kind})"

    @breaks_graph
    def __getitem__(self, index: int | slice) -> "Regions":
        count = len(self.host_ptr) - 1
        try:
            chosen = range(count)[index if isinstance(index, slice) else whole(index, "the index", -(2**63))]
        except IndexError:
            raise IndexError(f"there is no sample {index} in a batch of {count}.") from None
        chosen = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        if chosen.step != 1:
            raise ValueError(f"the slice has a step of {chosen.step}, but the samples must follow one another.")
        first, last = chosen.start, chosen.start + len(chosen)
        rows = slice(int(self.host_ptr[first]), int(self.host_ptr[last]))
        if self.is_list and chosen:
            return self._with(self.parts[first:last], True, self.device, rows)
        return self._with([self.parts[0].cut(*((first, last) if chosen else (0, 0)))], False, self.device, rows)

    def __iter__(self) -> Iterator["Regions"]:
        return (self[index] for index in range(len(self.host_ptr) - 1))

    @breaks_graph
    def to(self, device: torch.device | str | int) -> "Regions":
        """Give the same regions on a device. Gradients still flow from `x` to the batch."""
        place = torch.empty(0, device=device).device  # "cuda" gets its index
        return self._with([part.to(working_device(place)) for part in self.parts], self.is_list, place, slice(None))

    def beside_engine(self) -> "Regions":
        """Give the same regions on the device that worked on them: the CPU, for a device with no engine of its own."""
        device = self.parts[0].device
        return self if device == self.device else self._with(self.parts, self.is_list, device, slice(None))

    def _with(self, parts: list[Part], is_list: bool, device: torch.device, rows: slice) -> "Regions":
        regions = Regions(parts, self.rules, self.ndim, is_list, device, self.channels)
        regions.x = self.x[rows].to(device)  # the caller may have replaced these
        regions.y = None if self.y is None else self.y[rows].to(device)
        return regions

    @property
    def box(self) -> Tensor:
        return self.join([part.nodes.box[:, :, 3 - self.ndim :] for part in self.parts])

    @property
    def has_void(self) -> bool:
        """Whether any pixel of the batch is void."""
        return any(bool((part.runs.table[:, 2] == self.rules.classes).any()) for part in self.parts)

    @property
    def spacing(self) -> Tensor:
        sizes = torch.cat([torch.from_numpy(part.spacing[:, 3 - self.ndim :]) for part in self.parts])
        return sizes.to(self.device, self.pos.dtype, non_blocking=True)

    @property
    def pixel_volume(self) -> Tensor:
        """The (B,) float64 volume of one pixel of each sample, or in 2D its area."""
        volumes = np.concatenate([part.spacing[:, -self.ndim :].prod(1) for part in self.parts])
        return torch.from_numpy(volumes).to(self.device, non_blocking=True)

    def join(self, tensors: list[Tensor], dim: int = 0) -> Tensor:
        """Join one tensor from each part, on the device that the batch came from."""
        joined = tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)
        return joined if joined.device == self.device else joined.to(self.device)

    def join_pairs(self, pairs: list[Tensor], other: "Regions | None" = None) -> Tensor:
        """Join one (2, E) tensor of node numbers from each part. Their second row may number the nodes of `other`."""
        if len(pairs) > 1:
            firsts = torch.stack([self.host_ptr, (self if other is None else other).host_ptr]).to(pairs[0].device)
            pairs = [part + firsts[:, at, None] for at, part in enumerate(pairs)]
        return self.join(pairs, 1)

    def pool(
        self, features: ArrayLike, reduce: str | Sequence[str] = "mean", *, channel_axis: int | None = None
    ) -> Tensor:
        """Reduce features over the pixels of each node. Gradients flow back to the features.

        Args:
            features: (B, F, *spatial), or a list of (F, *spatial). A coarser grid counts as if it were enlarged by
                `interpolate(mode="nearest")`.
            reduce: "mean", "sum", "min", "max" or "std" (of the population). A tuple joins several, in its order.
            channel_axis: 1 or -1. None is 1, and refuses a shape that looks channels-last.

        Returns:
            (N, F) for each reduction, in float32, or float64 for float64 features.

        >>> from fastregion import find_regions
        >>> cells = find_regions(torch.tensor([[[[5, 5, 0, 9]]]]), instances=True)
        >>> cells.pool(torch.tensor([[[[1.0, 3.0, 8.0, 4.0]]]]), ("mean", "max"))
        tensor([[2., 3.],
                [4., 4.]])
        """
        names = read_reductions(reduce)
        tensors = read_features(features, self.parts, self.ndim, "features", channel_axis, is_coarse=True)
        dtype, tables = Pixels(tensors[0]).float_dtype, []
        for part, tensor in zip(self.parts, tensors, strict=True):
            columns = [column.to(dtype) for column in pool(part, tensor, names)]
            tables.append(columns[0] if len(columns) == 1 else torch.cat(columns, 1))
        return self.join(tables)

    @breaks_graph
    def measure(self, image: ArrayLike = None) -> measure.Columns:
        """Give a table with a row for each node, as a dict of NumPy columns that `pandas.DataFrame` takes.

        Args:
            image: (B, *spatial) or (B, F, *spatial) intensities, or a list of samples. Adds their mean, standard
                deviation, minimum and maximum.

        >>> from fastregion import find_regions
        >>> table = find_regions(torch.tensor([[[[5, 5, 0, 9]]]]), instances=True, spacing=0.5).measure()
        >>> table["id"], table["volume"], table["surface"]
        (array([5, 9]), array([0.5 , 0.25]), array([3., 2.]))
        """
        tables = [measure.shapes(part, self.ndim) for part in self.parts]
        if self.rules.is_scores:
            for table, (_, nodes, _) in zip(tables, self.parts, strict=True):
                table["confidence"] = nodes.mean.gather(1, nodes.label[:, None])[:, 0].numpy(force=True)
        if image is not None:
            images = read_features(with_channels(image, self.ndim, "image"), self.parts, self.ndim, "image")
            for table, part, one in zip(tables, self.parts, images, strict=True):
                table |= measure.intensities(part, one)
        names = {"sample": self.batch} | ({"class": self.pred} if self.id is None else {"id": self.id})
        columns = {name: column.numpy(force=True).copy() for name, column in names.items()}
        return columns | {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    @breaks_graph
    def graph(
        self,
        edges: str = "complete",
        *,
        k: int | None = None,
        distance: float | None = None,
        relation: Relation = "minmax",
        scale: float | None = None,
        radius: float | None = None,
        features: ArrayLike = None,
    ) -> "Batch":
        """Join the nodes of each sample into a PyG batch: the second half of `build_graphs`, which explains the rest.

        >>> from fastregion import find_regions
        >>> cells = find_regions(torch.tensor([[[[5, 6, 0, 9]]]]), instances=True)
        >>> cells.graph("touching").edge_index
        tensor([[0, 1],
                [1, 0]])
        """
        from ..graphs.connect import connect, read_edge_spec  # PyG takes seconds to import

        return connect(self, read_edge_spec(edges, k, distance, relation, scale, radius), features)

    def touching(self, frame: bool = False) -> tuple[Tensor, Tensor]:
        """Give the (2, E) pairs of nodes that share a face, both ways round and sorted, and their (E,) shared borders.

        A border is a length in 2D and an area in 3D, in the units of the spacing. With `frame`, a node on the edge of
        the image is also paired with itself, for its border there. Nodes that overlap touch too, and their border
        runs between the pixels that only one of the two covers.
        """
        found = [contacts.touching(part, self.ndim, frame) for part in self.parts]
        return self.join_pairs([one[0] for one in found]), self.join([one[1].to(self.pos.dtype) for one in found])

    def overlap(self, other: "Regions") -> tuple[Tensor, Tensor]:
        """Give the sorted (2, P) pairs of a node here and one of `other` that share pixels, and their (P,) counts.

        >>> from fastregion import find_regions
        >>> one, other = (find_regions(torch.tensor([[[row]]]), instances=True) for row in ([1, 1, 2], [0, 4, 4]))
        >>> one.overlap(other)
        (tensor([[0, 1],
                [0, 0]]), tensor([1, 1]))
        """
        if not isinstance(other, Regions):
            raise TypeError(f"other is a {type(other).__name__}, but must be what find_regions gives.")
        if self.ptr.shape != other.ptr.shape or self.device != other.device:
            raise ValueError(
                f"these regions have {len(self.ptr) - 1} samples on {self.device}, but the others have "
                f"{len(other.ptr) - 1} on {other.device}. They must be of the same batch."
            )
        ours, theirs = self.parts, other.parts
        if len(ours) != len(theirs):
            ours, theirs = ([sample.parts[0] for sample in side] for side in (self, other))
        for one, beside in zip(ours, theirs, strict=True):
            size, other_size = one.runs.shape[-self.ndim :], beside.runs.shape[-other.ndim :]
            if size != other_size:
                raise ValueError(f"these regions lie in {size}, but the others in {other_size}. They need one grid.")
        found = [contacts.overlap(one, beside) for one, beside in zip(ours, theirs, strict=True)]
        return self.join_pairs([one[0] for one in found], other), self.join([one[1] for one in found])

    def node_map(self) -> Any:
        """Give each pixel's node as int64 (B, *spatial), or -1 where its region has none. A list gives a list.

        For overlapping classes, this and the other maps have an axis of classes after the first.
        """
        return self.paint(torch.arange(self.pred.shape[0], device=self.device), NO_NODE)

    def nearest(self, dtype: torch.dtype = torch.int64) -> Any:
        """Give each pixel's nearest node, by the spacing, as `node_map` does. It is -1 in a sample with no node.

        `dtype` may also be int32, which is quicker.

        >>> from fastregion import find_regions
        >>> find_regions(torch.tensor([[[[5, 0, 0, 9, 0]]]]), instances=True).nearest()
        tensor([[[0, 0, 1, 1, 1]]])
        """
        if dtype not in (torch.int32, torch.int64):
            raise ValueError(f"dtype is {dtype}, but must be torch.int32 or torch.int64.")
        maps: list[Tensor] = []
        first = 0
        for part in self.parts:
            nodes = contacts.nearest(part, self.rules.classes).to(dtype)
            maps.append(torch.where(nodes < 0, nodes, nodes + first) if maps else nodes)
            first += part.size
        return self._as_maps(maps, ())

    def paint(self, values: Tensor, fill: float = 0) -> Any:
        """Spread (N,) or (N, K) values over the pixels, as (B, *spatial) or (B, K, *spatial).

        Pixels whose region has no node get `fill`. Gradients flow back to `values`.
        """
        self._check_rows(values)
        rows = values[:, None] if values.ndim == 1 else values
        return self._paint(rows, rows.new_full((self.rules.classes + 1, rows.shape[1]), fill), values.shape[1:])

    def relabel(self, labels: Tensor) -> Any:
        """Give the label maps in which each node has its class from (N,) `labels`, and all else keeps its own.

        In an instance map, what has no node becomes 0. Void stays void. Overlapping classes give their masks, in
        which a node's label is 1 to keep it and 0 to drop it.
        """
        self._check_rows(labels)
        classes, void = self.rules.classes, self.rules.void_id
        is_integer = not labels.is_floating_point() and labels.dtype != torch.bool
        limits = torch.iinfo(labels.dtype if is_integer else torch.int8)
        if labels.ndim != 1 or not is_integer or limits.max < max(classes - 1, void) or void < limits.min:
            raise ValueError(
                f"labels has dtype {labels.dtype} and shape {tuple(labels.shape)}, but must be ({len(self)},) "
                f"integers that hold {classes} classes{f' and the void label {void}' if void else ''}."
            )
        others = torch.arange(classes + 1, device=labels.device)
        others = (others if self.id is None else others * 0).masked_fill(others == classes, void)
        return self._paint(labels[:, None], others.to(labels.dtype)[:, None], ())

    def _check_rows(self, values: Tensor) -> None:
        if not isinstance(values, Tensor) or values.is_complex():
            raise TypeError("the values to paint must be a tensor of real numbers.")
        if values.ndim not in (1, 2) or values.shape[0] != self.pred.shape[0]:
            raise ValueError(
                f"the values have shape {tuple(values.shape)}, but must be ({len(self)},) or ({len(self)}, K)."
            )

    def _paint(self, rows: Tensor, others: Tensor, columns: tuple[int, ...]) -> Any:
        device = self.parts[0].device
        own, others = rows.to(device).split([part.size for part in self.parts]), others.to(device)
        return self._as_maps(
            [paint(part.runs, one, others) for part, one in zip(self.parts, own, strict=True)], columns
        )

    def _as_maps(self, maps: list[Tensor], columns: tuple[int, ...]) -> Any:
        middle = (self.channels, *columns) if self.channels else columns
        maps = [
            one.view(part.samples, *middle, *part.runs.shape[-self.ndim :]).to(self.device)
            for part, one in zip(self.parts, maps, strict=True)
        ]
        return [one[0] for one in maps] if self.is_list else maps[0]
