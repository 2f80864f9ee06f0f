"""What the true label maps say of each class: its size, its pieces, its neighbours, and its place among the others."""

import torch
from torch import Tensor, nn

from ..pieces import is_surplus
from ..scene import Scene, total

SPECK = 0.02  # a piece with less of its class's volume may be a slip of the labeller's
TOLERANCE = 0.1  # places vary by at least this share of the distance, however alike the few cases were


def centres(scene: Scene) -> tuple[Tensor, Tensor]:
    """Give each sample and class its (B, C) volume, and the (B, C, ndim) centre of its main mass. Class 0 has none."""
    groups, count = scene.groups(scene.pred), scene.samples * scene.classes
    volume = scene.volume * (scene.pred > 0)
    volumes = total(volume, groups, count)
    weights = (volume / volumes[groups].clamp(min=1e-30)).square()[:, None]
    centre = total(weights * scene.pos, groups, count) / total(weights, groups, count).clamp(min=1e-30)
    return volumes.view(scene.samples, -1), centre.view(scene.samples, scene.classes, -1)


class Prior(nn.Module):
    """Lengths are in the units of the spacing. Classes that no case has get the others' typical sizes."""

    presence: Tensor  # (C,) the share of cases that have the class
    pieces: Tensor  # (C,) its mean number of pieces in those
    limit: Tensor  # (C,) the most pieces that it can have, or 0 if that varies
    volume: Tensor  # (C,) its typical volume
    least_volume: Tensor  # (C,) that of its smallest piece, slips aside
    extent: Tensor  # (C, ndim) the typical size of the box around it
    touches: Tensor  # (C, C) the share of its border that lies on each other class
    offset: Tensor  # (C, C, ndim) its centre, less that of each other class
    precision: Tensor  # (C, C, ndim) one over the variance of that, or 0 if they never met

    def __init__(self, classes: int, ndim: int) -> None:
        super().__init__()
        for name in "presence", "pieces", "volume", "least_volume":
            self.register_buffer(name, torch.zeros(classes))
        self.register_buffer("limit", torch.zeros(classes, dtype=torch.int64))
        self.register_buffer("extent", torch.zeros(classes, ndim))
        self.register_buffer("touches", torch.zeros(classes, classes))
        for name in "offset", "precision":
            self.register_buffer(name, torch.zeros(classes, classes, ndim))

    @property
    def is_landmark(self) -> Tensor:
        """Only a structure of a fixed few pieces tells where others are. The layout of cars or trees is chance."""
        return (self.limit > 0) | (self.pieces == 1)

    def learn(self, truths: list[Scene]) -> None:
        """Each scene is one case."""
        volumes, places = (torch.cat(column) for column in zip(*map(centres, truths), strict=True))
        is_present = volumes > 0
        self.presence = is_present.float().mean(0)
        self.volume = _typical(volumes, is_present)
        self.extent = _typical(torch.stack([_extents(truth) for truth in truths]), is_present[..., None])
        self._learn_pieces(truths, volumes)
        for truth in truths:
            neighbours = truth.pred[truth.target].masked_fill(truth.leads_outside, 0)
            borders = truth.borders_by_class(neighbours, truth.border * ~truth.is_outside[truth.source])
            self.touches += total(borders, truth.pred, truth.classes)
        self.touches[0] = self.touches[:, 0]
        self.touches /= self.touches.sum(1, keepdim=True).clamp(min=1e-30)
        self._learn_places(places, is_present)

    def _learn_pieces(self, truths: list[Scene], volumes: Tensor) -> None:
        counts, large_counts = torch.zeros(2, *volumes.shape, dtype=torch.int64)
        least, least_large = self.volume.clone(), self.volume.clone()
        for case, truth in enumerate(truths):
            is_large = (truth.volume >= SPECK * volumes[case, truth.pred]) | ~is_surplus(truth.volume, truth.pred, 1)
            counts[case] = truth.pred.bincount(minlength=truth.classes)
            large_counts[case] = truth.pred[is_large].bincount(minlength=truth.classes)
            least.scatter_reduce_(0, truth.pred, truth.volume, "amin")
            least_large.scatter_reduce_(0, truth.pred[is_large], truth.volume[is_large], "amin")
        cases, most = (volumes > 0).sum(0), large_counts.amax(0)
        self.pieces = (counts.sum(0) / cases.clamp(min=1)).index_fill_(0, torch.tensor(0), 0)
        are_slips = 4 * (counts > large_counts).sum(0) <= cases  # specks in many cases are meant
        self.least_volume = torch.where(are_slips, least_large, least)
        # The most seen is a limit only if it is seen again and again. A pair may merge or be cut off by the frame, so
        # it needs fewer repeats than a count of, say, lesions.
        repeats = (large_counts == most).sum(0)
        is_steady = (repeats >= min(3, len(truths))) & (repeats >= cases * torch.where(most <= 2, 1 / 3, 3 / 4))
        self.limit = most * (is_steady & are_slips & (cases > 0))

    def _learn_places(self, places: Tensor, is_present: Tensor) -> None:
        meetings = torch.zeros_like(self.touches)[..., None]
        sums, squares = torch.zeros(2, *self.offset.shape)
        for place, present in zip(places, is_present, strict=True):
            meets = (present[:, None] & present).fill_diagonal_(False)[..., None]
            offset = (place[:, None] - place) * meets
            meetings, sums, squares = meetings + meets, sums + offset, squares + offset.square()
        self.offset = sums / meetings.clamp(min=1)
        seen = (squares - sums * self.offset).clamp(min=0)
        assumed = TOLERANCE**2 * (
            self.offset.square().sum(2, keepdim=True) + self.extent[:, None] ** 2 + self.extent**2
        )
        self.precision = meetings / (seen + assumed * (1 + meetings / 8)) * self.is_landmark[:, None]

    def expect(self, volumes: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Give the (B, C, ndim) centre at which the others put each class, and its variance: infinite if none do.

        Votes that disagree with the rest lose their weight, so a few misnamed classes do not mislead.
        """
        votes = places[:, None] + self.offset
        trust = self.precision * (volumes / self.volume).clamp(max=1)[:, None, :, None]
        weights = trust
        for _ in range(3):
            expected = (weights * votes).sum(2) / weights.sum(2).clamp(min=1e-30)
            misses = ((votes - expected[:, :, None]).square() * self.precision).sum(3, keepdim=True)
            weights = trust / (1 + misses / 4)
        return expected, 1 / weights.amax(2)  # the votes err together, so many are no surer than the best


def _extents(truth: Scene) -> Tensor:
    groups = truth.pred[:, None].expand_as(truth.pos)
    empty = truth.pos.new_zeros(truth.classes, truth.pos.shape[1])
    low = empty.scatter_reduce(0, groups, truth.box[:, 0], "amin", include_self=False)
    return empty.scatter_reduce(0, groups, truth.box[:, 1], "amax", include_self=False) - low


def _typical(values: Tensor, is_present: Tensor) -> Tensor:
    """Give the geometric mean over the cases that have the class."""
    logs = values.log().where(is_present, torch.nan).nanmean(0)
    return logs.where(~logs.isnan(), logs.nanmean(0).nan_to_num()).exp()
