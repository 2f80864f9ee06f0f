"""What a refiner was fitted on, and reading later batches to match."""

from typing import Any, NamedTuple

import torch

from ..inputs.arrays import ArrayLike, is_list, sample_shape
from ..inputs.orientation import Turn, read_orientation
from ..inputs.spacing import SpacingLike, has_affine, read_steps
from ..regions import Regions, find_regions


class Task(NamedTuple):
    kind: str  # "probabilities", "logits" or "labels"
    classes: int
    ndim: int
    # "required"; "optional" after MetaTensors of spacing 1; "unused" if sizes were learnt in pixels of unknown size.
    spacing: str
    orientation: str | None  # such as "RAS", if the cases had one

    def turns(self, batch: ArrayLike, orientation: str | None) -> list[Turn]:
        """Give the turn that brings each sample into the orientation used to fit, or none if no sample needs one."""
        if self.orientation is None or (orientation is None and not has_affine(batch)):
            return []
        own = [read_orientation(orientation, sample, self.ndim) for sample in batch]
        turns = [Turn.between(letters, self.orientation, self.ndim) for letters in own]
        return [] if all(turn.is_identity for turn in turns) else turns

    def find(
        self, batch: ArrayLike, spacing: SpacingLike, logits: bool | None, turns: list[Turn], **rules: Any
    ) -> Regions:
        """Find the regions of a batch that is to be refined."""
        if self.spacing == "required" and spacing is None and not has_affine(batch):
            raise ValueError("this refiner was fitted with spacing, so it needs the batch's. Pass spacing.")
        shape = sample_shape(batch, "batch")
        if self.kind == "labels" and len(shape) == self.ndim:
            batch = [sample[None] for sample in batch] if is_list(batch) else batch[:, None]
            shape = (1, *shape)
        if len(shape) != self.ndim + 1 or (max(shape[0], 2) != self.classes and (self.kind, shape[0]) != ("labels", 1)):
            raise ValueError(
                f"batch has samples of shape {shape}, but this refiner was fitted on {self.kind} with {self.classes} "
                f"classes and {self.ndim} spatial axes. The batch axis comes first, then the channels."
            )
        if turns:
            sizes = read_steps(spacing, len(turns), self.ndim, batch)
            spacing = [own[list(turn.order)] for own, turn in zip(sizes, turns, strict=True)]
            batch = [turn.apply(sample) for sample, turn in zip(batch, turns, strict=True)]
        is_label_map = self.kind == "labels" and shape[0] == 1 and not logits
        regions = find_regions(
            batch,
            logits=self.kind == "logits" if logits is None else logits,
            num_classes=self.classes if is_label_map else None,
            spacing=1 if self.spacing == "unused" else spacing,
            channel_axis=1,  # the count of classes has shown that
            **rules,
        )
        if self.kind == "labels" and not is_label_map:  # it never learnt to read doubt
            regions.x = torch.zeros_like(regions.x).scatter_(1, regions.pred[:, None], 1)
        return regions
