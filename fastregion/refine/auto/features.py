"""The evidence for and against each class that a region could have.

Evidence is measured against the prior, in terms that mean the same for every class. One small network can then judge
all classes, and what it learns from one class serves the others. Nodes lie along the last axis, the only long one, so
that torch's vector code is used.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scene import Scene, leaders, total
from .prior import Prior, centres

CANDIDATES = 5  # classes weighed for each region: more can mend odder mistakes, and takes longer


class Neighbours(NamedTuple):
    """The edges within the subject, by source."""

    targets: Tensor  # (E,)
    degrees: Tensor  # (N,)
    shares: Tensor  # (E,) of the source's border

    def average(self, values: Tensor) -> Tensor:
        """Average (N, F) values over each node's neighbours, by shared border. The outside counts as zero."""
        offsets = self.degrees.cumsum(0) - self.degrees
        return torch.nn.functional.embedding_bag(
            self.targets, values, offsets, mode="sum", per_sample_weights=self.shares
        )


class Features(NamedTuple):
    nodes: Tensor  # (F, N)
    candidates: Tensor  # (K, N) classes; the first is the region's own
    evidence: Tensor  # (G, K, N); the first is a quarter of the CNN's log-probability
    neighbours: Neighbours


def evidence_count(ndim: int) -> int:
    return 17 + 2 * ndim


def node_count(classes: int, ndim: int) -> int:
    return 2 * classes + evidence_count(ndim) + 6 + ndim


def _squash(values: Tensor) -> Tensor:
    return (values.abs() + 1).log() * values.sign()


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """Give the rows of a (rows, F) table as (F, *index.shape)."""
    return table.T.contiguous().gather(1, index.view(1, -1).expand(table.shape[1], -1)).view(-1, *index.shape)


def describe(scene: Scene, prior: Prior) -> Features:
    count, ndim = scene.pos.shape
    leads_outside, perimeter = scene.leads_outside, total(scene.border, scene.source, count)
    shares = scene.border / perimeter[scene.source]
    neighbours = Neighbours(
        scene.target, total(torch.ones_like(scene.source), scene.source, count), shares * ~leads_outside
    )
    outer_share = total(shares * leads_outside, scene.source, count)
    border = scene.borders_by_class(scene.pred[scene.target].masked_fill(leads_outside, 0), shares)
    around = neighbours.average(scene.x)
    around[:, 0] += outer_share
    x, border, around, pos, box = (
        rows.flatten(1).T.contiguous() for rows in (scene.x, border, around, scene.pos, scene.box)
    )

    volumes, places = centres(scene)
    expected, variance = prior.expect(volumes, places)
    sharpness = (variance + prior.extent.square() / 12).rsqrt()
    expected, sharpness = _look_up(torch.stack([expected, sharpness], 1).mT.flatten(1), scene.sample).view(
        2, ndim, -1, count
    )
    strays = (pos[:, None] - expected) * sharpness
    stray, log_x = (strays.square().sum(0) + 1).log(), (x + 1e-4).log()
    sizes = scene.volume.log() - prior.volume.log()[:, None]

    with torch.no_grad():
        promise = log_x / 2 + 8 * border.sqrt()
        promise[1:] -= (2 * stray + sizes.relu() + 8 * (prior.presence == 0)[:, None])[1:]
        candidates = (
            promise.scatter_(0, scene.pred[None], torch.inf).T.topk(min(CANDIDATES, len(x))).indices.T.contiguous()
        )
    is_own, is_foreground = (candidates == scene.pred).float(), candidates.clamp(max=1).float()
    fit = (prior.touches + 0.003).log().fill_diagonal_(0) @ border
    log_x, own_x, own_border, around, fit, stray, sizes = (
        table.gather(0, candidates) for table in (log_x, x, border, around, fit, stray, sizes)
    )
    of_any_class = [
        log_x / 4,
        own_x,
        is_own,
        own_border,
        own_border.sign(),
        (around + 1e-3).log() / 4,
        fit / 3,
        1 - is_foreground,
    ]
    of_foreground = [
        torch.stack([stray, sizes.clamp(-10, 4) / 4]),
        _squash(strays.gather(1, candidates.expand(ndim, -1, -1))),
        *_beside_class(scene, prior, volumes, places, pos, box, candidates, is_own),
    ]
    evidence = torch.cat([*(table[None] for table in of_any_class), *of_foreground])
    evidence[len(of_any_class) :] *= is_foreground

    landmarks = volumes * prior.is_landmark
    centre = (places * landmarks[..., None]).sum(1) / landmarks.sum(1, keepdim=True).clamp(min=1e-30)
    place = _squash((pos - _look_up(centre, scene.sample)) * (3 / prior.extent[1:].amax(0))[:, None])
    shape = [
        (scene.volume.log() - prior.volume.log().mean()).clamp(min=-10) / 4,
        scene.volume / (box[ndim:] - box[:ndim]).prod(0),
        ((perimeter / (2 * ndim)).log() - scene.volume.log() * (1 - 1 / ndim)).clamp(
            min=-1
        ),  # amid specks with no node
        outer_share,
        *_look_up(_disorder(scene, prior), scene.sample),
    ]
    nodes = torch.cat([x, border, evidence[:, 0], torch.stack(shape), place * landmarks.any(1)[scene.sample]])
    return Features(nodes, candidates, evidence, neighbours)


def _disorder(scene: Scene, prior: Prior) -> Tensor:
    """Give (B, 2) signs of how flawed each sample is, so that a tidy one gets the benefit of the doubt."""
    counts = total(torch.ones_like(scene.volume), scene.groups(scene.pred), scene.samples * scene.classes)
    extra = (counts.view(scene.samples, -1) - prior.limit).relu()[:, 1:]
    is_limited = prior.limit[1:] > 0
    return torch.stack([(extra * is_limited).sum(1), (extra * ~is_limited).sum(1)], 1).log1p() / 2


def _beside_class(
    scene: Scene,
    prior: Prior,
    volumes: Tensor,
    places: Tensor,
    pos: Tensor,
    box: Tensor,
    candidates: Tensor,
    is_own: Tensor,
) -> list[Tensor]:
    """Compare each region with what the sample already has of each candidate class, and describe that class."""
    ndim, (samples, classes) = len(pos), volumes.shape
    largest = leaders(scene.volume, scene.groups(scene.pred), volumes.numel())
    kind = torch.stack([prior.presence, prior.limit.clamp(max=1).float(), prior.pieces.clamp(min=1).log()], 1)
    columns = [
        kind.repeat(samples, 1),
        (volumes / prior.volume + 0.02).log().view(-1, 1) / 2,
        volumes.view(-1, 1),
        (1 / prior.extent).repeat(samples, 1),
        places.view(-1, ndim),
        *scene.box[largest].unbind(1),
    ]
    table = _look_up(torch.cat(columns, 1), scene.sample * classes + candidates)
    kind, volume, scale, centre, main_low, main_high = table.split([4, 1, ndim, ndim, ndim, ndim])
    low, high = box[:, None].split(ndim)
    found_scale = scale * volume.sign()
    gaps = torch.maximum(main_low - high, low - main_high).relu() * found_scale
    return [
        kind,
        ((high - low) * scale).amax(0, keepdim=True).log().clamp(min=-5) / 2,
        scene.volume / (volume + scene.volume * (1 - is_own)).clamp(min=scene.volume),
        (gaps.square().sum(0, keepdim=True).sqrt() * 4 + 1).log(),
        _squash((pos[:, None] - centre) * found_scale * 3),
    ]
