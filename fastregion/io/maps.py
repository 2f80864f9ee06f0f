"""A segmentation from a file, with the way back to a file like it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..engine.contract import NO_NODES
from ..inputs.orientation import Turn
from ..regions import find_regions
from .contents import interpret
from .formats import format_of, read_image, suffix_of
from .image import Array, Grid, Image, NotACaseError
from .legend import Legend, values_in


class Map(NamedTuple):
    """A segmentation from a file. A volume that is one slice thick is an image, unless a volume is expected."""

    path: Path
    kind: str  # "labels", "probabilities", "logits", "argmax" (of either, in every channel), or a CNN's "image"
    array: Array  # integer (*spatial) labels, or (C, *spatial)
    present: set[int]  # the values in a label map
    grid: Grid | None
    stored: Image  # its array is only a shape and a dtype: those of labels that are written alike
    to_stored: Turn

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[self.kind != "labels" :]

    @property
    def channels(self) -> int | None:
        return None if self.kind == "labels" else max(len(self.array), 2)

    def turned(self, turn: Turn) -> "Map":
        """The origin is dropped, so lay maps on one grid first."""
        grid = None if self.grid is None else self.grid.along(turn.order)._replace(origin=None)
        if grid is not None and grid.directions is not None:
            grid = grid._replace(directions=grid.directions * np.where(turn.mirrored, -1, 1))
        return self._replace(array=turn.apply(self.array), grid=grid, to_stored=turn.back().then(self.to_stored))

    def expecting(self, channels: int | None) -> "Map":
        """One channel of probabilities that are all exactly 0 or 1 has passed for a label map."""
        if channels == 2 and self.kind == "labels" and self.present <= {0, 1} and self.stored.array.dtype.kind == "f":
            return self._replace(kind="probabilities", array=self.array[None].astype(np.float32))
        return self

    @property
    def to_shown(self) -> Turn:
        """The turn that puts the axes as the file's library shows them."""
        return (Turn.reversal if self.stored.is_reversed else Turn.identity)(len(self.shape))

    def as_shown(self) -> "Map":
        if not self.stored.is_reversed:
            return self
        return self.turned(self.to_shown)._replace(stored=self.stored._replace(is_reversed=False))

    def classes(self, legend: Legend, void: int | None = None) -> Array:
        """Give the class of each pixel."""
        if self.kind == "labels":
            return legend.for_file(self.present - {void}).encode(self.array, self.present, void)
        if self.kind == "argmax":
            return self.array[0].astype(legend.dtype)
        # With no nodes, each pixel is painted with its own class: a quick argmax that checks the values too.
        regions = find_regions(self.array[None], logits=self.kind == "logits", min_size=NO_NODES, channel_axis=1)
        return regions.relabel(torch.from_numpy(np.empty(0, legend.dtype)))[0].numpy()

    def write(self, path: Path, labels: Array) -> None:
        """Write labels that lie as this map does, with the header of its file."""
        writer = format_of(path)
        is_alike = suffix_of(self.path) is not None and writer is format_of(self.path)
        if not is_alike and self.stored.grid is not None:
            raise ValueError(f"{path} would lose the geometry of {self.path}. Keep its format.")
        if is_alike:
            labels = self.to_stored.apply(labels).reshape(self.stored.array.shape)
        writer.write(path, labels, self.stored.header if is_alike else None)


def flat_axes(shape: tuple[int, ...], ndim: int | None) -> list[int]:
    """Give the axes that count."""
    is_flat = len(shape) == 3 and 1 in shape and ndim != 3
    return [axis for axis in range(len(shape)) if not is_flat or axis != shape.index(1)]


def read_map(path: Path, ndim: int | None = None, logits: bool = False, is_truth: bool = False) -> Map:
    """`ndim` is the number of spatial axes, if a model or a truth has told it."""
    image = read_image(path)
    if image.is_colour:
        raise NotACaseError(f"{path} is a colour picture. Save label maps as grey or palette, a number for each class.")
    try:
        kind, array = interpret(image, ndim, logits, is_truth)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    shape = array.shape[kind != "labels" :]
    if len(shape) > 3:
        raise ValueError(f"{path} has shape {image.array.shape}, but must hold one 2D or 3D case.")
    axes = flat_axes(shape, ndim)
    array = array.reshape(*array.shape[: -len(shape)], *(shape[axis] for axis in axes))
    if kind == "labels" and array.size == image.array.size:
        stored = np.broadcast_to(np.zeros((), image.array.dtype.newbyteorder("=")), image.array.shape)
    else:
        stored = np.broadcast_to(np.uint8(0), shape)
    grid = image.grid and image.grid.along(axes)
    if grid and not ((grid.spacing > 0) & np.isfinite(grid.spacing)).all():
        raise ValueError(f"{path} gives the spacing {grid.spacing.tolist()}, but pixel sizes must be positive.")
    present = values_in(array) if kind == "labels" else set()
    return Map(path, kind, array, present, grid, image._replace(array=stored), Turn.identity(len(axes)))
