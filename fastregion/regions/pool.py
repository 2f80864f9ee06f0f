"""Pooling features over nodes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..inputs.arrays import ArrayLike, channels_moved, read_batch
from .operators import reduce
from .parts import Part

REDUCTIONS = ("mean", "sum", "min", "max", "std")
LEAST_TELLING_SIZE = 16  # on smaller grids, a shape often matches by chance


def read_reductions(names: str | Sequence[str]) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, list | tuple) else (names,)
    if not listed or any(name not in REDUCTIONS for name in listed):
        raise ValueError(f"reduce is {names!r}, but must be one of {REDUCTIONS}, or a tuple of them.")
    return tuple(map(str, listed))


def read_features(
    features: ArrayLike,
    parts: list[Part],
    ndim: int,
    name: str,
    channel_axis: int | None = None,
    is_coarse: bool = False,
) -> list[Tensor]:
    """Give (B, F, *spatial) features for each part, on its device. With `is_coarse`, their grid may be coarser."""
    inputs, samples = channels_moved(read_batch(features, name), channel_axis), sum(part.samples for part in parts)
    if inputs.samples != samples or (samples and inputs.ndim != ndim):
        raise ValueError(
            f"{name} has {inputs.samples} samples with {inputs.ndim} spatial axes, but the regions have {samples} with "
            f"{ndim}. It must be (B, F, *spatial)."
        )
    tensors = [pixels.upright().to(parts[0].device) for pixels in inputs.pixels]
    if len(tensors) > len(parts):
        if any(tensor.shape != tensors[0].shape for tensor in tensors):
            raise ValueError(f"the samples of {name} differ in size, but those of the regions do not.")
        tensors = [torch.cat(tensors)]
    elif len(tensors) < len(parts):
        tensors = list(tensors[0].split(1))
    for tensor, part in zip(tensors, parts, strict=True):
        if samples and tuple(tensor.shape[2:]) != part.runs.shape[-ndim:]:
            _check_coarse(tuple(tensor.shape[1:]), part.runs.shape[-ndim:], name, channel_axis, is_coarse)
    return tensors


def _check_coarse(
    shape: tuple[int, ...], size: tuple[int, ...], name: str, channel_axis: int | None, is_coarse: bool
) -> None:
    if not is_coarse or any(cells > pixels for cells, pixels in zip(shape[1:], size, strict=True)):
        raise ValueError(
            f"{name} has size {shape[1:]}, but the regions lie in {size}. It must be on that grid"
            f"{' or a coarser one' if is_coarse else ''}, with its channels before the spatial axes."
        )
    if channel_axis is None and shape[:-1] == size and min(size) >= LEAST_TELLING_SIZE:
        raise ValueError(
            f"{name} has samples of shape {shape} and the regions lie in {size}, so it seems to have its channels "
            f"last. If so, pass {name}.movedim(-1, 1). If axis 1 does hold the channels, call pool with channel_axis=1."
        )


def pool(part: Part, features: Tensor, names: tuple[str, ...]) -> list[Tensor]:
    """Give (N, F) float64 for each name."""
    if not features.is_floating_point():
        features = features.float() if features.element_size() < 4 else features.double()
    job, area, found = (part.runs, part.size, features), part.nodes.area.unsqueeze(1), {}
    if "sum" in names or "mean" in names or "std" in names:
        found["sum"] = reduce(*job, "sum")
        found["mean"] = found["sum"] / area
    if "min" in names:
        found["min"] = reduce(*job, "min")
    if "max" in names:
        found["max"] = reduce(*job, "max")
    if "std" in names:
        variance = reduce(*job, "squares", found["mean"]) / area
        is_flat = variance == 0  # where the root has no slope, the gradient is 0, as in `torch.std`
        found["std"] = variance.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0)
    return [found[name] for name in names]
