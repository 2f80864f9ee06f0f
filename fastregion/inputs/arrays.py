"""Tensors, NumPy and DLPack arrays, and lists of them, as pixels that are read in place."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine import working_device
from ..engine.contract import DTYPES, MAX_PIXELS, Pixels

ArrayLike = Any  # a tensor, a NumPy or DLPack array, or where a batch is meant, a list of them


class Parts(NamedTuple):
    """A batch as the engine gets it: whole, or a list's samples one by one. Each part is (B, C, *spatial)."""

    pixels: list[Pixels]
    is_list: bool
    device: torch.device  # where results go

    @property
    def ndim(self) -> int:
        return self.pixels[0].tensor.ndim - 2

    @property
    def samples(self) -> int:
        return len(self.pixels) if self.is_list else self.pixels[0].tensor.shape[0]

    def by_part(self, per_sample: Any) -> list[Any]:
        """Cut an array with a row for each sample into one for each part."""
        return [per_sample[index : index + 1] for index in range(len(self.pixels))] if self.is_list else [per_sample]


def is_list(batch: ArrayLike) -> bool:
    return isinstance(batch, list | tuple)


def as_pixels(array: ArrayLike, name: str) -> Pixels:
    """View an array of any shape as a plain tensor."""
    flipped: tuple[int, ...] = ()
    if isinstance(array, Tensor):
        is_plain = type(array) is Tensor or torch.compiler.is_exporting()  # which traces with a subclass of its own
        tensor = array if is_plain else array.as_subclass(Tensor)
    elif hasattr(array, "__dlpack__"):
        if isinstance(array, np.ndarray):
            if array.dtype.kind not in "biuf":
                raise TypeError(f"{name} has dtype {array.dtype}, but must hold real numbers.")
            array = np.require(array, array.dtype.newbyteorder("="), ["A", "E"])
        flipped = tuple(axis for axis, stride in enumerate(getattr(array, "strides", None) or ()) if stride < 0)
        if flipped:
            array = array[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(array.ndim))]
        tensor = torch.from_dlpack(array)
    else:
        raise TypeError(f"{name} is a {type(array).__name__}, but must be a tensor or a NumPy or DLPack array.")
    if tensor.dtype not in DTYPES:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, but must hold integers, booleans or floats of 16 to 64 bits."
        )
    if tensor.layout != torch.strided or tensor.is_meta:
        raise TypeError(f"{name} is a sparse or meta tensor, but must hold every pixel.")
    return Pixels(tensor.resolve_neg(), flipped)


def as_tensor(array: ArrayLike, name: str) -> Tensor:
    """Like `as_pixels`, but at the cost of a copy where strides are negative."""
    return as_pixels(array, name).upright()


def _with_axis(pixels: Pixels, axis: int) -> Pixels:
    return Pixels(pixels.tensor.unsqueeze(axis), tuple(old + (old >= axis) for old in pixels.flipped))


def _view_parts(batch: ArrayLike, name: str) -> list[Pixels]:
    if not is_list(batch):
        return [as_pixels(batch, name)]
    return [_with_axis(as_pixels(sample, f"{name}[{index}]"), 0) for index, sample in enumerate(batch)]


def _moved(pixels: Pixels, device: torch.device) -> Pixels:
    return pixels if pixels.tensor.device == device else Pixels(pixels.tensor.to(device), pixels.flipped)


def check_size(spatial: tuple[int, ...], name: str) -> None:
    if not 0 < math.prod(spatial) <= MAX_PIXELS:
        raise ValueError(f"{name} has samples of size {tuple(spatial)}, but each must have 1 to {MAX_PIXELS:,} pixels.")


def _gather(parts: list[Pixels], from_list: bool, name: str) -> Parts:
    first = parts[0].tensor
    for index, (tensor, _) in enumerate(parts):
        check_size(tensor.shape[2:], name)
        if index and (tensor.ndim, tensor.shape[1], tensor.device) != (first.ndim, first.shape[1], first.device):
            raise ValueError(
                f"{name}[{index}] is {tuple(tensor.shape[1:])} on {tensor.device}, but {name}[0] is "
                f"{tuple(first.shape[1:])} on {first.device}. Samples must agree in channels, axes and device."
            )
    device = working_device(first.device)
    return Parts([_moved(part, device) for part in parts], from_list, first.device)


def read_batch(batch: ArrayLike, name: str = "batch") -> Parts:
    """Take (B, C, *spatial), or a list of (C, *spatial)."""
    parts = _view_parts(batch, name)
    if not parts:
        return Parts([Pixels(torch.empty(0, 1, 1, 1))], False, torch.device("cpu"))
    for tensor, _ in parts:
        if tensor.ndim not in (4, 5) or tensor.shape[1] == 0:
            if is_list(batch):
                raise ValueError(
                    f"{name} has a sample of shape {tuple(tensor.shape[1:])}, not (C, H, W) or (C, D, H, W)."
                )
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but must be (B, C, H, W) or (B, C, D, H, W). "
                f"Pass {name}[None] for one sample, or {name}[:, None] for label maps."
            )
    return _gather(parts, is_list(batch), name)


def channels_moved(batch: Parts, channel_axis: int | None) -> Parts:
    """Put the channels on axis 1."""
    if channel_axis not in (None, 1, -1):
        raise ValueError(f"channel_axis is {channel_axis!r}, but must be 1 or -1.")
    if channel_axis != -1:
        return batch
    last = batch.ndim + 1

    def moved(pixels: Pixels) -> Pixels:
        flipped = tuple(1 if axis == last else axis + (axis > 0) for axis in pixels.flipped)
        return Pixels(pixels.tensor.movedim(last, 1), flipped)

    return batch._replace(pixels=list(map(moved, batch.pixels)))


def with_channels(images: ArrayLike, ndim: int, name: str) -> Any:
    """Give (B, *spatial) images, or a list of (*spatial) ones, an axis of channels, unless they have one."""
    if is_list(images):
        return [with_channels(as_tensor(image, name)[None], ndim, name)[0] for image in images]
    tensor = as_tensor(images, name)
    return tensor[:, None] if tensor.ndim == ndim + 1 else tensor


def sample_shape(batch: ArrayLike, name: str) -> tuple[int, ...]:
    """Give the shape of the first sample."""
    return tuple(_view_parts(batch[:1] if is_list(batch) else batch, name)[0].tensor.shape[1:])


def label_map_ndim(steps: int, **batches: ArrayLike) -> int:
    """Count spatial axes. (B, 1, H, W) is images, unless another batch or a spacing of 3 `steps` says volumes."""
    possible = {2, 3}
    for name, maps in batches.items():
        if is_list(maps) and not maps:
            continue
        shape = sample_shape(maps, name)
        own = {len(shape), len(shape) - (shape[:1] == (1,))} & {2, 3}
        if not own:
            raise ValueError(f"{name} has samples of shape {shape}, but label maps are (B, H, W) or (B, D, H, W).")
        possible = possible & own or possible
    return max(possible) if steps == 3 else min(possible)


def read_label_maps(maps: ArrayLike, ndim: int, name: str) -> Parts:
    """Take (B, *spatial), (B, 1, *spatial), or a list of such samples."""
    parts = [_with_axis(part, 1) if part.tensor.ndim == ndim + 1 else part for part in _view_parts(maps, name)]
    for tensor, _ in parts:
        if tensor.ndim != ndim + 2 or tensor.shape[1] != 1:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape[is_list(maps) :])}, but must hold label maps with {ndim} axes, "
                "one class number for each pixel. If it is one-hot or probabilities, take its argmax."
            )
    return _gather(parts or [Pixels(torch.empty(0, 1, *[1] * ndim))], is_list(maps) and bool(parts), name)


def read_matching_maps(maps: ArrayLike, batch: Parts, name: str, batch_name: str) -> list[Pixels]:
    """Take the label maps that go with a batch, as one part for each of its parts, on the same device."""
    count = len(maps) if is_list(maps) else next(iter(as_pixels(maps, name).tensor.shape), 0)
    if count != batch.samples:
        raise ValueError(f"{name} has {count} samples along its first axis, but {batch_name} has {batch.samples}.")
    if count == 0:
        return [Pixels(batch.pixels[0].tensor[:, :1].detach())]
    parts = read_label_maps(maps, batch.ndim, name).pixels
    for index in range(max(len(parts), len(batch.pixels))):
        size, expected = (tuple(side[index % len(side)].tensor.shape[2:]) for side in (parts, batch.pixels))
        if size != expected:
            raise ValueError(
                f"sample {index} of {name} has size {size}, but that of {batch_name} has {expected}. "
                "They must lie on one grid, with channels before the spatial axes."
            )
    if len(parts) > len(batch.pixels):
        parts = [Pixels(torch.cat([part.upright() for part in parts]))]
    elif len(parts) < len(batch.pixels):
        parts = read_label_maps([maps[index] for index in range(count)], batch.ndim, name).pixels
    return [_moved(part, batch.pixels[0].tensor.device) for part in parts]
