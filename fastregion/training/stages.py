"""The two stages of `train`: the CNN, and then its refiner on the CNN's maps of whole cases."""

from typing import Any

import numpy as np
import torch

from ..models import Segmenter
from ..refine import Refiner
from ..refine.cases import Lazy
from .examples import Example
from .loop import train_cnn
from .plan import Plan
from .run import Run

MAX_REFINER_CASES = 32, 64  # training and validation; more take longer, and teach a GNN this small no more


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
    def logits_of(example: Example) -> torch.Tensor:
        return model.logits(example.image, spacing=example.spacing)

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
