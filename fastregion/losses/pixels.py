"""Dice and cross-entropy, and the probabilities and masks that the other terms share with them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..compiling import operator
from ..engine.contract import NO_VOID
from ..inputs import diagnose
from ..inputs.arrays import as_tensor
from ..inputs.options import read_void


class Prediction(NamedTuple):
    """Void pixels are 0 in every channel of both maps."""

    probs: Tensor  # (B, C, *spatial)
    truth: Tensor  # the same, one-hot
    cross_entropy: Tensor  # (B,), summed over the pixels
    true_sizes: Tensor  # (B, C)


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32), memory_format=torch.contiguous_format)


@operator(lambda target, *_: target.new_empty(target.shape, dtype=torch.int64))
def _checked(target: Tensor, classes: int, void: int) -> Tensor:
    """Give a copy of the labels with 0 for void. On a GPU, one that is out of range would end the process."""
    labels = target.long()
    known = labels.clone() if void == NO_VOID else labels * (labels != void)
    low, high = known.aminmax() if labels.numel() else (0, 0)
    if low < 0 or high >= classes or (target.is_floating_point() and (labels != target).any()):
        raise diagnose.bad_labels(classes, void, target=target)
    return known


def read_prediction(logits: Tensor, target: Tensor, ignore_index: int | None) -> Prediction:
    logits, target = widened(as_tensor(logits, "logits")), as_tensor(target, "target")
    shapes = (*logits.shape[:1], *logits.shape[2:]), (*logits.shape[:1], 1, *logits.shape[2:])
    if logits.ndim < 3 or target.shape not in shapes:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but the logits have {tuple(logits.shape)}. They must be "
            "(B, *spatial) labels and (B, C, *spatial) logits."
        )
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    target = target.to(logits.device).reshape(shapes[1])
    labels, log_probs = _checked(target, logits.shape[1], read_void(ignore_index)), functional.log_softmax(logits, 1)
    probs, own, truth = log_probs.exp(), log_probs.gather(1, labels), torch.zeros_like(logits).scatter_(1, labels, 1)
    if ignore_index is not None:
        is_labelled = target.long() != ignore_index
        weights = is_labelled.to(logits.dtype)
        probs, own, truth = probs * weights, own.where(is_labelled, 0), truth.mul_(weights)
    return Prediction(probs, truth, -own.flatten(1).sum(1), truth.flatten(2).sum(2))


def dice_and_cross_entropy(prediction: Prediction, batch_dice: bool) -> Tensor:
    probs, truth, cross_entropy, true = prediction
    shared, predicted = (probs * truth).flatten(2).sum(2), probs.flatten(2).sum(2)
    if batch_dice:
        cross_entropy, shared, predicted, true = (
            sums.sum(0, keepdim=True) for sums in (cross_entropy, shared, predicted, true)
        )
    dice = (2 * shared + 1) / (predicted + true + 1)
    return (cross_entropy / true.sum(1).clamp(min=1) + 1 - dice.mean(1)).sum() / max(len(dice), 1)


def pixel_loss(logits: Tensor, target: Tensor, *, ignore_index: int | None = None) -> Tensor:
    """Give the mean cross-entropy plus one minus the mean soft Dice of the classes, over the pixels that are not void.

    Both are taken over the whole batch. `target` is (B, *spatial) or (B, 1, *spatial). One channel of logits is that of
    class 1.
    """
    return dice_and_cross_entropy(read_prediction(logits, target, ignore_index), batch_dice=True)
