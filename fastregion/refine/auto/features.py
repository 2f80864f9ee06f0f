"""The evidence for and against each class that a region could have.

Evidence is measured against the prior, in terms that mean the same for every class. One small network can then judge
all classes, and what it learns from one class serves the others.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scene import Scene, leaders, total
from .prior import Prior, centres

CANDIDATES = 6  # classes weighed for each region: more can mend odder mistakes, and takes longer


class Features(NamedTuple):
    nodes: Tensor  # (N, F)
    candidates: Tensor  # (N, K) classes; the first is the region's own
    evidence: Tensor  # (N, K, G)
    neighbours: Tensor  # (E,), by node
    degrees: Tensor  # (N,)
    shares: Tensor  # (E,) of the node's border


def evidence_count(ndim: int) -> int:
    return 17 + 2 * ndim


def node_count(classes: int, ndim: int) -> int:
    return 2 * classes + evidence_count(ndim) + 4 + ndim


def spread(shares: Tensor, neighbours: Tensor, degrees: Tensor, values: Tensor) -> Tensor:
    """Average (N, F) values over each node's neighbours, by shared border."""
    offsets = degrees.cumsum(0) - degrees
    return torch.nn.functional.embedding_bag(neighbours, values, offsets, mode="sum", per_sample_weights=shares)


def squash(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def describe(scene: Scene, prior: Prior) -> Features:
    count, ndim = scene.pos.shape
    leads_outside, degrees = scene.leads_outside, total(torch.ones_like(scene.source), scene.source, count)
    perimeter = total(scene.border, scene.source, count)
    all_shares = scene.border / perimeter[scene.source]
    shares = all_shares * ~leads_outside
    outer_share = total(all_shares - shares, scene.source, count)
    border = scene.borders_by_class(scene.pred[scene.target].masked_fill(leads_outside, 0), all_shares)
    around = spread(shares, scene.target, degrees, scene.x)
    around[:, 0] += outer_share

    volumes, places = centres(scene)
    expected, variance = prior.expect(volumes, places)
    sharpness = (variance + prior.extent.square() / 12).rsqrt()
    expected, sharpness = expected.index_select(0, scene.sample), sharpness.index_select(0, scene.sample)
    strays = (scene.pos[:, None] - expected) * sharpness
    stray = strays.square().sum(2).log1p()
    sizes = (scene.volume[:, None] / prior.volume).log()
    log_x = (scene.x + 1e-4).log()

    with torch.no_grad():
        promise = log_x / 2 + 8 * border.sqrt() - 2 * stray - sizes.relu() - 8 * (prior.presence == 0)
        promise[:, 0] = log_x[:, 0] / 2 + 8 * border[:, 0].sqrt()
        candidates = promise.scatter_(1, scene.pred[:, None], torch.inf).topk(min(CANDIDATES, scene.classes)).indices
    groups, is_own = scene.sample[:, None] * scene.classes + candidates, candidates == scene.pred[:, None]

    def pick(table: Tensor) -> Tensor:
        return table.gather(1, candidates)

    def rows(table: Tensor, index: Tensor) -> Tensor:
        return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])

    extent, class_volume = rows(prior.extent, candidates), volumes.take(groups)
    largest = leaders(scene.volume, scene.groups(scene.pred), volumes.numel()).take(groups)
    main, is_found = rows(scene.box, largest.clamp(min=0)), largest >= 0
    gaps = torch.maximum(main[:, :, 0] - scene.box[:, None, 1], scene.box[:, None, 0] - main[:, :, 1]).relu() / extent
    sides = scene.box[:, 1] - scene.box[:, 0]
    fit = border @ (prior.touches + 0.003).log().fill_diagonal_(0).T
    of_any_class = [
        pick(log_x) / 4,
        pick(scene.x),
        is_own,
        pick(border),
        pick(border) > 0,
        (pick(around) + 1e-3).log() / 4,
        pick(fit) / 3,
        candidates == 0,
    ]
    of_foreground = [
        pick(stray),
        pick(sizes).clamp(-10, 4) / 4,
        (sides[:, None] / extent).amax(2).log().clamp(min=-5) / 2,
        (class_volume / prior.volume.take(candidates) + 0.02).log() / 2,
        scene.volume[:, None] / (class_volume + scene.volume[:, None] * ~is_own).clamp(min=1e-30),
        (gaps.square().sum(2).sqrt() * is_found * 4).log1p(),
        prior.presence.take(candidates),
        prior.limit.take(candidates) > 0,
        prior.pieces.take(candidates).clamp(min=1).log(),
    ]
    from_main = (scene.pos[:, None] - rows(places.view(-1, ndim), groups)) / extent * 3 * is_found[..., None]
    directions = torch.cat([strays.gather(1, candidates[..., None].expand(-1, -1, ndim)), from_main], 2)
    placed = torch.cat([torch.stack(of_foreground, 2), squash(directions)], 2) * (candidates > 0)[..., None]
    evidence = torch.cat([torch.stack(of_any_class, 2), placed], 2)

    unit = prior.volume.log().mean()
    centre = (places * volumes[..., None]).sum(1) / volumes.sum(1, keepdim=True).clamp(min=1e-30)
    shape = [
        (scene.volume.log() - unit).clamp(min=-10) / 4,
        scene.volume / sides.prod(1),
        (perimeter / (2 * ndim) / scene.volume ** (1 - 1 / ndim)).log(),
        outer_share,
    ]
    place = squash((scene.pos - centre[scene.sample]) / prior.extent.amax(0) * 3) * volumes.any(1)[scene.sample, None]
    nodes = torch.cat([scene.x, border, evidence[:, 0], torch.stack(shape, 1), place], 1)
    return Features(nodes, candidates, evidence, scene.target, degrees, shares)
