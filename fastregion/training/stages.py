"""The two stages of `train`: the CNN, and then its refiner on the CNN's maps of whole cases."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..io.image import free_memory
from ..models import Segmenter
from ..refine import Refiner
from ..refine.cases import Lazy
from .examples import Example
from .loop import train_cnn
from .plan import Plan
from .run import Run

MAX_REFINER_CASES = 32, 64  # training and validation; each costs a pass of the CNN over a whole case
SHARE_OF_MEMORY = 0.25


def train(run: Run, plan: Plan, training: list[Example], validation: list[Example]) -> Segmenter | None:
    """Give the first process the model."""
    model = train_first_stage(run, plan, training, validation)
    run.leave_group()
    if not run.is_first:
        return None
    model.refiner = fit_refiner(model, training, validation, seed=plan.seed, start=model.refiner)
    return model


def train_first_stage(run: Run, plan: Plan, training: list[Example], validation: list[Example]) -> Segmenter:
    gnn, classes = None, plan.design.classes
    if plan.joint:
        some = _some(training, sum(MAX_REFINER_CASES))
        truths = Lazy(some, lambda example: example.labels[None])
        gnn = Refiner.untrained(
            truths, num_classes=classes, spacing=_spacing(some), ignore_index=classes, seed=plan.seed
        )
    return train_cnn(run, plan, training, validation, gnn)


def fit_refiner(model: Segmenter, training: list[Example], validation: list[Example], **options: Any) -> Refiner:
    kept: dict[Path, Tensor] = {}  # a fit reads each case three times, and the CNN is the slow part
    room = free_memory() * SHARE_OF_MEMORY

    def logits_of(example: Example) -> Tensor:
        if example.stem in kept:
            return kept[example.stem]
        logits = model.logits(example.image, spacing=example.spacing)
        if logits.is_cpu and logits.nbytes + sum(one.nbytes for one in kept.values()) < room:
            kept[example.stem] = logits
        return logits

    def sides(examples: list[Example]) -> tuple[Any, Any]:
        return Lazy(examples, logits_of), Lazy(examples, lambda example: example.labels)

    training, validation = map(_some, (training, validation), MAX_REFINER_CASES)
    options |= {"logits": True, "spacing": _spacing(training + validation), "ignore_index": model.design.classes}
    return Refiner.fit(*sides(training), validation=sides(validation), **options)


def _some(examples: list[Example], most: int) -> list[Example]:
    return [
        examples[index] for index in np.linspace(0, len(examples) - 1, min(most, len(examples))).round().astype(int)
    ]


def _spacing(examples: list[Example]) -> Any:
    return None if examples[0].spacing is None else [example.spacing for example in examples]
