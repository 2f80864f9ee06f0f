"""Small scenes with a known truth, and a mock CNN that errs on them in known ways."""

import numpy as np
import torch
from scipy import ndimage


def ball(shape, centre, radius):
    return np.square(np.moveaxis(np.indices(shape), 0, -1) - centre).sum(-1) <= radius**2


def truth(rng, ndim=2):
    """A body (1) with a left (2) and a right (3) organ, somewhere in the frame."""
    shape = (20, 56, 64)[-ndim:]
    centre = np.array(shape) // 2 + rng.integers(-3, 4, ndim)
    labels = ball(shape, centre, 20).astype(np.int64)
    for label, side in (2, -10), (3, 10):
        labels[ball(shape, centre + side * np.eye(ndim)[-1], rng.uniform(5, 7))] = label
    return labels


def soft(labels, classes, doubt=0):
    """Probabilities whose argmax is `labels`. Class 0 takes the share `doubt` of each pixel."""
    hot = np.stack([labels == label for label in range(classes)]).astype(np.float32)
    probs = 0.69 * hot + 0.3 * ndimage.gaussian_filter(hot, (0, *[1] * labels.ndim)) + 0.01 / classes
    probs *= 1 - doubt
    probs[0] += doubt
    return torch.from_numpy(probs)


def with_stray(rng, labels, classes=4, radius=4.5):
    """Probabilities with a doubtful blob of an organ's class in a corner."""
    corner = [rng.choice([5, size - 6]) for size in labels.shape]
    blob = ball(labels.shape, corner, radius) & (labels == 0)
    return soft(np.where(blob, rng.integers(2, classes), labels), classes, 0.25 * blob)


def stray_cases(seed, count, ndim=2):
    rng = np.random.default_rng(seed)
    truths = [truth(rng, ndim) for _ in range(count)]
    return torch.stack([with_stray(rng, labels) for labels in truths]), torch.from_numpy(np.stack(truths))
