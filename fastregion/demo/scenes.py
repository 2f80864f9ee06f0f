"""Generated scenes, loosely like slices of an abdomen.

The two kidneys look alike, and clutter looks like the organs, so some pixels can be named only from the whole scene.
"""

import numpy as np
import torch
from torch import Tensor

SIZE = 112
# Class 1 is the body. Each row: brightness, centre (y, x) and half-axes (y, x), in halves of the frame.
STRUCTURES = np.array(
    [
        [0.30, 0.00, 0.00, 0.66, 0.80],  # body
        [0.55, -0.28, -0.18, 0.20, 0.36],  # liver
        [0.78, 0.24, -0.42, 0.17, 0.12],  # one kidney
        [0.78, 0.24, 0.42, 0.17, 0.12],  # the other
        [1.00, 0.42, 0.00, 0.11, 0.12],  # spine
    ]
)
CLASSES = len(STRUCTURES) + 1
CLUTTER, NOISE = 3, 0.1


def make_scene(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    frame = np.stack(np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2, indexing="ij"), -1)
    frame += 0.03 * np.sin(frame[..., ::-1] * rng.uniform(3, 7, 2) + rng.uniform(0, 7, 2))
    angle = rng.normal(0, 0.12)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    places = (frame - rng.uniform(-0.1, 0.1, 2)) @ turn / rng.uniform(0.85, 1.05)
    image, labels = np.zeros((SIZE, SIZE)), np.zeros((SIZE, SIZE), np.int64)
    for label, (brightness, *ellipse) in enumerate(STRUCTURES, 1):
        centre, half_axes = ellipse[:2] + rng.normal(0, 0.02, 2), ellipse[2:] * rng.uniform(0.85, 1.15, 2)
        inside = np.square((places - centre) / half_axes).sum(-1) < 1
        image[inside], labels[inside] = brightness, label
    for _ in range(CLUTTER):
        inside = np.square((places - rng.uniform(-0.9, 0.9, 2)) / rng.uniform(0.05, 0.13, 2)).sum(-1) < 1
        if labels[inside].max(initial=0) <= 1:
            image[inside] = rng.choice(STRUCTURES[1:, 0])
    image = image * rng.uniform(0.92, 1.08) + rng.normal(0, NOISE, image.shape)
    return torch.from_numpy(image).float()[None], torch.from_numpy(labels)


def make_scenes(count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Give (count, 1, SIZE, SIZE) images and their (count, SIZE, SIZE) labels."""
    images, labels = zip(*(make_scene(rng) for _ in range(count)), strict=True)
    return torch.stack(images), torch.stack(labels)
