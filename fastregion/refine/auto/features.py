"""The evidence for and against each class that a region could have.

Evidence is measured against the prior, in terms that mean the same for every class. One small network can then judge
all classes, and what it learns from one class serves the others. Nodes lie along the last axis, the only long one, so
that torch's vector code is used. The rows and their order are part of the saved file's format.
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
    return 8 + 2 + 7 + 2 * ndim  # for any class, against the prior, and beside the class; two of them by axis


def node_count(classes: int, ndim: int) -> int:
    return 2 * classes + evidence_count(ndim) + 4 + 2 + ndim  # then the shape, the disorder and the place


def _squash(values: Tensor) -> Tensor:
    return (values.abs() + 1).log() * values.sign()


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """Give the rows of a (rows, F) table as (F, *index.shape)."""
    return table.T.contiguous().gather(1, index.view(1, -1).expand(table.shape[1], -1)).view(-1, *index.shape)


class _Setting(NamedTuple):
    """Each region, and what lies around it."""

    x: Tensor  # (C, N)
    pos: Tensor  # (ndim, N)
    box: Tensor  # (2 * ndim, N)
    border: Tensor  # (C, N) the share of its border on each class
    around: Tensor  # (C, N) its neighbours' probabilities
    perimeter: Tensor  # (N,)
    outer_share: Tensor  # (N,) of its border, on the outside
    neighbours: Neighbours
    volumes: Tensor  # (B, C), as `centres` gives them
    places: Tensor  # (B, C, ndim)


class _Misfit(NamedTuple):
    """How far each region is from what the prior expects of each class."""

    offsets: Tensor  # (ndim, C, N) from the expected place, in deviations
    place: Tensor  # (C, N)
    size: Tensor  # (C, N) the log of the ratio


def describe(scene: Scene, prior: Prior) -> Features:
    setting = _read_setting(scene)
    misfit = _measure_misfit(scene, prior, setting)
    candidates = _choose_candidates(scene, prior, setting, misfit)
    evidence = _gather_evidence(scene, prior, setting, misfit, candidates)
    nodes = torch.cat(
        [setting.x, setting.border, evidence[:, 0], _shape(scene, prior, setting), _place(scene, prior, setting)]
    )
    return Features(nodes, candidates, evidence, setting.neighbours)


def _read_setting(scene: Scene) -> _Setting:
    count, leads_outside = len(scene.pred), scene.leads_outside
    perimeter = total(scene.border, scene.source, count)
    shares, degrees = scene.border / perimeter[scene.source], total(torch.ones_like(scene.source), scene.source, count)
    neighbours = Neighbours(scene.target, degrees, shares * ~leads_outside)
    outer_share = total(shares * leads_outside, scene.source, count)
    border = scene.borders_by_class(scene.pred[scene.target].masked_fill(leads_outside, 0), shares)
    around = neighbours.average(scene.x)
    around[:, 0] += outer_share
    columns = (rows.flatten(1).T.contiguous() for rows in (scene.x, scene.pos, scene.box, border, around))
    return _Setting._make([*columns, perimeter, outer_share, neighbours, *centres(scene)])


def _measure_misfit(scene: Scene, prior: Prior, setting: _Setting) -> _Misfit:
    count, ndim = scene.pos.shape
    expected, variance = prior.expect(setting.volumes, setting.places)
    by_sample = torch.stack([expected, (variance + prior.extent.square() / 12).rsqrt()], 1).mT.flatten(1)
    centre, sharpness = _look_up(by_sample, scene.sample).view(2, ndim, -1, count)
    offsets = (setting.pos[:, None] - centre) * sharpness
    return _Misfit(offsets, (offsets.square().sum(0) + 1).log(), scene.volume.log() - prior.volume.log()[:, None])


@torch.no_grad()
def _choose_candidates(scene: Scene, prior: Prior, setting: _Setting, misfit: _Misfit) -> Tensor:
    promise = (setting.x + 1e-4).log() / 2 + 8 * setting.border.sqrt()
    promise[1:] -= (2 * misfit.place + misfit.size.relu() + 8 * (prior.presence == 0)[:, None])[1:]
    promise.scatter_(0, scene.pred[None], torch.inf)
    return promise.T.topk(min(CANDIDATES, scene.classes)).indices.T.contiguous()


def _gather_evidence(scene: Scene, prior: Prior, setting: _Setting, misfit: _Misfit, candidates: Tensor) -> Tensor:
    is_own, is_foreground = (candidates == scene.pred).float(), candidates.clamp(max=1).float()
    usual_borders = (prior.touches + 0.003).log().fill_diagonal_(0) @ setting.border
    x, border, around, usual, place, size = (
        table.gather(0, candidates)
        for table in (setting.x, setting.border, setting.around, usual_borders, misfit.place, misfit.size)
    )
    log_x, log_around = (x + 1e-4).log() / 4, (around + 1e-3).log() / 4
    of_any_class = [log_x, x, is_own, border, border.sign(), log_around, usual / 3, 1 - is_foreground]
    of_foreground = [
        torch.stack([place, size.clamp(-10, 4) / 4]),
        _squash(misfit.offsets.gather(1, candidates.expand(len(setting.pos), -1, -1))),
        *_beside_class(scene, prior, setting, candidates, is_own),
    ]
    evidence = torch.cat([*(table[None] for table in of_any_class), *of_foreground])
    evidence[len(of_any_class) :] *= is_foreground
    return evidence


def _shape(scene: Scene, prior: Prior, setting: _Setting) -> Tensor:
    ndim, log_volume = len(setting.pos), scene.volume.log()
    size = (log_volume - prior.volume.log().mean()).clamp(min=-10) / 4
    fullness = scene.volume / (setting.box[ndim:] - setting.box[:ndim]).prod(0)
    # Amid specks that have no node, a region's perimeter is 0.
    raggedness = ((setting.perimeter / (2 * ndim)).log() - log_volume * (1 - 1 / ndim)).clamp(min=-1)
    disorder = _look_up(_disorder(scene, prior), scene.sample)
    return torch.stack([size, fullness, raggedness, setting.outer_share, *disorder])


def _place(scene: Scene, prior: Prior, setting: _Setting) -> Tensor:
    """Give each region's place from the centre of its sample's landmarks, or 0 if that has none."""
    landmarks = setting.volumes * prior.is_landmark
    centre = (setting.places * landmarks[..., None]).sum(1) / landmarks.sum(1, keepdim=True).clamp(min=1e-30)
    place = _squash((setting.pos - _look_up(centre, scene.sample)) * (3 / prior.extent[1:].amax(0))[:, None])
    return place * landmarks.any(1)[scene.sample]


def _disorder(scene: Scene, prior: Prior) -> Tensor:
    """Give (B, 2) signs of how flawed each sample is, so that a tidy one gets the benefit of the doubt."""
    counts = total(torch.ones_like(scene.volume), scene.groups(scene.pred), scene.samples * scene.classes)
    extra = (counts.view(scene.samples, -1) - prior.limit).relu()[:, 1:]
    is_limited = prior.limit[1:] > 0
    return torch.stack([(extra * is_limited).sum(1), (extra * ~is_limited).sum(1)], 1).log1p() / 2


def _beside_class(scene: Scene, prior: Prior, setting: _Setting, candidates: Tensor, is_own: Tensor) -> list[Tensor]:
    """Compare each region with what the sample already has of each candidate class, and describe that class."""
    pos, volumes = setting.pos, setting.volumes
    ndim, (samples, classes) = len(pos), volumes.shape
    largest = leaders(scene.volume, scene.groups(scene.pred), volumes.numel())
    kind = torch.stack([prior.presence, prior.limit.clamp(max=1).float(), prior.pieces.clamp(min=1).log()], 1)
    columns = [
        kind.repeat(samples, 1),
        (volumes / prior.volume + 0.02).log().view(-1, 1) / 2,
        volumes.view(-1, 1),
        (1 / prior.extent).repeat(samples, 1),
        setting.places.view(-1, ndim),
        *scene.box[largest].unbind(1),
    ]
    table = _look_up(torch.cat(columns, 1), scene.sample * classes + candidates)
    kind, volume, scale, centre, main_low, main_high = table.split([4, 1, ndim, ndim, ndim, ndim])
    low, high = setting.box[:, None].split(ndim)
    found_scale = scale * volume.sign()
    gaps = torch.maximum(main_low - high, low - main_high).relu() * found_scale
    return [
        kind,
        ((high - low) * scale).amax(0, keepdim=True).log().clamp(min=-5) / 2,
        scene.volume / (volume + scene.volume * (1 - is_own)).clamp(min=scene.volume),
        (gaps.square().sum(0, keepdim=True).sqrt() * 4 + 1).log(),
        _squash((pos[:, None] - centre) * found_scale * 3),
    ]
