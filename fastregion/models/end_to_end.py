"""A CNN and a refiner's GNN as one model."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..inputs import diagnose
from ..inputs.arrays import as_tensor
from ..inputs.options import read_void
from ..inputs.spacing import SpacingLike
from ..refine import Refiner

NODE_WEIGHT = 0.1


class Loss(NamedTuple):
    total: Tensor  # what to call `backward` on
    pixel: Tensor
    node: Tensor


class EndToEnd(nn.Module):
    """Given images, it gives refined labels. Given their true labels too, it gives the loss that trains both parts.

    Args:
        cnn: Any module that gives (B, C, *spatial) logits, or a tuple that starts with them.
        refiner: From `Refiner.untrained`, or a fitted one that has a GNN.
        node_weight: The weight of the regions' loss beside that of the pixels.
        ignore_index: A void label in the true labels.
    """

    def __init__(
        self, cnn: nn.Module, refiner: Refiner, *, node_weight: float = NODE_WEIGHT, ignore_index: int | None = None
    ) -> None:
        super().__init__()
        self.cnn, self.refiner, self.node_weight, self.ignore_index = cnn, refiner, node_weight, ignore_index

    def forward(self, images: Tensor, target: Tensor | None = None, *, spacing: SpacingLike = None) -> Any:
        output = self.cnn(images)
        logits = output[0] if isinstance(output, tuple | list) else output
        if target is None:
            return self.refiner(logits, spacing=spacing, logits=True)
        logits = _widened(logits)  # once, for both losses
        node = self.refiner.loss(logits, target, spacing=spacing, logits=True, ignore_index=self.ignore_index)
        pixel = pixel_loss(logits, target, ignore_index=self.ignore_index)
        return Loss(pixel + self.node_weight * node, pixel, node)


def _widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32), memory_format=torch.contiguous_format)


def pixel_loss(logits: Tensor, target: Tensor, *, ignore_index: int | None = None) -> Tensor:
    """Give the mean cross-entropy plus one minus the mean soft Dice of the classes, over the pixels that are not void.

    `target` is (B, *spatial) or (B, 1, *spatial). One channel of logits is that of class 1.
    """
    logits, target = _widened(as_tensor(logits, "logits")), as_tensor(target, "target")
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    (samples, classes, *sizes), void = logits.shape, read_void(ignore_index)
    if target.shape not in ((samples, *sizes), (samples, 1, *sizes)):
        raise ValueError(f"target has shape {tuple(target.shape)}, but the logits have {tuple(logits.shape)}.")
    labels = target.to(logits.device).reshape(samples, 1, math.prod(sizes)).long()
    is_labelled = labels != void
    labels = labels * is_labelled
    if ((labels < 0) | (labels >= classes)).any():  # on a GPU, `gather` would end the process
        raise diagnose.bad_labels(classes, void, target=target)
    log_probs, weights = functional.log_softmax(logits.flatten(2), 1), is_labelled.to(logits.dtype)
    probs, truth = log_probs.exp() * weights, torch.zeros_like(log_probs).scatter_(1, labels, weights)
    shared, predicted, true = (values.sum((0, 2)) for values in (probs * truth, probs, truth))
    dice = (2 * shared + 1) / (predicted + true + 1)
    return -log_probs.gather(1, labels).where(is_labelled, 0).sum() / true.sum().clamp(min=1) + 1 - dice.mean()
