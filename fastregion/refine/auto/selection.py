"""Scoring the GNN and the rules on the labelled cases, and choosing among them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...metrics import Scores, evaluate
from ..cases import Case
from ..scene import Scene, read_scene, total
from .classifier import GNN, NO_CHANGE, RULES, AutoClassifier
from .decide import decide
from .prior import Prior

RULE_MARGIN, GNN_MARGIN = 0.002, 0.01  # of the cost, which a choice must save over a simpler one
DICE_SLACK, HD_SLACK = 0.002, 1.01  # what a choice may give up of one score, against no change, for the other


class Trial(NamedTuple):
    """One choice on one case."""

    scores: Scores
    dice_on_truth: Tensor  # (1, C) when the input is already correct
    changes: int
    right_changes: int

    def cost(self, pixel: float) -> float:
        """Errors count relative to what is left, so that no one case decides. So does harm to correct input."""
        dice, on_truth = (scores[0, 1:].nanmean().nan_to_num(1) for scores in (self.scores.dice, self.dice_on_truth))
        return float((2.01 - dice - on_truth).log() + (self.scores.hd[0, 1:].nan_to_num(0) + pixel).log().mean() / 2)


class Result(NamedTuple):
    """One choice on several cases."""

    dice: float
    hd: float
    dice_on_truth: float
    reliability: float


def try_choices(classifier: AutoClassifier, case: Case, truth: Scene, fold: int) -> dict[str, Trial]:
    """Try the GNN only if a member has not seen this case."""
    choices: dict[str, Callable[[Scene], Tensor]] = {
        name: partial(rule.apply, prior=classifier.prior) for name, rule in RULES.items()
    }
    if fold >= 0:
        choices[GNN] = lambda scene: decide(scene, classifier.beliefs(scene, slice(fold, fold + 1)), classifier.prior)
    regions = case.find(min_size=1)
    assert regions.y is not None
    scene, true_classes = read_scene(regions).cpu(), regions.y.cpu()
    options = {"spacing": regions.spacing, "ignore_index": case.options["ignore_index"], "include_background": False}
    trials, known = {}, {}
    for name, choice in choices.items():
        labels = choice(scene)
        if (key := labels.numpy().tobytes()) not in known:
            painted = regions.relabel(labels.short())[:, None]
            scores = evaluate(painted, case.truth.reshape(painted.shape), num_classes=scene.classes, **options)
            known[key] = Scores._make(score.cpu() if isinstance(score, Tensor) else score for score in scores)
        is_changed = (labels != scene.pred) & (true_classes >= 0)
        right = int((is_changed & (true_classes != scene.pred)).sum())
        trials[name] = Trial(known[key], _dice(truth, choice(truth)), int(is_changed.sum()), right)
    return trials


def _dice(truth: Scene, labels: Tensor) -> Tensor:
    before, after = (total(truth.volume, classes, truth.classes) for classes in (truth.pred, labels))
    return (2 * total(truth.volume * (labels == truth.pred), labels, truth.classes) / (before + after))[None]


def _joined(trials: list[Trial]) -> Scores:
    return Scores.cat(trial.scores for trial in trials)


def _result(trials: list[Trial]) -> Result:
    changes, right = sum(trial.changes for trial in trials), sum(trial.right_changes for trial in trials)
    means = _joined(trials).mean()
    kept = float(torch.cat([trial.dice_on_truth for trial in trials]).nanmean(0)[1:].nanmean())
    dice, hd, kept = (
        perfect if math.isnan(value) else value for value, perfect in ((means["dice"], 1), (means["hd"], 0), (kept, 1))
    )
    return Result(dice, hd, kept, (right + 1) / (changes + 2))


def choose(cases: list[dict[str, Trial]], pixel: float, prior: Prior) -> tuple[str, dict[str, Result]]:
    """Give the choice, and each one's result on the held-out cases."""
    held_out = {name: _result([case[name] for case in cases if GNN in case]) for name in [*RULES, GNN]}
    is_held_out = np.array([GNN in case for case in cases])

    def savings(old: str, new: str) -> np.ndarray:
        return np.array([case[old].cost(pixel) - case[new].cost(pixel) for case in cases if new in case])

    def is_harmless(name: str) -> bool:
        none, result = held_out[NO_CHANGE], held_out[name]
        return result.dice >= none.dice - DICE_SLACK and result.hd <= none.hd * HD_SLACK

    def harms_a_class(name: str) -> bool:
        before, after = (_joined([case[one] for case in cases if GNN in case]) for one in (NO_CHANGE, name))
        loses_dice = after.dice.nanmean(0) < before.dice.nanmean(0) - DICE_SLACK
        return bool((loses_dice | (after.hd.nanmean(0) > before.hd.nanmean(0) * HD_SLACK))[1:].any())

    best = NO_CHANGE
    for name in filter(is_harmless, RULES):
        saved = savings(best, name)
        # Rules cannot overfit, so the training cases may speak for one that the held-out cases do not speak against.
        if saved[is_held_out].mean() >= 0 and max(saved[is_held_out].mean(), saved.mean()) > RULE_MARGIN:
            best = name
    # Where no class has a fixed place, as in a street, the GNN can gain by trading one class for another as these few
    # scenes favour. That does harm in other scenes.
    has_layout = bool(prior.is_landmark.any())
    if not has_layout and harms_a_class(GNN):
        return best, held_out
    # A few cases seldom separate two good choices. The GNN, which mends more kinds of mistake, gets the benefit of one
    # standard error against a rule, and none against no change.
    # Rules leave the large strays of a class with no piece limit, which few cases may not show. Given a layout to place
    # that class by, the GNN wins a tie.
    saved = savings(best, GNN)
    margin = -GNN_MARGIN if has_layout and not prior.limit[prior.pieces > 0].all() else GNN_MARGIN
    doubt = saved.std(ddof=min(len(saved) - 1, 1)) / math.sqrt(len(saved))
    if is_harmless(GNN) and savings(NO_CHANGE, GNN).mean() > GNN_MARGIN and saved.mean() + doubt > margin:
        best = GNN
    return best, held_out
