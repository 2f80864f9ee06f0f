"""The losses as modules."""

import math

from torch import Tensor, nn

from ..inputs.options import number
from ..inputs.spacing import SpacingLike, given_or_own
from .pixels import Prediction, dice_and_cross_entropy, read_prediction
from .terms import blob_term, distance_weights, voronoi_term


class CompoundLoss(nn.Module):
    """Dice and cross-entropy over each whole sample, plus a term that a subclass gives.

    Args:
        weight: That of the loss's own term.
        pixel_weight: That of Dice and cross-entropy.
        ignore_index: A void label. Its pixels add nothing to the loss, and get no gradient.
        spacing: The pixel size along each axis, unless a call gives its own. None is a MetaTensor's own, or 1.
        connectivity: That of the true components: 1 (faces) to ndim (corners too, the default).
        batch_dice: Take Dice and cross-entropy over the whole batch, which suits small patches.
    """

    def __init__(
        self,
        *,
        weight: float = 1.0,
        pixel_weight: float = 1.0,
        ignore_index: int | None = None,
        spacing: SpacingLike = None,
        connectivity: int | None = None,
        batch_dice: bool = False,
    ) -> None:
        super().__init__()
        for name, value in ("weight", weight), ("pixel_weight", pixel_weight):
            if not 0 <= number(value, name) < math.inf:
                raise ValueError(f"{name} is {value}, but must be finite and at least 0.")
        self.weight, self.pixel_weight, self.ignore_index = weight, pixel_weight, ignore_index
        self.spacing, self.connectivity, self.batch_dice = spacing, connectivity, batch_dice

    def forward(self, logits: Tensor, target: Tensor, *, spacing: SpacingLike = None) -> Tensor:
        """Give the mean loss of a batch.

        Args:
            logits: (B, C, *spatial). Class 0 is the background, and a single channel is the logit of class 1.
            target: (B, *spatial) or (B, 1, *spatial) labels.
            spacing: For the batch, or for each sample.
        """
        if logits.ndim not in (4, 5):
            raise ValueError(f"logits has shape {tuple(logits.shape)}, but must be (B, C, H, W) or (B, C, D, H, W).")
        prediction = read_prediction(logits, target, self.ignore_index)
        spacing = given_or_own(self.spacing if spacing is None else spacing, logits.ndim - 2, logits, target)
        loss = self.pixel_weight * dice_and_cross_entropy(prediction, self.batch_dice)
        return loss + self.weight * self.term(prediction, spacing) if len(logits) else loss

    def term(self, prediction: Prediction, spacing: SpacingLike) -> Tensor:
        raise NotImplementedError


def _foreground(prediction: Prediction) -> tuple[Tensor, Tensor]:
    return prediction.probs[:, 1:], prediction.truth[:, 1:].bool()


def _with_slope(probs: Tensor, value: Tensor, slope: Tensor) -> Tensor:
    tangent = (probs * slope).sum()
    return value + (tangent - tangent.detach())


class BlobLoss(CompoundLoss):
    """The blob loss of Kofler et al. (2023): each true component has its own Dice, with the others masked out.

    Its arguments are those of `CompoundLoss`. Of two lesions, missing the small one costs as much as the large one:

    >>> import torch
    >>> target = torch.tensor([[[1, 1, 1, 1, 0, 1]]])
    >>> BlobLoss(pixel_weight=0)(torch.tensor([[[[50.0, 50, 50, 50, -50, -50]]]]), target)
    tensor(0.5000)
    """

    def term(self, prediction: Prediction, spacing: SpacingLike) -> Tensor:
        probs, masks = _foreground(prediction)
        return _with_slope(probs, *blob_term(probs, masks, self.connectivity))


class ComponentDiceLoss(CompoundLoss):
    """Dice in each true component's Voronoi cell, after Jaus et al. (2025). A false pixel counts against the nearest.

    Its arguments are those of `CompoundLoss`.
    """

    def term(self, prediction: Prediction, spacing: SpacingLike) -> Tensor:
        probs, masks = _foreground(prediction)
        return _with_slope(probs, *voronoi_term(probs, masks, self.connectivity, spacing))


class HausdorffLoss(CompoundLoss):
    """The loss of Karimi and Salcudean (2019): squared errors, weighted by their distances to both boundaries.

    Args:
        alpha: The power of those distances. The other arguments are those of `CompoundLoss`.
    """

    def __init__(
        self,
        *,
        alpha: float = 2.0,
        weight: float = 1.0,
        pixel_weight: float = 1.0,
        ignore_index: int | None = None,
        spacing: SpacingLike = None,
        batch_dice: bool = False,
    ) -> None:
        super().__init__(
            weight=weight, pixel_weight=pixel_weight, ignore_index=ignore_index, spacing=spacing, batch_dice=batch_dice
        )
        if not 0 < number(alpha, "alpha") < math.inf:
            raise ValueError(f"alpha is {alpha}, but must be positive and finite.")
        self.alpha = float(alpha)

    def term(self, prediction: Prediction, spacing: SpacingLike) -> Tensor:
        probs, masks = _foreground(prediction)
        errors = (probs - prediction.truth[:, 1:]).square() * distance_weights(probs, masks, self.alpha, spacing)
        return (errors.flatten(2).sum(2) / prediction.true_sizes.sum(1, keepdim=True).clamp(min=1)).mean()
