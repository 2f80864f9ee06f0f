"""Fitting the default refiner, in three passes over the cases: the prior, the lessons, and the choice."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...engine.contract import NO_NODES
from ...progress import track
from ...regions import find_regions
from ..cases import Case, Cases
from ..scene import Scene, read_scene
from ..task import Task
from .classifier import GNN, MEMBERS, NO_CHANGE, AutoClassifier
from .corrupt import Corrupter
from .prior import Prior
from .selection import choose, try_choices
from .training import Lesson, make_lesson, train

MAX_REFINER_CLASSES = 1024  # the prior relates every class to every other
COPIES, MAX_COPIES_PER_CASE = 480, 48  # corrupted copies: more teach more, and take longer to make
COPIES_PER_ORIGINAL = 6  # the case itself, and its truth, are repeated to keep this mix


def learn_prior(
    cases: Cases, progress: bool, checks: bool = False
) -> tuple[AutoClassifier, list[tuple[Scene, Tensor]]]:
    """Give a classifier whose GNN is untrained, and each truth's scene and votes.

    With `checks`, an error in a case's CNN output shows now, before the long work.
    """
    classes, ndim = cases.task.classes, cases.task.ndim
    if not 2 <= classes <= MAX_REFINER_CLASSES:
        raise ValueError(
            f"there are {classes} classes, but a refiner takes 2 to {MAX_REFINER_CLASSES}. Number them without gaps."
        )
    classifier = AutoClassifier(classes, ndim, GNN, 0)
    truths = []
    for index in track(range(len(cases)), "Reading labels", progress):
        case = cases[index]
        if checks:
            case.find(min_size=NO_NODES)
        truths.append(_read_truth(case, cases.task))
    classifier.prior.learn([scene for scene, _ in truths])
    if not classifier.prior.presence.any():
        raise ValueError("the truths hold nothing but class 0 and void, so there is nothing to learn.")
    return classifier, truths


def fit_auto(cases: Cases, start: dict[str, Tensor] | None, progress: bool) -> tuple[AutoClassifier, dict[str, Any]]:
    if (count := len(cases)) < 2:
        raise ValueError("a refiner is checked on held-out cases, so it needs at least 2 cases, and better 3 or more.")
    classifier, truths = learn_prior(cases, progress, checks=True)
    first_held_out = cases.training_count if cases.training_count < count else 0  # with no validation, all take turns
    folds = [-1] * first_held_out + (torch.randperm(count - first_held_out) % MEMBERS).tolist()
    copies, rng = min(max(COPIES // count, 1), MAX_COPIES_PER_CASE), np.random.default_rng(torch.initial_seed())
    lessons = []
    for index in track(range(count), "Building graphs", progress):
        lessons += _lessons(cases[index], *truths[index], cases.task, classifier.prior, folds[index], copies, rng)
    assert classifier.network is not None
    if start is not None:
        classifier.network.load_state_dict(start)
    train(classifier.network, lessons, progress)

    with torch.no_grad():
        trials = [
            try_choices(classifier, cases[index], truths[index][0], folds[index])
            for index in track(range(count), "Comparing choices", progress)
        ]
    spacing = cases[0].options["spacing"]
    pixel = 1 if spacing is None else float(np.min(spacing))
    choice, results = choose(trials, pixel, classifier.prior)
    classifier.choice, classifier.reliability = choice, results[choice].reliability
    if choice != GNN:
        classifier.network = None
    before, after = results[NO_CHANGE], results[choice]
    return classifier, {
        "text": f"Chose {choice}. On {count - first_held_out} held-out cases, Dice went from {before.dice:.3f} to "
        f"{after.dice:.3f}, and the Hausdorff distance from {before.hd:.3g} to {after.hd:.3g}.",
        "choice": choice,
        "held_out": {name: result._asdict() for name, result in results.items()},
        "piece_limits": [limit or None for limit in classifier.prior.limit.tolist()],
        "presence": classifier.prior.presence.tolist(),
    }


def _read_truth(case: Case, task: Task) -> tuple[Scene, Tensor]:
    """Give the scene of the true labels, with void as background, and its votes."""
    labels = truth = case.truth.reshape(1, 1, *case.batch.shape[2:])
    if (void := case.options["ignore_index"]) is not None:
        labels = truth.int().masked_fill(truth.int() == void, 0)
    options = {"spacing": case.options["spacing"], "target": truth, "ignore_index": void}
    regions = find_regions(labels, num_classes=task.classes, min_size=1, **options)
    assert regions.votes is not None
    return read_scene(regions).cpu(), regions.votes.cpu()


def _lessons(
    case: Case, truth: Scene, votes: Tensor, task: Task, prior: Prior, fold: int, copies: int, rng: np.random.Generator
) -> list[Lesson]:
    def lesson_of(copy: Case) -> Lesson:
        regions = copy.find(min_size=1)
        assert regions.votes is not None
        return make_lesson(read_scene(regions).cpu(), regions.votes.cpu(), prior, fold)

    lessons = [lesson_of(copy) for copy in Corrupter(case, truth, task, prior, rng).copies(copies)]
    repeats = max(copies // COPIES_PER_ORIGINAL, 1)
    for _ in range(repeats):  # correct input must stay, whether or not the CNN is sure of it
        doubt = 0 if task.kind == "labels" else max(rng.uniform(-0.1, 0.2), 0)
        lessons.append(make_lesson(truth._replace(x=truth.x * (1 - doubt) + doubt / task.classes), votes, prior, fold))
    return lessons + [lesson_of(case)] * repeats
