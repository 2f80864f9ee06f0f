"""Matching the lesions of a prediction with those of the truth."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.contract import NO_VOID
from ..inputs.spacing import VOLUME_TOLERANCE
from ..regions import Regions
from .pairs import Pair

USUAL_IOU = 0.5


class MatchRules(NamedTuple):
    iou: float | None  # None matches by any overlap
    connectivity: int | None
    dilation: int
    min_volume: float


class Lesions(NamedTuple):
    """A row for each true lesion, and then for each false one, which has a `true_size` of 0."""

    sample: Tensor
    label: Tensor
    true_id: Tensor  # of an instance; otherwise 0
    pred_id: Tensor  # that of the match with the highest IoU
    true_size: Tensor
    pred_size: Tensor  # of all that is matched with it
    shared: Tensor
    centroid: Tensor  # (N, ndim), in the caller's order of axes
    pixel: Tensor  # the volume of one


class Matches(NamedTuple):
    chosen: Lesions
    one_to_one: Lesions


def match(pair: Pair, rules: MatchRules) -> Matches:
    """With a dilation, the pair must be of masks."""
    options = {"connectivity": rules.connectivity, "skip_classes": () if pair.classes is None else (0,)}
    pred, truth = pair.pred.upright(), pair.truth.upright()
    true, ours = pair.regions(truth, **options), pair.regions(pred, **options)  # which checks it under void too
    if pair.void == 0 or (pair.void != NO_VOID and true.has_void):  # as an id, 0 is never void to the engine
        ours = pair.regions(torch.where(truth == pair.void, pred.new_zeros(()), pred), **options)
    reach, lesion = true, None
    if rules.dilation:
        is_lesion = true.paint(torch.ones_like(true.pred, dtype=torch.bool), False)
        reach = pair.regions(_dilated(is_lesion, rules.dilation)[:, None], **options)
        true = pair._replace(classes=None, void=NO_VOID).regions((reach.node_map().add_(1) * is_lesion)[:, None])
        assert true.id is not None
        lesion = true.id.argsort()

    pairs, shared = true.overlap(ours)
    is_alike = true.pred[pairs[0]] == ours.pred[pairs[1]]
    pairs, shared = pairs[:, is_alike], shared[is_alike]
    iou = shared.double() / (true.area[pairs[0]] + ours.area[pairs[1]] - shared)
    order = iou.argsort(descending=True, stable=True)
    pairs, shared, iou = pairs[:, order], shared[order], iou[order]
    kept = _one_to_one(pairs, iou >= (USUAL_IOU if rules.iou is None else rules.iou))
    one_to_one = _lesions(pair, rules, true, ours, pairs[:, kept], pairs[0, kept], shared[kept])
    if rules.iou is not None:
        return Matches(one_to_one, one_to_one)
    touching = pairs
    if lesion is not None:
        touching = reach.overlap(ours)[0]
        touching[0] = lesion[touching[0]]
    return Matches(_lesions(pair, rules, true, ours, touching, pairs[0], shared), one_to_one)


def _dilated(masks: Tensor, steps: int) -> Tensor:
    """Each step adds the pixels that differ by one along at most two axes: 8 neighbours in 2D, and 18 in 3D."""

    def along(mask: Tensor, axis: int) -> Tensor:
        grown, length = mask.clone(), mask.shape[axis] - 1
        for start in 0, 1:
            grown.narrow(axis, start, length).bitwise_or_(mask.narrow(axis, 1 - start, length))
        return grown

    for _ in range(steps):
        wider = along(masks, -1)
        square = along(wider, -2)
        masks = square if masks.ndim == 3 else square | along(wider | along(masks, -2), -3)
    return masks


def _one_to_one(pairs: Tensor, is_open: Tensor) -> Tensor:
    """Choose greedily among pairs that come best first. Each round takes those that lead on both sides."""
    waiting, chosen = is_open.nonzero()[:, 0], torch.zeros_like(is_open)
    while len(waiting):
        sides = pairs[:, waiting]
        leads = torch.stack([_firsts(side, int(side.max()) + 1)[side] for side in sides])
        wins = (leads == torch.arange(len(waiting), device=pairs.device)).all(0)
        chosen[waiting[wins]] = True
        waiting = waiting[~(torch.isin(sides[0], sides[0, wins]) | torch.isin(sides[1], sides[1, wins]))]
    return chosen


def _firsts(nodes: Tensor, count: int) -> Tensor:
    """Give the first place of each number in `nodes`, or one past the last."""
    places = torch.arange(len(nodes), device=nodes.device)
    return nodes.new_full((count,), len(nodes)).scatter_reduce_(0, nodes, places, "amin")


def _lesions(
    pair: Pair, rules: MatchRules, true: Regions, ours: Regions, links: Tensor, owners: Tensor, shared: Tensor
) -> Lesions:
    """`links` pair true lesions with their matches. `shared` counts common pixels, and `owners` says whose they are."""
    is_false = torch.ones_like(ours.area, dtype=torch.bool).index_fill_(0, links[1], False)
    pred_size = torch.zeros_like(true.area).index_add_(0, links[0], ours.area[links[1]])
    shared = torch.zeros_like(true.area).index_add_(0, owners, shared)
    none, pred_ids, true_ids = torch.zeros_like(ours.area), torch.zeros_like(ours.area), torch.zeros_like(true.area)
    if ours.id is not None and true.id is not None:
        pred_ids, true_ids = ours.id, true.id
    best = torch.nn.functional.pad(pred_ids[links[1]], (0, 1))[_firsts(links[0], len(true))]
    pixel = true.pixel_volume
    counts = true.area * pixel[true.batch] > rules.min_volume * (1 + VOLUME_TOLERANCE)
    rows = torch.cat([counts, is_false]).nonzero()[:, 0]
    columns = zip(
        (true.batch, true.pred, true_ids, best, true.area, pred_size, shared, true.pos),
        (ours.batch, ours.pred, none, pred_ids, none, ours.area, none, ours.pos),
        strict=True,
    )
    sample, *fields, centroid = (torch.cat(both)[rows] for both in columns)
    return Lesions._make([sample, *fields, centroid.flip(1) if pair.is_reversed else centroid, pixel[sample]])
