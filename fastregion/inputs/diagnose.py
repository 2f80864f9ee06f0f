"""Finding out why the engine refused some pixels. This runs only on the way to an error, so it may be slow."""

import torch
from torch import Tensor

from ..engine.contract import NO_VOID, TOLERANCE


class BadLabelsError(ValueError):
    """A map holds a value that is no label."""


def bad_values(batch: Tensor, logits: bool) -> ValueError:
    batch = batch.detach()
    low, high = (float(bound) for bound in batch.aminmax())
    if low != low:
        return ValueError("batch holds NaN. Look at the network that made it: its training may have diverged.")
    if high == torch.inf or (low == -torch.inf and not logits):
        return ValueError("batch holds infinity. Only logits may be infinite, and only -inf, with logits=True.")
    if logits:
        return ValueError("batch has a pixel whose logits are all -inf, so that it has no class.")
    slack = TOLERANCE / max(batch.shape[1], 2)
    if low < -slack or high > 1 + slack:
        fix = "logits=True for raw network output"
        if batch.shape[1] == 1 and low >= 0 and bool((batch == batch.round()).all()):
            fix = "num_classes for a label map"
        return ValueError(f"batch has values from {low:.3g} to {high:.3g}, so it is not probabilities. Pass {fix}.")
    if float((batch.sum(-1, dtype=torch.float32) - 1).abs().max()) <= TOLERANCE:
        return ValueError(
            f"batch has shape {tuple(batch.shape)} and sums to 1 over its last axis, so it has its channels last. "
            "Pass batch.movedim(-1, 1)."
        )
    low, high = (float(bound) for bound in batch.sum(1, dtype=torch.float32).aminmax())
    return ValueError(
        f"batch sums to between {low:.3g} and {high:.3g} over its {batch.shape[1]} channels, so it is not "
        "probabilities, which sum to 1. Pass logits=True for raw network output, and batch[None] for one volume. "
        "Pass multilabel=True if each channel is its own sigmoid."
    )


def bad_ids(**maps: Tensor) -> ValueError:
    return bad_labels(None, None, **maps)


def bad_labels(classes: int | None, void: int | None, **maps: Tensor) -> BadLabelsError:
    """Name a wrong label in one of the maps. `void` is None where `ignore_index` does not apply."""
    for name, tensor in maps.items():
        for sample in tensor.detach():
            values = sample.double().unique()
            values = values[values != (NO_VOID if void is None else void)]
            if not values.isfinite().all():
                return BadLabelsError(f"{name} holds NaN or infinity, but must be a label map.")
            if len(wrong := values[values != values.round()]):
                return BadLabelsError(f"{name} holds {float(wrong[0]):g}, but a label map holds whole numbers.")
            if classes is None and len(wrong := values[values.abs() >= 2.0**63]):
                return BadLabelsError(f"{name} holds {float(wrong[0]):g}, but ids must fit 64 bits.")
            if classes is not None and len(wrong := values[(values < 0) | (values >= classes)]):
                label = int(wrong[-1])
                fix = "Check num_classes" + ("." if void is None else f", or if it is void, pass ignore_index={label}.")
                return BadLabelsError(f"{name} holds the label {label}, but classes run from 0 to {classes - 1}. {fix}")
    return BadLabelsError(f"{' or '.join(maps)} changed while it was being read.")
