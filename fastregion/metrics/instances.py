"""`evaluate_instances` and `match_instances`: scores that count lesions or cells, and not pixels."""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..compiling import breaks_graph, operator
from ..inputs.arrays import ArrayLike
from ..inputs.options import number, whole
from ..inputs.spacing import SpacingLike
from .matching import Lesions, Matches, MatchRules, match
from .pairs import Pairs, Unions, empty_table, read_pairs
from .totals import f1_of, summarise

MAX_DILATION = 100
# The dilation, and the volume in mm³ up to which a true lesion is ignored, in each task of BraTS 2023.
PRESETS = {"brats-gli": (3, 50), "brats-ssa": (3, 50), "brats-ped": (3, 50), "brats-men": (1, 50), "brats-met": (1, 2)}


class InstanceScores(NamedTuple):
    """Scores of each sample and class, (B, num_classes) each. The floats are NaN where neither map has an instance."""

    tp: Tensor  # the true instances that were found
    fp: Tensor  # the predicted ones that are false
    fn: Tensor  # the true ones that were missed
    f1: Tensor
    pq: Tensor
    lesion_dice: Tensor
    has_background: bool = True  # as column 0

    def tables(self) -> dict[str, Tensor]:
        """Give every (B, num_classes) score by name."""
        return {name: score for name, score in self._asdict().items() if isinstance(score, Tensor)}

    def mean(self) -> dict[str, float]:
        """Average each score over the samples, then over the classes. Sum the counts, and give `pooled_f1` of those."""
        return summarise(self.tables(), self.has_background)


def _empty(
    pred: Any, truth: Any, *, num_classes: Any = None, unions: Any = None, multilabel: bool = False, **_: Any
) -> list[Tensor]:
    return [empty_table(pred, num_classes, unions, multilabel, dtype) for dtype in [*[torch.int64] * 3, *[None] * 3]]


def _pack(results: list[Any], *_: Any, unions: Any = None, multilabel: bool = False, **__: Any) -> InstanceScores:
    return InstanceScores._make([*results, unions is None and not multilabel])


@operator(_empty, _pack)
def evaluate_instances(
    pred: ArrayLike,
    truth: ArrayLike,
    *,
    num_classes: int | None = None,
    match: str | float = "overlap",
    instances: bool = False,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    ignore_index: int | None = None,
    unions: Unions = None,
    multilabel: bool = False,
    dilation: int = 0,
    min_volume: float = 0,
    preset: str | None = None,
) -> InstanceScores:
    """Count the found, false and missed instances of each class, and give F1, panoptic quality and lesion-wise Dice.

    An instance is a connected component of a class other than 0. The arguments not named here are as in `evaluate`.

    Args:
        match: With "overlap", a true instance is found if it shares a pixel with its class, and a predicted one is
            false if it shares none. A number is the least IoU of a one-to-one match. `pq` always uses such matches, at
            0.5 unless a number is given.
        instances: The maps hold ids, such as those of cells. Each id but 0 is an instance of class 1.
        connectivity: 1 (faces) to ndim (corners too, the default).
        dilation: True components that meet after so many steps of dilation are one lesion. With "overlap", a
            prediction that comes so near counts as overlapping.
        min_volume: A true lesion of at most this volume, in the spacing's unit, is left out with its matches.
        preset: The `dilation` and `min_volume` of a BraTS 2023 task: "brats-gli", "brats-ssa", "brats-ped", "brats-men"
            or "brats-met". As in that challenge, `lesion_dice` is then 1 where there is nothing to find or to fault.

    >>> pred, truth = torch.tensor([[[1, 0, 0, 0, 0, 1]]]), torch.tensor([[[1, 1, 0, 1, 0, 0]]])
    >>> scores = evaluate_instances(pred, truth, num_classes=2)
    >>> scores.tp, scores.fp, scores.fn
    (tensor([[0, 1]]), tensor([[0, 1]]), tensor([[0, 1]]))
    """
    pairs = read_pairs(pred, truth, num_classes, spacing, ignore_index, unions, multilabel, instances)
    rules = read_match_rules(match, connectivity, dilation, min_volume, preset, instances)
    return score_matches(pairs, find_matches(pairs, rules), preset)


@breaks_graph
def match_instances(pred: ArrayLike, truth: ArrayLike, **options: Any) -> dict[str, NDArray[Any]]:
    """Give the table behind `evaluate_instances`, whose arguments it takes, as columns that `pandas.DataFrame` takes.

    There is a row for each true instance, "found" or "missed", and for each "false" one.

    >>> pred, truth = torch.tensor([[[1, 0, 0, 0, 0, 1]]]), torch.tensor([[[1, 1, 0, 1, 0, 0]]])
    >>> table = match_instances(pred, truth, num_classes=2)
    >>> table["status"].tolist(), table["iou"].tolist()
    (['found', 'missed', 'false'], [0.5, 0.0, 0.0])
    """
    return score_and_tabulate(pred, truth, **options)[1]


def score_and_tabulate(
    pred: ArrayLike, truth: ArrayLike, **options: Any
) -> tuple[InstanceScores, dict[str, NDArray[Any]]]:
    """Give what `evaluate_instances` and `match_instances` do, from one matching."""
    call = inspect.signature(evaluate_instances).bind(pred, truth, **options)
    call.apply_defaults()
    given = call.arguments
    pairs = read_pairs(*(given[name] for name in inspect.signature(read_pairs).parameters))
    rules = read_match_rules(*(given[name] for name in inspect.signature(read_match_rules).parameters))
    matches = find_matches(pairs, rules)
    return score_matches(pairs, matches, given["preset"]), tabulate(matches.chosen, given["instances"])


def read_match_rules(
    match: str | float, connectivity: int | None, dilation: int, min_volume: float, preset: str | None, instances: bool
) -> MatchRules:
    if match != "overlap" and (isinstance(match, str) or not 0 < number(match, "match") <= 1):
        raise ValueError(f'match is {match!r}, but must be "overlap", or an IoU above 0 and up to 1.')
    if preset is not None:
        if preset not in PRESETS:
            raise ValueError(f"preset is {preset!r}, but must be one of {tuple(PRESETS)}.")
        if (match, connectivity, dilation, min_volume) != ("overlap", None, 0, 0):
            raise ValueError("a preset fixes match, connectivity, dilation and min_volume. Leave those out.")
        dilation, min_volume = PRESETS[preset]
    if not 0 <= number(min_volume, "min_volume") < math.inf:
        raise ValueError(f"min_volume is {min_volume}, but must be finite and at least 0.")
    if dilation and instances:
        raise ValueError("a dilation joins components, so it does not go with instances=True.")
    iou = None if match == "overlap" else float(match)
    return MatchRules(iou, connectivity, whole(dilation, "dilation", 0, MAX_DILATION), float(min_volume))


def find_matches(pairs: Pairs, rules: MatchRules) -> Matches:
    """Match every part, and number the samples and classes as the caller does."""
    found = []
    for sample, part in enumerate(pairs.parts):
        is_whole = pairs.has_background and not rules.dilation
        for column, pair in enumerate([part] if is_whole else pairs.masks(part)):
            found.append(
                [
                    one._replace(sample=one.sample + sample, label=one.label if is_whole else one.label * column)
                    for one in match(pair, rules)
                ]
            )
    if len(found) == 1:
        return Matches(*found[0])
    return Matches._make(Lesions._make(map(torch.cat, zip(*side, strict=True))) for side in zip(*found, strict=True))


def _dice(lesions: Lesions) -> Tensor:
    return 2 * lesions.shared.double() / (lesions.true_size + lesions.pred_size)


def _iou(lesions: Lesions) -> Tensor:
    return lesions.shared.double() / (lesions.true_size + lesions.pred_size - lesions.shared)


def score_matches(pairs: Pairs, matches: Matches, preset: str | None) -> InstanceScores:
    shape = pairs.inputs.samples, pairs.columns

    def totals(lesions: Lesions, quality: Tensor) -> Tensor:
        is_true, is_predicted = lesions.true_size > 0, lesions.pred_size > 0
        rows = torch.stack([is_true & is_predicted, ~is_true, ~is_predicted, quality], 1)
        table = rows.new_zeros(*shape, 4).index_put_((lesions.sample, lesions.label), rows, accumulate=True)
        return table.movedim(-1, 0)

    tp, fp, fn, dice = totals(matches.chosen, _dice(matches.chosen))
    matched, false, missed, iou = totals(matches.one_to_one, _iou(matches.one_to_one))
    lesion_dice = dice / (tp + fp + fn)
    if preset is not None:
        lesion_dice[:, int(pairs.has_background) :].nan_to_num_(1)
    device, dtype = pairs.inputs.device, pairs.parts[0].pred.float_dtype
    floats = f1_of(tp, fp, fn), iou / (matched + (false + missed) / 2), lesion_dice
    counts = (count.to(device, torch.int64) for count in (tp, fp, fn))
    return InstanceScores._make([*counts, *(one.to(device, dtype) for one in floats), pairs.has_background])


def tabulate(lesions: Lesions, has_ids: bool) -> dict[str, NDArray[Any]]:
    lesions = Lesions._make(field.cpu() for field in lesions)
    columns = {
        "sample": lesions.sample,
        "class": lesions.label,
        "status": np.where(lesions.true_size == 0, "false", np.where(lesions.pred_size == 0, "missed", "found")),
        **({"true_id": lesions.true_id, "pred_id": lesions.pred_id} if has_ids else {}),
        "true_volume": lesions.true_size * lesions.pixel,
        "pred_volume": lesions.pred_size * lesions.pixel,
        "dice": _dice(lesions),
        "iou": _iou(lesions),
        **{f"centroid_{axis}": column.double() for axis, column in enumerate(lesions.centroid.T)},
    }
    order = np.lexsort([lesions.label.numpy(), lesions.sample.numpy()])
    return {name: np.asarray(column)[order] for name, column in columns.items()}
