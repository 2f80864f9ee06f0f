"""What a file holds, in any format."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from ..inputs.orientation import orientation_of

Array = NDArray[Any]
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class NotACaseError(ValueError):
    """The file is no segmentation, and may just lie in the same folder."""


class Grid(NamedTuple):
    """Where pixels lie, with an entry for each spatial axis of the array."""

    spacing: Array
    directions: Array | None = None  # (3, ndim) steps in RAS space, in millimetres
    origin: Array | None = None  # (3,) the centre of the first pixel

    @property
    def orientation(self) -> str | None:
        return None if self.directions is None else orientation_of(self.directions)

    def along(self, axes: Sequence[int]) -> "Grid":
        axes = list(axes)
        return Grid(self.spacing[axes], None if self.directions is None else self.directions[:, axes], self.origin)


class Image(NamedTuple):
    array: Array  # with the axis that is contiguous on disk last, so (z, y, x) for NIfTI; channels come first
    grid: Grid | None = None
    header: Any = None  # what its format needs to write labels alike
    is_reversed: bool = False  # its library shows the axes the other way round
    is_colour: bool = False


def free_memory() -> int:
    free = psutil.virtual_memory().available
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit))
    return free


def check_fits(shape: Sequence[int], dtype: DTypeLike, what: str = "its header claims") -> None:
    """Refuse what a header claims before any of it is read."""
    needed, free = prod(map(int, shape)) * np.dtype(dtype).itemsize, free_memory()
    if needed > free:
        raise ValueError(
            f"{what} {tuple(map(int, shape))} values, or {needed / 1e9:,.1f} GB, but only "
            f"{free / 1e9:.1f} GB of memory is free."
        )
