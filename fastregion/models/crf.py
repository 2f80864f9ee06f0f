"""A conditional random field as a layer: the mean-field steps of Zheng et al. (2015), unrolled."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..inputs.options import whole


class CRF(nn.Module):
    """Turns (B, C, *spatial) logits into smoother ones.

    Each step adds to the logits, times a weight, the Gaussian mean of the other pixels' probabilities: the Potts model
    with a smoothness kernel. The weight and the Gaussian's width along each axis are learnt, as in Coupeau et al.

    Args:
        spatial_dims: 2 or 3.
        size: The odd width of the filter.
        iterations: The number of steps.
    """

    def __init__(self, spatial_dims: int, size: int = 11, iterations: int = 5) -> None:
        super().__init__()
        if whole(size, "size", 3) % 2 == 0:
            raise ValueError(f"size is {size}, but must be odd.")
        self.reach, self.iterations = size // 2, whole(iterations, "iterations", 1)
        self.weight = nn.Parameter(torch.tensor(1.0))
        self.log_widths = nn.Parameter(torch.full((whole(spatial_dims, "spatial_dims", 2, 3),), 0.5))

    def forward(self, logits: Tensor) -> Tensor:
        ndim = len(self.log_widths)
        if logits.ndim != ndim + 2:
            raise ValueError(f"logits has shape {tuple(logits.shape)}, but this CRF has {ndim} spatial axes.")
        offsets = torch.arange(-self.reach, self.reach + 1, device=logits.device)
        gaussians = (-(offsets / self.log_widths.exp()[:, None]).square() / 2).exp()
        weight = self.weight / (gaussians.sum(1).prod() - 1).clamp(min=1e-6)  # a pixel's own tap is 1
        scores = logits
        for _ in range(self.iterations):
            # One channel is the logit of class 1 against class 0, so it hears the difference of their probabilities.
            beliefs = scores.softmax(1) if logits.shape[1] > 1 else (scores / 2).tanh()
            scores = logits + weight * (_blur(beliefs, gaussians) - beliefs)
        return scores


def _blur(values: Tensor, filters: Tensor) -> Tensor:
    """Filter each channel along each axis in turn."""
    channels, ndim = values.shape[1], len(filters)
    convolve = functional.conv2d if ndim == 2 else functional.conv3d
    for axis, taps in enumerate(filters):
        shape = [len(taps) if other == axis else 1 for other in range(ndim)]
        values = convolve(values, taps.view(shape).expand(channels, 1, *shape), padding="same", groups=channels)
    return values
