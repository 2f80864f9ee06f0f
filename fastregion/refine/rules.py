"""The classical rules, which need no training. They work on regions, so they cost little more than finding those."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compiling import operator
from ..engine.contract import NO_VOID, Pixels, Rules, Spacing
from ..inputs.arrays import ArrayLike, Parts, is_list
from ..inputs.options import number, read_classes_first, read_rules, read_void, whole
from ..inputs.spacing import VOLUME_TOLERANCE, SpacingLike, read_spacing
from ..regions import Regions
from ..regions.labelling import find_part
from .pieces import fill_from_neighbours, is_surplus
from .scene import Adjacency, greatest


class Input(NamedTuple):
    """A batch, and the keywords that say how to read it."""

    batch: ArrayLike
    logits: bool
    num_classes: int | None
    instances: bool
    multilabel: bool
    connectivity: int | None
    spacing: SpacingLike
    ignore_index: int | None
    channel_axis: int | None


class Components(NamedTuple):
    """Every region of a batch, background and void too."""

    regions: Regions
    labels: Tensor  # (N,) numbered from 0, in the order of the values
    values: Tensor  # the class, id or void label that each number stands for

    def having(self, value: int) -> Tensor:
        return (self.values == value).take(self.labels)

    @property
    def is_void(self) -> Tensor:
        void = self.regions.rules.void
        return torch.zeros_like(self.labels, dtype=torch.bool) if void == NO_VOID else self.having(void)

    @property
    def volume(self) -> Tensor:
        return self.regions.area * self.regions.pixel_volume[self.regions.batch]


def _empty(batch: Any, *_: Any, multilabel: bool = False, channel_axis: int | None = None, **__: Any) -> Any:
    if is_list(batch):
        return [_empty(one[None], multilabel=multilabel, channel_axis=channel_axis)[0] for one in batch]
    samples, channels, *spatial = (batch.movedim(-1, 1) if channel_axis == -1 else batch).shape
    return batch.new_empty((samples, channels, *spatial) if multilabel else (samples, *spatial), dtype=torch.int64)


@operator(_empty)
def keep_largest(
    batch: ArrayLike,
    *,
    pieces: int = 1,
    classes: Iterable[int] | None = None,
    fill: bool = True,
    logits: bool = False,
    num_classes: int | None = None,
    instances: bool = False,
    multilabel: bool = False,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    ignore_index: int | None = None,
    channel_axis: int | None = None,
) -> Any:
    """Keep the largest connected components of each class, or of each id in an instance map.

    Args:
        batch: What `find_regions` takes. The keywords from `logits` on are as there. Void stays as it is.
        pieces: How many components of a class to keep.
        classes: The classes, ids or channels that the rule is for. None is all but the background.
        fill: A dropped region takes the class with which it shares most border. Otherwise it becomes 0.

    Returns:
        int64 (B, *spatial) labels, or with `multilabel` (B, C, *spatial) masks. A list gives a list.

    >>> labels = torch.tensor([[[[1, 1, 0, 2, 1, 2]]]])
    >>> keep_largest(labels, num_classes=3, classes=[1])
    tensor([[[1, 1, 0, 2, 2, 2]]])
    """
    pieces = whole(pieces, "pieces", 1, 2**62)

    def drops(found: Components, _: Callable[[], Adjacency]) -> Tensor:
        return is_surplus(found.regions.area, found.regions.batch * len(found.values) + found.labels, pieces)

    given = Input(batch, logits, num_classes, instances, multilabel, connectivity, spacing, ignore_index, channel_axis)
    return _apply(given, drops, classes, fill)


@operator(_empty)
def remove_small(
    batch: ArrayLike,
    min_size: int | None = None,
    *,
    min_volume: float | None = None,
    classes: Iterable[int] | None = None,
    fill: bool = True,
    logits: bool = False,
    num_classes: int | None = None,
    instances: bool = False,
    multilabel: bool = False,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    ignore_index: int | None = None,
    channel_axis: int | None = None,
) -> Any:
    """Drop small regions. The other arguments and the result are as in `keep_largest`.

    Args:
        min_size: A region of fewer pixels is dropped. An instance counts whole, connected or not.
        min_volume: A region of less volume, or in 2D less area, is dropped. It is in the spacing's unit.

    >>> remove_small(torch.tensor([[[[1, 1, 0, 2, 0]]]]), 2, num_classes=3)
    tensor([[[1, 1, 0, 0, 0]]])
    """
    if min_size is None and min_volume is None:
        raise TypeError("remove_small needs min_size, in pixels, or min_volume, in the spacing's unit.")
    size, volume = _read_limits(min_size, min_volume, "min", 0)

    def drops(found: Components, _: Callable[[], Adjacency]) -> Tensor:
        is_small = found.regions.area < size
        return is_small | (found.volume < volume * (1 - VOLUME_TOLERANCE)) if volume else is_small

    given = Input(batch, logits, num_classes, instances, multilabel, connectivity, spacing, ignore_index, channel_axis)
    return _apply(given, drops, classes, fill, splits_ids=False)


@operator(_empty)
def fill_holes(
    batch: ArrayLike,
    *,
    max_size: int | None = None,
    max_volume: float | None = None,
    logits: bool = False,
    num_classes: int | None = None,
    instances: bool = False,
    multilabel: bool = False,
    connectivity: int | None = 1,
    spacing: SpacingLike = None,
    ignore_index: int | None = None,
    channel_axis: int | None = None,
) -> Any:
    """Give each hole the class with which it shares most border. The rest is as in `keep_largest`.

    A hole is a region of background that reaches neither the image's edge nor void.

    Args:
        max_size: A hole of more pixels stays.
        max_volume: A hole of more volume, or in 2D more area, stays. It is in the spacing's unit.
        connectivity: That of the background. With 1, as in SciPy, a ring that is joined only by corners is closed.

    >>> fill_holes(torch.tensor([[[[0, 1, 0], [1, 0, 1], [0, 1, 0]]]]), num_classes=2)[0, 1]
    tensor([1, 1, 1])
    """
    size, volume = _read_limits(max_size, max_volume, "max", math.inf)

    def drops(found: Components, adjacency: Callable[[], Adjacency]) -> Tensor:
        source, target, _ = adjacency()
        leads_out = (source == target) | found.is_void.take(target)
        is_hole = (greatest(leads_out.long(), source, len(found.labels)) == 0) & (found.regions.area <= size)
        return is_hole & (found.volume <= volume * (1 + VOLUME_TOLERANCE)) if volume < math.inf else is_hole

    given = Input(batch, logits, num_classes, instances, multilabel, connectivity, spacing, ignore_index, channel_axis)
    return _apply(given, drops, None, fill=True, is_for_background=True)


def _read_limits(size: int | None, volume: float | None, side: str, default: float) -> tuple[float, float]:
    if volume is not None and not number(volume, f"{side}_volume") >= 0:
        raise ValueError(f"{side}_volume is {volume}, but must be at least 0.")
    pixels = default if size is None else whole(size, f"{side}_size", 0, 2**62)
    return pixels, default if volume is None else float(volume)


def _apply(
    given: Input,
    drops: Callable[[Components, Callable[[], Adjacency]], Tensor],
    classes: Iterable[int] | None,
    fill: bool,
    splits_ids: bool = True,
    is_for_background: bool = False,
) -> Any:
    batch, logits, num_classes, instances, multilabel, connectivity, spacing, ignore_index, channel_axis = given
    if is_list(batch) and not batch:
        return []
    inputs = read_classes_first(batch, channel_axis, logits or multilabel)
    rules = read_rules(inputs, logits, num_classes, instances, multilabel, 1, connectivity, None)
    rules = rules._replace(has_means=False, void=NO_VOID if rules.is_scores else read_void(ignore_index))
    if instances and not splits_ids:
        rules = rules._replace(connectivity=0)
    sizes, channels = read_spacing(spacing, inputs.samples, inputs.ndim, batch), inputs.pixels[0].tensor.shape[1]
    low, high = (-(2**63), 2**63 - 1) if instances else (0, (channels if multilabel else rules.classes) - 1)
    chosen = None if classes is None else [whole(label, "a class in classes", low, high) for label in classes]

    def apply(inputs: Parts, chosen: list[int] | None) -> Any:
        found = _find_components(inputs, rules, sizes)
        adjacency = cache(lambda: Adjacency.of(found.regions))
        if chosen is None:
            is_chosen = found.values == 0 if is_for_background else found.values != 0
        else:
            is_chosen = torch.isin(found.values, found.values.new_tensor(chosen))
        dropped = drops(found, adjacency) & is_chosen.take(found.labels) & ~found.is_void
        maps = found.regions.paint(_refilled(found, dropped, adjacency if fill and dropped.any() else None))
        return [one.to(inputs.device) for one in maps] if inputs.is_list else maps.to(inputs.device)

    if not multilabel:
        return apply(inputs, chosen)
    masks = [
        apply(_channel(inputs, channel), None if chosen is None or channel in chosen else [])
        for channel in range(channels)
    ]
    return [torch.stack(one) for one in zip(*masks, strict=True)] if inputs.is_list else torch.stack(masks, 1)


def _channel(inputs: Parts, channel: int) -> Parts:
    return inputs._replace(pixels=[Pixels(pixels.upright()[:, channel, None]) for pixels in inputs.pixels])


def _find_components(inputs: Parts, rules: Rules, sizes: Spacing) -> Components:
    with torch.no_grad():
        parts = [find_part(rules, *part, None) for part in zip(inputs.pixels, inputs.by_part(sizes), strict=True)]
    regions = Regions(parts, rules, inputs.ndim, inputs.is_list, parts[0].device)
    if regions.id is not None:
        return Components(regions, *reversed(regions.id.unique(return_inverse=True)))
    values = torch.arange(rules.classes + 1, device=regions.device)
    return Components(regions, regions.pred, values.masked_fill(values == rules.classes, rules.void))


def _refilled(found: Components, dropped: Tensor, adjacency: Callable[[], Adjacency] | None) -> Tensor:
    """Give each node's new value. Void gives its value to no neighbour."""
    if adjacency is None:
        return found.values.take(found.labels).masked_fill(dropped, 0)
    edges = adjacency()
    if found.regions.rules.void != NO_VOID:
        leads_to_void = found.is_void.take(edges.target)
        edges = Adjacency(*(field[~leads_to_void] for field in edges))
    # Label 0 is what a node with no kept neighbour gets, so it must stand for the background.
    values = torch.nn.functional.pad(found.values, (1, 0))
    labels = (found.labels + 1).masked_fill(found.having(0), 0)
    return values.take(fill_from_neighbours(edges, labels, dropped))
