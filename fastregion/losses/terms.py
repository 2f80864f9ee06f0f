"""The losses' own terms. Each takes (B, K, *spatial) probabilities and masks of the foreground classes.

Each class of each sample is worked on as a sample of its own, a layer. The component terms give their slope beside
their value. Then nothing outside them has a size that depends on the data, and a compiled model can hold them whole.
"""

from typing import Any

import torch
from torch import Tensor

from ..compiling import as_tuple, operator
from ..inputs.spacing import SpacingLike, read_steps
from ..metrics import distance_transform
from ..regions import Regions, find_regions


def _layers(maps: Tensor) -> Tensor:
    return maps.detach().flatten(0, 1).unsqueeze(1)


def _layer_steps(spacing: SpacingLike, maps: Tensor) -> Any:
    return read_steps(spacing, len(maps), maps.ndim - 2).repeat(maps.shape[1], 0)


def _components(masks: Tensor, connectivity: int | None, steps: Any = None) -> Regions:
    return find_regions(masks, num_classes=2, skip_classes=[0], connectivity=connectivity, spacing=steps)


def _shares(layer: Tensor, probs: Tensor) -> Tensor:
    """Give each component's weight in the mean over a sample's components, and then over the samples."""
    sample = layer // probs.shape[1]
    return 1 / (sample.bincount()[sample] * len(probs)).double()


def _empty(probs: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return probs.new_empty(()), probs.new_empty(probs.shape)


@operator(_empty, as_tuple)
def blob_term(probs: Tensor, masks: Tensor, connectivity: int | None) -> Any:
    """One minus each component's Dice, with the other components of its class masked out."""
    layers, masks = _layers(probs), _layers(masks)
    blobs = _components(masks, connectivity)
    inside = blobs.pool(layers, "sum")[:, 0].double()
    outside = layers.masked_fill(masks, 0).flatten(1).sum(1)[blobs.batch]
    share, total = _shares(blobs.batch, probs), inside + outside + blobs.area
    slope_inside, slope_outside = -2 * share * (outside + blobs.area) / total**2, 2 * share * inside / total**2
    slope_outside = torch.segment_reduce(slope_outside, "sum", offsets=blobs.ptr, unsafe=True).to(probs.dtype)
    painted = blobs.paint(slope_inside.to(probs.dtype)).flatten(1)
    slope = painted.where(masks.flatten(1), slope_outside[:, None])
    return (share @ (1 - 2 * inside / total)).to(probs.dtype), slope.view(probs.shape)


@operator(_empty, as_tuple)
def voronoi_term(probs: Tensor, masks: Tensor, connectivity: int | None, spacing: SpacingLike) -> Any:
    """One minus each component's Dice, over the pixels that are nearer to it than to any other of its class."""
    layers, masks = _layers(probs), _layers(masks)
    present = masks.flatten(1).view(torch.uint8).amax(1).nonzero()[:, 0]  # most patches lack most classes
    if not len(present):
        return probs.new_zeros(()), probs.new_zeros(probs.shape)
    if lacks_some := len(present) < len(masks):
        layers, masks = layers.index_select(0, present), masks.index_select(0, present)
    blobs = _components(masks, connectivity, _layer_steps(spacing, probs)[present.tolist()])
    cells = find_regions(blobs.nearest(torch.int32).add_(1)[:, None], instances=True)
    assert cells.id is not None
    inside, owner = blobs.pool(layers, "sum")[:, 0].double(), cells.id - 1
    share = _shares(present[blobs.batch], probs)
    total = blobs.area + cells.pool(layers, "sum")[owner.argsort(), 0].double()
    slope = cells.paint((2 * share * inside / total**2)[owner].to(probs.dtype))
    slope -= blobs.paint((2 * share / total).to(probs.dtype))
    if lacks_some:
        slope = probs.new_zeros(probs.shape).flatten(0, 1).index_copy_(0, present, slope)
    return (share @ (1 - 2 * inside / total)).to(probs.dtype), slope.view(probs.shape)


@operator(lambda probs, *_: probs.new_empty(probs.shape))
def distance_weights(probs: Tensor, masks: Tensor, alpha: float, spacing: SpacingLike) -> Tensor:
    """Each pixel's distance to the predicted and to the true boundary, to a power. No boundary counts as 0."""
    steps, weights = _layer_steps(spacing, probs), probs.new_zeros(probs.shape)
    for mask in _layers(probs)[:, 0] > 0.5, _layers(masks)[:, 0]:
        inward, outward = (
            distance_transform(side.double() if probs.dtype == torch.float64 else side, steps) for side in (mask, ~mask)
        )
        weights += inward.add_(outward).nan_to_num_(posinf=0).pow_(alpha).view(probs.shape)
    return weights
