"""The classical rules, which need no training. They work on regions, so they cost little more than finding those."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..graphs import Regions, find_regions
from ..inputs.arrays import ArrayLike, is_list
from ..inputs.options import whole
from ..inputs.spacing import SpacingLike
from .pieces import fill_from_neighbours, ranks
from .scene import Scene, read_scene


@torch.compiler.disable
def keep_largest(
    batch: ArrayLike,
    *,
    pieces: int = 1,
    classes: Iterable[int] | None = None,
    fill: bool = True,
    logits: bool = False,
    num_classes: int | None = None,
    spacing: SpacingLike = None,
) -> Any:
    """Keep the largest regions of each class. Give int64 (B, *spatial) labels, or a list for a list.

    Args:
        batch: What `build_graphs` takes, with `logits`, `num_classes` and `spacing` as there.
        pieces: How many regions of a class to keep.
        classes: The classes that the rule is for. None is all but 0.
        fill: A dropped region takes the class with which it shares most border. Otherwise it becomes 0.

    >>> labels = torch.tensor([[[[1, 1, 0, 2, 1, 2]]]])
    >>> keep_largest(labels, num_classes=3, classes=[1])
    tensor([[[1, 1, 0, 2, 2, 2]]])
    """
    pieces = whole(pieces, "pieces", 1)
    regions = find_regions(batch, logits=logits, num_classes=num_classes, spacing=spacing, min_size=1)
    places = ranks(regions.area, regions.batch * regions.x.shape[1] + regions.pred)
    return _drop(batch, regions, (places >= pieces) & _is_among(regions, classes), fill)


@torch.compiler.disable
def remove_small(
    batch: ArrayLike,
    min_size: int,
    *,
    classes: Iterable[int] | None = None,
    fill: bool = True,
    logits: bool = False,
    num_classes: int | None = None,
    spacing: SpacingLike = None,
) -> Any:
    """Drop the regions of fewer than `min_size` pixels. The other arguments and the result are as in `keep_largest`.

    >>> remove_small(torch.tensor([[[[1, 1, 0, 2, 0]]]]), 2, num_classes=3)
    tensor([[[1, 1, 0, 0, 0]]])
    """
    min_size = whole(min_size, "min_size", 0, 2**62)
    regions = find_regions(batch, logits=logits, num_classes=num_classes, spacing=spacing, min_size=1)
    return _drop(batch, regions, (regions.area < min_size) & _is_among(regions, classes), fill)


@torch.compiler.disable
def fill_holes(
    batch: ArrayLike, *, logits: bool = False, num_classes: int | None = None, spacing: SpacingLike = None
) -> Any:
    """Fill each region of class 0 that does not reach the image's edge from its neighbours, as `keep_largest` does.

    >>> fill_holes(torch.tensor([[[[0, 1, 1, 1], [0, 1, 0, 1], [0, 1, 1, 1]]]]), num_classes=2)[0, 1]
    tensor([0, 1, 1, 1])
    """
    regions = find_regions(batch, logits=logits, num_classes=num_classes, spacing=spacing, min_size=1)
    scene = read_scene(regions)
    return _drop(batch, regions, (regions.pred == 0) & ~scene.is_outside.to(regions.device), True, scene)


def _is_among(regions: Regions, classes: Iterable[int] | None) -> Tensor:
    if classes is None:
        return regions.pred > 0
    chosen = [whole(label, "a class in classes", 0, regions.x.shape[1] - 1) for label in classes]
    return torch.isin(regions.pred, torch.tensor(chosen, dtype=torch.int64, device=regions.device))


def _drop(batch: ArrayLike, regions: Regions, dropped: Tensor, fill: bool, scene: Scene | None = None) -> Any:
    if is_list(batch) and not batch:
        return []
    if not fill or not dropped.any():
        return regions.relabel(regions.pred.masked_fill(dropped, 0))
    scene = scene or read_scene(regions)
    return regions.relabel(fill_from_neighbours(scene, scene.pred, dropped.to(scene.pred.device)))
