"""The labelled cases that a refiner is fitted on, read one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..inputs.arrays import ArrayLike, as_tensor, label_map_ndim
from ..inputs.options import whole
from ..inputs.orientation import Turn, read_orientation
from ..inputs.spacing import SpacingLike, as_numbers, count_steps, has_affine, own_spacing, read_steps
from ..regions import Regions, find_regions
from .task import Task

Samples = Sequence[ArrayLike] | ArrayLike


@dataclass
class Lazy:
    """One side of some cases, as a sequence that reads them on demand."""

    sources: Sequence[Any]
    load: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.sources[index])


class Case(NamedTuple):
    name: str
    batch: Tensor  # (1, C, *spatial)
    truth: Tensor  # (1, *spatial) or (1, 1, *spatial)
    options: dict[str, Any]  # for `find_regions`

    def find(self, **rules: Any) -> Regions:
        try:
            return find_regions(self.batch, target=self.truth, channel_axis=1, **self.options | rules)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None


class Cases:
    """The training cases, and after them the validation cases. `task` is final once each has been read."""

    def __init__(
        self,
        training: tuple[Samples, Samples],
        validation: tuple[Samples, Samples] | None,
        spacing: SpacingLike,
        logits: bool,
        num_classes: int | None,
        ignore_index: int | None,
        orientation: str | Sequence[str | None] | None = None,
    ) -> None:
        self.places = _places(training, "training")
        self.training_count = len(self.places)
        if validation is not None:
            self.places += _places(validation, "validation")
        self.options = {"logits": logits, "num_classes": num_classes, "ignore_index": ignore_index}

        first, truth = (side[0] for side in training)
        shape = tuple(as_tensor(first, "probs[0]").shape)
        if num_classes is not None:
            kind, classes = "labels", whole(num_classes, "num_classes", 1)
            ndim = label_map_ndim(count_steps(spacing), probs=[first], truths=[truth])
        elif len(shape) in (3, 4):
            kind, classes, ndim = "logits" if logits else "probabilities", max(shape[0], 2), len(shape) - 1
        else:
            raise ValueError(
                f"probs[0] has shape {shape}, but must be (C, H, W) or (C, D, H, W). For label maps, pass num_classes."
            )
        self.spacing = None
        if spacing is not None:
            if validation is not None and 1 < self.training_count == len(np.atleast_2d(as_numbers(spacing))):
                raise ValueError("spacing has a row for each training case. Add one for each validation case.")
            self.spacing = read_steps(spacing, len(self), ndim)
        self.orientations = [orientation] * len(self) if isinstance(orientation, str | None) else orientation
        if len(self.orientations) != len(self):
            raise ValueError(f"orientation has {len(self.orientations)} entries, but there are {len(self)} cases.")
        letters = read_orientation(self.orientations[0], first, ndim)
        self.task = Task(kind, classes, ndim, "unused" if spacing is None else "required", letters)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Case:
        name, (probs, truths), at = self.places[index]
        sample, truth, task = probs[at], truths[at], self.task
        batch = as_tensor(sample, name).detach()[None]
        if task.kind == "labels" and batch.ndim == task.ndim + 1:
            batch = batch[None]
        if batch.ndim != task.ndim + 2 or (task.kind != "labels" and max(batch.shape[1], 2) != task.classes):
            raise ValueError(
                f"{name} has shape {tuple(sample.shape)}, but the first case has {task.classes} classes and "
                f"{task.ndim} spatial axes."
            )
        spacing = own_spacing(sample, task.ndim) if self.spacing is None else self.spacing[index]
        if has_affine(sample) and task.spacing != "required":  # a lazy case shows its spacing only now
            self.task = task._replace(spacing="optional" if spacing is None else "required")
        own, true = (
            read_orientation(self.orientations[index], sample, task.ndim),
            read_orientation(None, truth, task.ndim),
        )
        truth = as_tensor(truth, f"the truth of {name}")[None]
        if truth.ndim > task.ndim:
            truth = Turn.between(true if has_affine(sample) else None, own, task.ndim).apply(truth)
            turn = Turn.between(own, task.orientation, task.ndim)
            batch, truth = turn.apply(batch), turn.apply(truth)
            spacing = None if spacing is None else spacing.reshape(-1)[list(turn.order)]
        return Case(name, batch, truth, self.options | {"spacing": spacing})


def _places(pair: tuple[Samples, Samples], split: str) -> list[tuple[str, tuple[Samples, Samples], int]]:
    if len(pair) != 2 or not all(hasattr(side, "__len__") and hasattr(side, "__getitem__") for side in pair):
        raise TypeError(f"the {split} cases must be two sequences, such as lists: CNN outputs and true label maps.")
    if not 0 < len(pair[0]) == len(pair[1]):
        raise ValueError(
            f"there are {len(pair[0])} {split} outputs and {len(pair[1])} truths. Pass one truth for each."
        )
    return [(f"{split} case {at}", pair, at) for at in range(len(pair[0]))]
