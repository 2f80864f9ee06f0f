"""Turning arrays from one anatomical orientation to another.

An orientation has a letter for each spatial axis of the array: the side that the axis runs toward, as in "RAS".
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import ArrayLike, as_tensor

LETTERS = "RASLPI"  # each is three places from its opposite


def orientation_of(directions: NDArray[np.floating]) -> str:
    """Name the nearest orientation to (3, ndim) steps in RAS space."""
    closeness = np.abs(directions) / np.linalg.norm(directions, axis=0)
    letters = [""] * directions.shape[1]
    for _ in range(len(letters)):
        world, axis = np.unravel_index(closeness.argmax(), closeness.shape)
        letters[axis] = LETTERS[world + 3 * (directions[world, axis] < 0)]
        closeness[world] = closeness[:, axis] = -1
    return "".join(letters)


def read_orientation(orientation: str | None, sample: ArrayLike, ndim: int) -> str | None:
    """Give the one that is given, or else that of a MetaTensor's affine."""
    if orientation is not None:
        return _checked(orientation, ndim)
    if not hasattr(sample, "affine"):
        return None
    if (
        "original_affine" not in sample.meta
        and (sample.affine.numpy(force=True) == np.eye(sample.affine.shape[-1])).all()
    ):
        return None  # it came from no file, and was given no affine
    affine, directions = sample.affine.numpy(force=True), np.zeros((3, ndim))
    directions[: affine.shape[-1] - 1] = affine.reshape(affine.shape[-2:])[:-1, :ndim][:3]
    directions[:2] *= -1 if sample.meta.get("space") == "LPS" else 1
    return orientation_of(directions)


def _checked(orientation: str, ndim: int) -> str:
    is_known = isinstance(orientation, str) and set(orientation) <= set(LETTERS)
    if not is_known or not len({LETTERS.index(letter) % 3 for letter in orientation}) == len(orientation) == ndim:
        raise ValueError(
            f'orientation is {orientation!r}, but must have a letter for each of {ndim} axes, as in "RAS".'
        )
    return orientation


class Turn(NamedTuple):
    """Axis `i` of the result is axis `order[i]` of the input, mirrored if `mirrored[i]`."""

    order: tuple[int, ...]
    mirrored: tuple[bool, ...]

    @classmethod
    def between(cls, old: str | None, new: str | None, ndim: int) -> "Turn":
        """If either is unknown, nothing turns."""
        if old is None or new is None:
            return cls.identity(ndim)
        worlds, wanted = ([LETTERS.index(letter) % 3 for letter in letters] for letters in (old, new))
        if sorted(worlds) != sorted(wanted):
            raise ValueError(f"an image with the orientation {old} lies in another plane than one with {new}.")
        order = tuple(map(worlds.index, wanted))
        return cls(order, tuple(old[axis] != letter for axis, letter in zip(order, new, strict=True)))

    @classmethod
    def identity(cls, ndim: int) -> "Turn":
        return cls(tuple(range(ndim)), (False,) * ndim)

    @classmethod
    def reversal(cls, ndim: int) -> "Turn":
        return cls(tuple(range(ndim))[::-1], (False,) * ndim)

    @property
    def is_identity(self) -> bool:
        return self == Turn.identity(len(self.order))

    def back(self) -> "Turn":
        order = tuple(map(self.order.index, range(len(self.order))))
        return Turn(order, tuple(self.mirrored[axis] for axis in order))

    def then(self, other: "Turn") -> "Turn":
        mirrored = tuple(self.mirrored[axis] != flips for axis, flips in zip(*other, strict=True))
        return Turn(tuple(self.order[axis] for axis in other.order), mirrored)

    def place(self, point: Sequence[Any], shape: Sequence[int], size: int) -> list[Any]:
        """Turn a place in an array of this shape. `size` is 1 for a pixel's centre, and 0 for its edge."""
        return [shape[axis] - size - point[axis] if flips else point[axis] for axis, flips in zip(*self, strict=True)]

    def apply(self, array: Any) -> Any:
        """Turn the last axes of a tensor, or of a NumPy array, which is not copied."""
        lead = array.ndim - len(self.order)
        order = [*range(lead), *(lead + axis for axis in self.order)]
        flips = [lead + axis for axis, is_mirrored in enumerate(self.mirrored) if is_mirrored]
        if isinstance(array, np.ndarray):
            return np.flip(array.transpose(order), tuple(flips))
        array = as_tensor(array, "batch").permute(order)
        return array.flip(flips) if flips else array
