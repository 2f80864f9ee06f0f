"""Copies of a case with more mistakes. A CNN makes few on images that it knows, which leaves little to learn."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..cases import Case
from ..scene import Scene
from ..task import Task
from .prior import Prior

MAX_VALUES = 6_000_000  # in a copy; a larger case is cropped to its subject, and then thinned
MAX_PIXELS = 1_500_000
NOISE = 0.7  # at most, of the CNN's usual lead of the best logit over the next
BLOBS = 48  # planted in a copy, at most; most get far fewer
SWAP, CROP = 0.4, 0.2  # the shares of the copies that have two classes mixed up, and that lose part of the subject

Window = tuple[slice, ...]


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(max(low, high))))


def _stretch(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Interpolate (channels, *spatial) linearly. Axis by axis is over three times as quick as torch's trilinear."""
    for axis in range(len(shape), 0, -1):
        units = torch.eye(field.shape[axis], dtype=field.dtype, device=field.device)
        weights = functional.interpolate(units[None], shape[axis - 1], mode="linear")[0]
        field = field @ weights if axis == len(shape) else weights.T @ field.flatten(axis + 1)
    return field.view(-1, *shape).float()


class Corrupter:
    """Works on logits, or on labels if the case is a label map. Either is (channels, *spatial)."""

    def __init__(self, case: Case, truth: Scene, task: Task, prior: Prior, rng: np.random.Generator) -> None:
        self.case, self.prior, self.rng, self.is_labels = case, prior, rng, task.kind == "labels"
        shape = case.batch.shape[2:]
        self.steps = np.ones(task.ndim) * (1 if case.options["spacing"] is None else case.options["spacing"])
        self.steps = self.steps.reshape(task.ndim)
        is_subject = truth.pred > 0 if truth.pred.any() else truth.pred == 0
        boxes = truth.box[is_subject].numpy() / self.steps + 0.5
        subject = np.stack([boxes[:, 0].min(0), boxes[:, 1].max(0)])
        window = self._fit_window(shape, subject, 1 if self.is_labels else task.classes)
        self.steps = self.steps * [part.step for part in window]
        self.truth = case.truth.reshape(shape)[window].to(case.batch.device, torch.int32)
        values = case.batch[0][(slice(None), *window)]
        if self.is_labels:
            self.values = values.short()
            return
        values = values.float()
        if len(values) == 1:
            values = torch.cat([torch.zeros_like(values) if task.kind == "logits" else 1 - values, values])
        self.values = (values.softmax(0) if task.kind == "logits" else values).clamp(min=1e-7).log()
        some = self.values.flatten(1)[:, :: self.truth.numel() // 5000 + 1].topk(2, 0).values
        self.margin = float((some[0] - some[1]).median())

    def _fit_window(self, shape: tuple[int, ...], subject: np.ndarray, channels: int) -> Window:
        low, high, strides = np.zeros(len(shape), int), np.array(shape), np.ones(len(shape), int)
        room = min(MAX_VALUES / channels, MAX_PIXELS)
        if high.prod() > room:
            margin = (subject[1] - subject[0]) / 5 + 2
            low, high = (
                np.maximum(subject[0] - margin, 0).astype(int),
                np.minimum(subject[1] + margin, high).astype(int),
            )
        while np.ceil((high - low) / strides).prod() > room:
            strides[np.where(strides < high - low, strides * self.steps, np.inf).argmin()] += 1
        return tuple(map(slice, low.tolist(), high.tolist(), strides.tolist()))

    def copies(self, count: int) -> Iterator[Case]:
        for _ in range(count):
            values = self.values.clone() if self.is_labels else self._with_noise()
            if self.rng.random() < SWAP:
                self._swap(values)
            for _ in range(round(BLOBS * self.rng.random() ** 2)):
                self._plant(values)
            window = self._cut() if self.rng.random() < CROP else ()
            options = self.case.options | {"spacing": self.steps, "logits": not self.is_labels}
            yield Case(self.case.name, values[(None, slice(None), *window)], self.truth[(None, *window)], options)

    def _field(self, channels: int, cells: float, shape: tuple[int, ...]) -> Tensor:
        """Smooth noise, with about so many cells along the longest side."""
        lengths = self.steps * shape
        coarse = np.minimum(np.ceil(lengths / lengths.max() * cells), shape).astype(int) + 1
        noise = self.rng.standard_normal((channels, *coarse), np.float32)
        return _stretch(torch.from_numpy(noise).to(self.values.device), shape)

    def _with_noise(self) -> Tensor:
        rng, classes, shape = self.rng, len(self.values), self.truth.shape
        strength = rng.uniform(0, NOISE) * self.margin
        grid = tuple(min(size, 64 if len(shape) == 2 else 24) for size in shape)
        coarse, fine_share = self._field(classes, _log_uniform(rng, 2, 12), grid), rng.uniform(0, 0.7)
        noise = coarse + fine_share * self._field(classes, _log_uniform(rng, 12, 64), grid)
        return _stretch(noise * strength, shape).add_(self.values).mul_(_log_uniform(rng, 0.5, 1.2))

    def _swap(self, values: Tensor) -> None:
        """Mix up two classes of like size, wholly or in patches: left for right."""
        known = (self.prior.limit > 0).nonzero()[:, 0].numpy()
        if len(known) < 2:
            return
        one, sizes = self.rng.choice(known), self.prior.volume.log().numpy()
        unlikeness = np.abs(sizes[known] - sizes[one]) + self.rng.exponential(0.3, len(known))
        other = known[np.where(known == one, np.inf, unlikeness).argmin()]
        if abs(sizes[other] - sizes[one]) > 1:
            return
        inside = self._field(1, _log_uniform(self.rng, 1, 16), self.truth.shape)[0] > self.rng.normal(0, 0.5)
        if self.is_labels:
            values[0] = torch.where(
                inside & ((values[0] == one) | (values[0] == other)), one + other - values[0], values[0]
            )
        else:
            change = (values[other] - values[one]) * inside * self.rng.uniform(0.55, 1)
            values[one] += change
            values[other] -= change

    def _plant(self, values: Tensor) -> None:
        """Plant a blob of a wrong class."""
        rng, prior, shape = self.rng, self.prior, np.array(self.truth.shape)
        label = int(rng.integers(len(prior.volume)))
        volume = _log_uniform(
            rng, self.steps.prod(), min(float(prior.volume[label]), self.steps.prod() * shape.prod() / 30)
        )
        radii = volume ** (1 / len(shape)) / 1.7 / self.steps * np.exp(rng.normal(0, 0.3, len(shape))) + 0.01
        centre = rng.integers(shape)
        host = int(self.truth[tuple(centre)])
        if not 0 <= host < len(prior.volume) or host == label:
            return
        # A sure blob where its class may well lie looks just like a true lesion, and would teach to delete those.
        could_be_true = prior.limit[label] == 0 and prior.touches[label, host] > 0
        if could_be_true and self.is_labels:
            return
        window = tuple(
            slice(max(int(at - radius), 0), min(int(at + radius) + 1, size))
            for at, radius, size in zip(centre, radii, shape, strict=True)
        )
        offsets = (np.moveaxis(np.mgrid[window], 0, -1) - centre) / radii
        depth = torch.from_numpy(1 - np.square(offsets).sum(-1)).to(values.device, torch.float32)
        patch = values[(slice(None), *window)]
        if self.is_labels:
            patch[0].masked_fill_(depth > 0, label)
        else:
            lead = _log_uniform(rng, 0.3, 2 if could_be_true else 12)
            patch[label] = torch.where(depth > 0, patch.amax(0) + lead * depth.sqrt(), patch[label])

    def _cut(self) -> Window:
        """Leave part of the subject outside the field of view."""
        axis = int(self.rng.integers(self.truth.ndim))
        size = self.truth.shape[axis]
        kept = math.ceil(size * self.rng.uniform(0.4, 0.9))
        return *[slice(None)] * axis, slice(kept) if self.rng.random() < 0.5 else slice(size - kept, None)
