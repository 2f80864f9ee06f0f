"""Batches of warped patches. A batch depends only on its step, so a resumed run goes on exactly as it would have."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from ..models.segmenter import Design
from .examples import Array, Example

BALANCED = 2 / 3  # of the patches lie on a class that is drawn evenly; the rest, anywhere, teach what is background
WARPED = 0.7  # the rest keep the sharpness of the images that are met later
ZOOM, ANGLE, SHIFT = 0.2, math.radians(10), 0.1  # the most, as a logarithm, in radians, and of the patch
GAIN, OFFSET, TINT = 0.25, 0.25, 0.08  # in deviations of the image


class Batches(Dataset[tuple[Tensor, Tensor]]):
    """Item `step` is (B, channels, *patch) images and (B, *patch) classes. Beyond the image they are void."""

    def __init__(self, examples: list[Example], design: Design, size: int, mirror: bool, seed: tuple[int, ...]) -> None:
        self.examples, self.design, self.size, self.mirror, self.seed = examples, design, size, mirror, seed

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([*self.seed, step])
        chosen = rng.choice(len(self.examples), self.size, replace=self.size > len(self.examples))
        images, labels = zip(*(self._patch(self.examples[index], rng) for index in chosen), strict=True)
        return torch.stack(images), torch.stack(labels)

    def _patch(self, example: Example, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        patch = np.array(self.design.patch)
        matrix = self._warp(example, rng)
        centre = _centre(example, np.abs(matrix.diagonal()) * patch, rng)
        image, labels = _sample(example, matrix, centre, patch, self.design.classes)
        tint = rng.uniform(-TINT, TINT, example.mean.shape) + rng.uniform(-OFFSET, OFFSET)
        return image * math.exp(rng.uniform(-GAIN, GAIN)) + torch.from_numpy(tint).float(), labels

    def _warp(self, example: Example, rng: np.random.Generator) -> Array:
        """Give the matrix from steps in the patch to steps in the example. Turns are taken in physical space."""
        ndim = len(example.shape)
        matrix = np.eye(ndim)
        if rng.random() < WARPED:
            plane, angle = np.ix_(*[rng.choice(ndim, 2, replace=False)] * 2), rng.uniform(-ANGLE, ANGLE)
            matrix[plane] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
            matrix *= math.exp(rng.uniform(-ZOOM, ZOOM))
        if self.mirror and rng.random() < 0.5:
            letters = self.design.orientation or ""
            matrix[:, next((axis for axis, letter in enumerate(letters) if letter in "LR"), -1)] *= -1
        if example.spacing is None:
            return matrix
        return matrix * np.array(self.design.spacing) / np.array(example.spacing)[:, None]


def _centre(example: Example, extent: Array, rng: np.random.Generator) -> Array:
    """Place a patch of this extent in pixels, so that at most a little of it lies beyond the image, or the reverse."""
    shape = np.array(example.shape)
    centre = rng.uniform(0, shape - 1)
    if example.places and rng.random() < BALANCED:
        places = example.places[rng.choice(list(example.places))]
        centre = places[rng.integers(len(places))] + rng.uniform(-0.25, 0.25, len(shape)) * extent
    play = np.abs(shape - extent) / 2 + rng.uniform(0, SHIFT, len(shape)) * extent
    centre = np.clip(centre, (shape - 1) / 2 - play, (shape - 1) / 2 + play)
    return (centre - (extent - 1) / 2).round() + (extent - 1) / 2  # an unwarped patch lies on whole pixels


def _sample(example: Example, matrix: Array, centre: Array, patch: Array, void: int) -> tuple[Tensor, Tensor]:
    shape, ndim = np.array(example.shape), len(patch)
    corners = centre + (np.array(list(product((-1, 1), repeat=ndim))) * patch / 2) @ matrix.T
    low = np.clip(np.floor(corners.min(0)), 0, shape - 1).astype(int)
    high = np.clip(np.ceil(corners.max(0)) + 1, low + 1, shape).astype(int)
    window, size = tuple(map(slice, low, high)), high - low
    image = (example.image[(..., *window)].astype(np.float32) - example.mean) / example.deviation
    labels = example.labels[window].astype(np.float32) - void  # `grid_sample` gives 0 beyond the edge
    # Torch's grids run from -1 to 1 over the patch and over the window, and name the last axis first.
    linear, shift = matrix * patch / size[:, None], (2 * (centre - low) + 1) / size - 1
    theta = torch.from_numpy(np.column_stack([linear[::-1, ::-1], shift[::-1]]).astype(np.float32, order="C"))
    grid = functional.affine_grid(theta[None], [1, 1, *patch.tolist()], align_corners=False)
    return (
        functional.grid_sample(torch.from_numpy(image)[None], grid, align_corners=False)[0],
        functional.grid_sample(torch.from_numpy(labels)[None, None], grid, "nearest", align_corners=False)[0, 0].long()
        + void,
    )
