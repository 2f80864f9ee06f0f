"""`evaluate`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..compiling import operator
from ..engine import engine_for
from ..engine.contract import CompareRules, InvalidPixelsError
from ..inputs.arrays import ArrayLike
from ..inputs.options import number
from ..inputs.spacing import SpacingLike, diagonals
from .pairs import Pair, Unions, empty_table, read_pairs
from .surfaces import distance_scores, nsd_of_elements, nsd_of_pixels
from .totals import summarise


class Scores(NamedTuple):
    """Scores of each sample and class, (B, num_classes) each. NaN where the class is in neither map."""

    dice: Tensor
    iou: Tensor
    hd: Tensor
    hd95: Tensor
    assd: Tensor
    precision: Tensor
    recall: Tensor
    volume_error: Tensor  # the predicted volume less the true one, as a share of the true one
    missed: Tensor  # whether the class is only in the truth
    invented: Tensor  # whether it is only in the prediction
    nsd: Tensor | None  # None without a tolerance
    has_background: bool = True  # as column 0

    def tables(self) -> dict[str, Tensor]:
        """Give every (B, num_classes) score by name, with the absolute volume error, in which errors cannot cancel."""
        tables = {name: score for name, score in self._asdict().items() if isinstance(score, Tensor)}
        return tables | {"abs_volume_error": self.volume_error.abs()}

    def mean(self) -> dict[str, float]:
        """Average each score over the samples, then over the foreground classes. Count the missed and invented."""
        return summarise(self.tables(), self.has_background)

    @classmethod
    def cat(cls, batches: Iterable["Scores"]) -> "Scores":
        """Join the scores of several batches."""
        fields: list[Any] = [
            torch.cat(own) if isinstance(own[0], Tensor) else own[0] for own in zip(*batches, strict=True)
        ]
        return cls(*fields)


class _Options(NamedTuple):
    first_surface: int
    penalty: float | None
    surface_elements: bool


def _empty(
    pred: Any, truth: Any, *, num_classes: Any = None, unions: Any = None, multilabel: bool = False, **options: Any
) -> list[Tensor]:
    dtypes = [*[None] * 8, torch.bool, torch.bool, *[None] * (options.get("tolerance") is not None)]
    return [empty_table(pred, num_classes, unions, multilabel, dtype) for dtype in dtypes]


def _pack(results: list[Any], *_: Any, unions: Any = None, multilabel: bool = False, **__: Any) -> Scores:
    fields: list[Any] = [*results, None][: len(Scores._fields) - 1]
    return Scores._make([*fields, unions is None and not multilabel])


@operator(_empty, _pack)
def evaluate(
    pred: ArrayLike,
    truth: ArrayLike,
    *,
    num_classes: int | None = None,
    spacing: SpacingLike = None,
    ignore_index: int | None = None,
    tolerance: float | Sequence[float] | None = None,
    surface_elements: bool = False,
    penalty: float | None = None,
    unions: Unions = None,
    multilabel: bool = False,
    include_background: bool = True,
) -> Scores:
    """Score label maps against the truth, by overlap, by volume and by surface distance.

    A class that is in only one of the maps scores 0 and the sample's diagonal, so that missing an organ never
    improves a mean.

    Args:
        pred: (B, *spatial) or (B, 1, *spatial) label maps, or a list of them.
        truth: The same.
        num_classes: Classes run from 0 to one less than this.
        spacing: The pixel size along each axis, for the batch or for each sample. None is a MetaTensor's own, or 1.
        ignore_index: A void label. Pixels that have it in `truth` are cut out of both maps.
        tolerance: Adds `nsd`, the share of both surfaces that lies this near to the other, in the spacing's unit. One
            number, or one for each class, 0 included.
        surface_elements: Weigh `nsd` by the areas of surface elements, as the `surface-distance` package does. It
            needs MONAI. Otherwise border pixels are counted, as by MONAI's default.
        penalty: The distances of a class that is in only one map. None is the diagonal, and NaN leaves it out of means.
        unions: Lists of classes. Each is scored as one mask, and is a column of the result in place of the classes.
        multilabel: The maps are (B, C, *spatial) masks, which may overlap. Each channel is a column of the result.
        include_background: False leaves the surface scores of class 0 as NaN, which is up to twice as quick.

    >>> scores = evaluate(torch.tensor([[[1, 0, 0, 0, 1]]]), torch.tensor([[[1, 0, 0, 0, 0]]]), num_classes=2)
    >>> scores.iou, scores.hd
    (tensor([[0.7500, 0.5000]]), tensor([[1., 4.]]))
    """
    pairs = read_pairs(pred, truth, num_classes, spacing, ignore_index, unions, multilabel)
    tolerances = read_tolerances(tolerance, pairs.columns)
    if surface_elements and tolerance is None:
        raise ValueError("surface_elements=True says how to take nsd, which needs a tolerance.")
    if penalty is not None and number(penalty, "penalty") < 0:
        raise ValueError(f"penalty is {penalty}, but must be at least 0, or NaN, or None for the diagonal.")
    options = _Options(int(not (include_background and pairs.has_background)), penalty, surface_elements)

    def score(pair: Pair) -> Tensor:
        if pairs.has_background:
            return _score(pair, tolerances, options)
        limits = [None if tolerances is None else [0, tolerances[at]] for at in range(pairs.columns)]
        return torch.cat([_score(*job, options)[..., 1:] for job in zip(pairs.masks(pair), limits, strict=True)], -1)

    tables = [*torch.cat(list(map(score, pairs.parts)), 1).to(pairs.inputs.device, pairs.parts[0].pred.float_dtype)]
    return _pack([*tables[:8], tables[8].bool(), tables[9].bool(), *tables[10:]], unions=unions, multilabel=multilabel)


def read_tolerances(tolerance: Any, columns: int) -> list[float] | None:
    if tolerance is None:
        return None
    given = tolerance.tolist() if isinstance(tolerance, Tensor | np.ndarray) else tolerance
    limits = [number(one, "tolerance") for one in (given if isinstance(given, list | tuple) else [given] * columns)]
    if len(limits) != columns or not all(0 <= one < np.inf for one in limits):
        raise ValueError(
            f"tolerance is {given}, but must be a finite number of at least 0, or {columns} of them: one for each "
            "column of the scores, which for label maps begin with the background."
        )
    return limits


def _score(pair: Pair, tolerances: list[float] | None, options: _Options) -> Tensor:
    """Give the fields of `Scores` as (fields, B, classes) float64."""
    pred, truth, spacing = pair[:3]
    # Many distances lie exactly at a tolerance, and single precision would put them on either side.
    is_double = pred.float_dtype == torch.float64 or tolerances is not None
    rules = CompareRules(pair.classes or 2, pair.void, options.first_surface, is_double)
    try:
        counts, ptr, distances = engine_for(pred.tensor.device).compare(pred, truth, rules, spacing)
    except InvalidPixelsError:
        raise pair.error() from None
    predicted, true, shared = counts.double().unbind(-1)
    both, zeros = predicted + true, (predicted + true) * 0 / (predicted + true)  # NaN where neither map has the class
    is_in_both = predicted * true > 0
    penalties = diagonals(pred.tensor.shape[2:], spacing) if options.penalty is None else np.array([options.penalty])
    unmatched = zeros + torch.from_numpy(penalties).to(counts.device, non_blocking=True)[:, None]
    surfaces = distance_scores(ptr, distances).view(3, *both.shape).where(is_in_both, unmatched)
    if tolerances is not None:
        limits = torch.tensor(tolerances, dtype=torch.float64).to(counts.device, non_blocking=True)
        if options.surface_elements:
            nsd = nsd_of_elements(pair, tolerances, options.first_surface)
        else:
            nsd = nsd_of_pixels(ptr, distances, limits.repeat(len(both))).view(both.shape)
        surfaces = torch.cat([surfaces, nsd.where(is_in_both, zeros)[None]])
    surfaces[..., : options.first_surface] = torch.nan
    precision, recall = ((shared / own).where(is_in_both, zeros) for own in (predicted, true))
    volume_error = (predicted / true - 1).where(true > 0, torch.nan)
    absences = (predicted == 0) & (true > 0), (true == 0) & (predicted > 0)
    overlaps = 2 * shared / both, shared / (both - shared)
    return torch.stack([*overlaps, *surfaces[:3], precision, recall, volume_error, *absences, *surfaces[3:]])
