"""Label values in files, such as 0, 17 and 53, and the classes 0, 1 and 2 that stand for them."""

from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .image import Array

USUAL_VOID = 255
CHUNK = 2**18


def values_in(labels: Array) -> set[int]:
    """Look only at the few pixels that start a run, in chunks that stay in cache."""
    flat = labels.ravel("K")
    chunks = (flat[at : at + CHUNK + 1] for at in range(0, len(flat), CHUNK))
    return set(map(int, np.unique(np.concatenate([flat[:1], *(one[1:][one[1:] != one[:-1]] for one in chunks)]))))


def _is_mask(values: Collection[int]) -> bool:
    return set(values) <= {0, 1} or set(values) <= {0, 255}


class Legend(NamedTuple):
    values: tuple[int, ...]  # of each class; the first is background
    names: dict[int, str]

    def stored(self) -> dict[str, Any]:
        """JSON would turn a dictionary's keys into text."""
        return {"values": self.values, "names": list(self.names.items())}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Legend":
        return cls(tuple(stored["values"]), dict(stored["names"]))

    def name(self, value: int) -> str:
        return self.names.get(value, str(value))

    def for_file(self, present: set[int]) -> "Legend":
        """A mask is a mask, whether it is saved as 0 and 1 or as 0 and 255."""
        is_mask = len(self.values) == 2 and _is_mask(self.values) and _is_mask(present) and any(present)
        return self._replace(values=tuple(value and max(present) for value in self.values)) if is_mask else self

    @property
    def is_plain(self) -> bool:
        return self.values == tuple(range(len(self.values)))

    @property
    def dtype(self) -> type:
        """Holds each class, and one more for void."""
        return np.uint8 if len(self.values) < 256 else np.int32

    def encode(self, labels: Array, present: set[int], void: int | None = None) -> Array:
        """Give classes. Void becomes the number of classes, and a value that the legend lacks becomes 0."""
        if self.is_plain and void not in present and present <= set(self.values):
            return labels.astype(self.dtype, copy=False)
        classes = {value: label for label, value in enumerate(self.values)} | {void: len(self.values)}
        if min(present) >= 0 and max(present) < 2**16:
            return np.array([classes.get(value, 0) for value in range(max(present) + 1)], self.dtype).take(labels)
        known = sorted(present)
        return np.array([classes.get(value, 0) for value in known], self.dtype)[np.searchsorted(known, labels)]

    def decode(self, classes: Array, dtype: np.dtype) -> Array:
        """Give values, in `dtype` if that can hold them."""
        values = np.array(self.values)
        if (values.astype(dtype) != values).any():
            dtype = np.result_type(dtype, *map(np.min_scalar_type, self.values))
        return classes.astype(dtype, copy=False) if self.is_plain else values.astype(dtype).take(classes)


def infer_values(
    predictions: list[set[int]], truths: dict[Path, set[int]], named: set[int], channels: int | None
) -> tuple[int, ...]:
    """Choose the label values from those seen in each prediction and truth. `channels` is None for label maps."""
    predicted, true = {*chain(*predictions)}, {*chain(*truths.values())}

    def holder(value: int) -> str:
        return next((str(path) for path, own in truths.items() if value in own), "dataset.json")

    if all(map(_is_mask, [*predictions, *truths.values()])) and (channels or len(named)) <= 2:
        return 0, max(true | {1})
    values = {0} | predicted | true | named
    may_be_void = {value for value in true - predicted - named if value < 0}
    if USUAL_VOID in true - predicted - named and (channels is None or max(values - {USUAL_VOID}) < channels):
        may_be_void.add(USUAL_VOID)
    if may_be_void:
        value, unmatched = min(may_be_void), ", which no prediction does" * bool(predictions)
        raise ValueError(
            f"the labels of {holder(value)} hold {value}{unmatched}. If it marks void, pass --ignore-index {value}. "
            "If it is a class, list every label with --values."
        )
    if channels is not None and max(values) < channels:
        return tuple(range(channels))
    if channels is not None and len(values) != channels:
        raise ValueError(
            f"the predictions have {channels} classes, but the labels hold {sorted(values)}, the last of them in "
            f"{holder(max(values))}. Give each channel's label with --values, or name a void label with --ignore-index."
        )
    return 0, *sorted(values - {0})
