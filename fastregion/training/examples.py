"""Labelled images, unpacked on disk so that a patch can be read without its whole case, and by any process."""

import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..io.image import Array
from ..models.segmenter import intensities

PLACES = 512  # pixels of each class that are kept as centres of patches


class Example(NamedTuple):
    stem: Path
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    mean: Array
    deviation: Array
    places: dict[int, Array]  # for each class that it has, some (n, ndim) pixels
    digest: str

    @classmethod
    def store(cls, stem: Path, image: Array, labels: Array, classes: int, spacing: Any = None) -> "Example":
        """`image` is (channels, *spatial), and `labels` is (*spatial) classes, with `classes` for void."""
        mean, deviation = intensities(torch.from_numpy(image.astype(np.float32)))
        digest = hashlib.sha256()
        for kind, array in ("image", image), ("labels", labels):
            array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
            np.save(stem.with_suffix(f".{kind}.npy"), array)
            digest.update(array.data)
        spacing = None if spacing is None else tuple(map(float, spacing))
        places = _places(labels, classes)
        return cls(stem, labels.shape, spacing, mean.numpy(), deviation.numpy(), places, digest.hexdigest())

    @property
    def image(self) -> Any:
        return np.load(self.stem.with_suffix(".image.npy"), mmap_mode="r")

    @property
    def labels(self) -> Any:
        return np.load(self.stem.with_suffix(".labels.npy"), mmap_mode="r")


def _places(labels: Array, classes: int) -> dict[int, Array]:
    flat = labels.ravel()
    foreground = np.flatnonzero(flat)  # background is most of a volume, and is met often enough by chance
    order = foreground[flat[foreground].argsort(kind="stable")]
    groups = np.split(order, np.flatnonzero(np.diff(flat[order])) + 1) if len(order) else []
    return {
        int(flat[own[0]]): np.stack(np.unravel_index(own[:: math.ceil(len(own) / PLACES)], labels.shape), 1)
        for own in groups
        if flat[own[0]] < classes
    }
