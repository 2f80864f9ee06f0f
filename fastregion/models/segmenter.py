"""What `fastregion train` saves: a CNN, the way that it reads an image, and its refiner."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..atomic import PathLike
from ..inputs.arrays import ArrayLike, as_tensor
from ..inputs.orientation import Turn, read_orientation
from ..inputs.spacing import SpacingLike, has_affine, read_steps
from ..refine import Refiner, storage
from .catalog import create, slide

SAME_SPACING = 0.02  # an image whose pixel sizes are this near the model's is not resampled
WHOLE = 1.5  # a 2D image is seen whole along an axis that is at most this many patches long
PIXELS_AT_ONCE = 2**19


class Design(NamedTuple):
    network: str
    width: int
    channels: int
    classes: int
    patch: tuple[int, ...]
    spacing: tuple[float, ...] | None  # the CNN sees images at this pixel size, if the training cases had one
    orientation: str | None

    @property
    def layout(self) -> torch.memory_format:
        """Convolutions are quicker with the channels last."""
        return torch.channels_last if len(self.patch) == 2 else torch.channels_last_3d

    def create(self, pretrained: bool | None) -> nn.Module:
        sizes = {"spatial_dims": len(self.patch), "in_channels": self.channels, "num_classes": self.classes}
        return create(self.network, pretrained=pretrained, width=self.width, img_size=self.patch, **sizes)


def intensities(image: Tensor) -> tuple[Tensor, Tensor]:
    """Give each channel's mean and deviation. The CNN sees them as 0 and 1, so the scanner's scale does not matter."""
    deviation, mean = torch.std_mean(image.float(), tuple(range(1, image.ndim)), correction=0, keepdim=True)
    if not torch.stack([mean, deviation]).isfinite().all():
        raise ValueError("the image holds NaN or infinity.")
    return mean, deviation.where(deviation > 0, 1)


class Segmenter(nn.Module):
    """Turns one image into refined labels. Make one with `fastregion train`, and open it with `load`.

    Attributes:
        design: The network, and the patches, spacing and orientation that it was trained on.
        cnn: The CNN.
        refiner: Its refiner.
        files: The label values and class names of the training files, and whether an image has a file for each channel.
    """

    def __init__(self, design: Design, cnn: nn.Module, refiner: Refiner | None, files: dict[str, Any]) -> None:
        super().__init__()
        self.design, self.cnn, self.refiner, self.files = design, cnn, refiner, files

    def forward(self, image: ArrayLike, *, spacing: SpacingLike = None, orientation: str | None = None) -> Tensor:
        """Give the (*spatial) classes of a (channels, *spatial) image.

        Args:
            image: A tensor or an array, on any scale of intensities.
            spacing: Its pixel sizes. None is a MetaTensor's own. It is needed if the training cases had spacing.
            orientation: The side that each spatial axis runs toward, such as "RAS". None is a MetaTensor's own, and
                else that of `design`.
        """
        assert self.refiner is not None
        logits, sizes, turn = self._logits(image, spacing, orientation)
        return turn.back().apply(self.refiner(logits[None], spacing=sizes)[0])

    def logits(self, image: ArrayLike, *, spacing: SpacingLike = None, orientation: str | None = None) -> Tensor:
        """Give the CNN's (classes, *spatial) logits, on the image's own grid."""
        logits, _, turn = self._logits(image, spacing, orientation)
        return turn.back().apply(logits)

    @torch.no_grad()
    def _logits(self, image: ArrayLike, spacing: SpacingLike, orientation: str | None) -> tuple[Tensor, Any, Turn]:
        design, ndim, pixels = self.design, len(self.design.patch), as_tensor(image, "image")
        if pixels.ndim != ndim + 1 or len(pixels) != design.channels or not pixels.numel():
            raise ValueError(
                f"the image has shape {tuple(pixels.shape)}, but the model takes {design.channels} channels and then "
                f"{ndim} spatial axes."
            )
        if design.spacing is not None and spacing is None and not has_affine(image):
            raise ValueError("this model was trained with spacing, so it needs the image's. Pass spacing.")
        turn = Turn.between(read_orientation(orientation, image, ndim), design.orientation, ndim)
        sizes = read_steps(spacing, 1, ndim, image)[0][list(turn.order)]
        pixels = turn.apply(pixels.to(next(self.cnn.parameters()).device, torch.float32))
        mean, deviation = intensities(pixels)
        shape = tuple(pixels.shape[1:])
        seen = _resized(((pixels - mean) / deviation)[None], self.seen_shape(shape, sizes))
        window = design.patch
        if ndim == 2:
            window = tuple(
                own if own <= WHOLE * side else side for own, side in zip(seen.shape[2:], window, strict=True)
            )
        logits = slide(self.cnn, seen, window, max(PIXELS_AT_ONCE // math.prod(window), 1))
        return _resized(logits.float().contiguous(), shape)[0], sizes, turn

    def seen_shape(self, shape: tuple[int, ...], spacing: Any) -> tuple[int, ...]:
        """Give the size of an image at the model's spacing."""
        if self.design.spacing is None:
            return shape
        zooms = np.divide(spacing, self.design.spacing)
        zooms[np.abs(zooms - 1) <= SAME_SPACING] = 1
        return tuple(max(round(size * zoom), 1) for size, zoom in zip(shape, zooms.tolist(), strict=True))

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, whole or not at all."""
        assert self.refiner is not None
        settings = {"design": self.design._asdict(), "refiner": self.refiner.settings, "files": self.files}
        storage.write(path, storage.MODEL, settings, self.state_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model's file. Nothing in it is unpickled or run, and nothing is downloaded."""
        settings, tensors = storage.read(path, storage.MODEL)
        design = Design(**settings["design"])
        design = design._replace(patch=tuple(design.patch), spacing=design.spacing and tuple(design.spacing))
        with torch.random.fork_rng([]):  # the weights that are drawn here are replaced
            model = cls(design, design.create(False), Refiner.blank(settings["refiner"]), settings["files"])
        model.load_state_dict(tensors, assign=True)
        model.cnn.to(memory_format=design.layout)
        return model.eval()


def _resized(batch: Tensor, shape: tuple[int, ...]) -> Tensor:
    if batch.shape[2:] == shape:
        return batch
    return functional.interpolate(batch, shape, mode="bilinear" if len(shape) == 2 else "trilinear")
