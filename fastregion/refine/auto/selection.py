"""Scoring the GNN and the rules on the labelled cases, and choosing among them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...metrics import Scores, evaluate
from ..cases import Case
from ..scene import Scene, read_scene, total
from .classifier import GNN, NO_CHANGE, RULES, AutoClassifier, apply_rule
from .decide import decide

# How much of the cost a choice must save over a simpler one, and how much Dice it may give up for distance.
RULE_MARGIN, GNN_MARGIN, DICE_SLACK = 0.005, 0.02, 0.002


class Trial(NamedTuple):
    """One choice on one case."""

    scores: Scores
    dice_on_truth: Tensor  # (1, C) when the input is already correct
    changes: int
    right_changes: int


class Result(NamedTuple):
    """One choice on several cases."""

    dice: float
    hd: float
    dice_on_truth: float
    reliability: float

    def cost(self, pixel: float) -> float:
        """Errors count relative to what is left, and harm to correct input counts as an error."""
        return math.log(2.01 - self.dice - self.dice_on_truth) + math.log(self.hd + pixel) / 2


def try_choices(classifier: AutoClassifier, case: Case, truth: Scene, fold: int) -> dict[str, Trial]:
    """Try the GNN only if a member has not seen this case."""
    choices: dict[str, Callable[[Scene], Tensor]] = {
        rule: lambda scene, rule=rule: apply_rule(scene, classifier.prior, rule)  # type: ignore[misc]
        for rule in RULES
    }
    if fold >= 0:
        choices[GNN] = lambda scene: decide(scene, classifier.beliefs(scene, slice(fold, fold + 1)), classifier.prior)
    regions = case.find(min_size=1)
    assert regions.y is not None
    scene, true_classes = read_scene(regions).cpu(), regions.y.cpu()
    options = {"spacing": regions.spacing, "ignore_index": case.options["ignore_index"]}
    trials, known = {}, {}
    for name, choice in choices.items():
        labels = choice(scene)
        if (key := labels.numpy().tobytes()) not in known:
            painted = regions.relabel(labels.short())[:, None]
            scores = evaluate(painted, case.truth.reshape(painted.shape), num_classes=scene.classes, **options)
            known[key] = Scores(*(score.cpu() for score in scores))
        is_changed = (labels != scene.pred) & (true_classes >= 0)
        right = int((is_changed & (true_classes != scene.pred)).sum())
        trials[name] = Trial(known[key], _dice(truth, choice(truth)), int(is_changed.sum()), right)
    return trials


def _dice(truth: Scene, labels: Tensor) -> Tensor:
    before, after = (total(truth.volume, classes, truth.classes) for classes in (truth.pred, labels))
    return (2 * total(truth.volume * (labels == truth.pred), labels, truth.classes) / (before + after))[None]


def _result(trials: list[Trial]) -> Result:
    scores, on_truth, changes, right = zip(*trials, strict=True)
    means = Scores(*map(torch.cat, zip(*scores, strict=True))).mean()
    kept = float(torch.cat(on_truth).nanmean(0)[1:].nanmean())
    dice, hd, kept = (
        perfect if math.isnan(value) else value for value, perfect in ((means["dice"], 1), (means["hd"], 0), (kept, 1))
    )
    return Result(dice, hd, kept, (sum(right) + 1) / (sum(changes) + 2))


def choose(cases: list[dict[str, Trial]], pixel: float) -> tuple[str, dict[str, Result]]:
    """Give the choice, and each one's result on the held-out cases."""
    held_out = {name: _result([case[name] for case in cases if GNN in case]) for name in [*RULES, GNN]}
    overall = {name: _result([case[name] for case in cases]) for name in RULES}
    best = NO_CHANGE
    for name, result in held_out.items():
        saving = held_out[best].cost(pixel) - result.cost(pixel)
        if name != GNN and saving >= 0:  # rules cannot overfit, so the training cases may break a tie
            saving = max(saving, overall[best].cost(pixel) - overall[name].cost(pixel))
        if (
            saving > (GNN_MARGIN if name == GNN else RULE_MARGIN)
            and result.dice >= held_out[NO_CHANGE].dice - DICE_SLACK
        ):
            best = name
    return best, held_out
