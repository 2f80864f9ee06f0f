"""A CNN and a refiner's GNN as one model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..inputs.spacing import SpacingLike
from ..losses.pixels import pixel_loss, widened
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
        loss: Takes the place of `pixel_loss`, as `fr.losses.BlobLoss()` can. It needs its own void label and spacing.
    """

    def __init__(
        self,
        cnn: nn.Module,
        refiner: Refiner,
        *,
        node_weight: float = NODE_WEIGHT,
        ignore_index: int | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.cnn, self.refiner, self.node_weight, self.ignore_index = cnn, refiner, node_weight, ignore_index
        self.loss = loss or partial(pixel_loss, ignore_index=ignore_index)

    def forward(self, images: Tensor, target: Tensor | None = None, *, spacing: SpacingLike = None) -> Any:
        output = self.cnn(images)
        logits = output[0] if isinstance(output, tuple | list) else output
        if target is None:
            return self.refiner(logits, spacing=spacing, logits=True)
        logits = widened(logits)  # once, for both losses
        node = self.refiner.loss(logits, target, spacing=spacing, logits=True, ignore_index=self.ignore_index)
        pixel = self.loss(logits, target)
        return Loss(pixel + self.node_weight * node, pixel, node)
