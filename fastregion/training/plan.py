"""Choosing what the user left open, from the sizes of the training cases."""

import math
from typing import NamedTuple

import numpy as np

from ..models.catalog import TOKEN, kind_of
from ..models.segmenter import Design
from .examples import Example

VOLUME_PATCH, MAX_IMAGE_PATCH = 32, 384 * 768  # the side of one, and the pixels of the other
PIXELS_PER_STEP, BATCH_SIZES = 2**18, (2, 8)
EPOCHS, MAX_PATCHES_PER_CASE = {2: 200, 3: 60}, 64  # those of Coupeau et al.
STEPS = 1000, 50_000  # with fewer, small classes are still unlearnt


class Options(NamedTuple):
    """None is chosen from the data."""

    network: str = "unet"
    pretrained: bool | None = None
    width: int = 16
    joint: bool = False
    steps: int | None = None
    batch_size: int | None = None  # of each process
    patch: tuple[int, ...] | None = None
    learning_rate: float | None = None
    mirror: bool = False
    seed: int = 0
    loss: str = "dice-ce"
    loss_weight: float | None = None


class Plan(NamedTuple):
    design: Design
    pretrained: bool | None
    joint: bool
    steps: int
    batch_size: int
    learning_rate: float
    mirror: bool
    seed: int
    loss: str
    loss_weight: float | None


def make_plan(options: Options, examples: list[Example], classes: int, orientation: str | None) -> Plan:
    shapes, ndim, spacing = np.array([example.shape for example in examples]), len(examples[0].shape), None
    kind = kind_of(options.network, ndim)
    if examples[0].spacing is not None:
        spacings = np.array([example.spacing for example in examples])
        spacing = tuple(np.median(spacings, 0).tolist())
        shapes = shapes * spacings / spacing
    shape = np.median(shapes, 0)
    patch = options.patch or _patch(shape)
    patch = patch * ndim if len(patch) == 1 else patch
    if len(patch) != ndim or min(patch) < 1:
        raise ValueError(f"the patch is {patch}, but must be one size, or one for each of {ndim} axes.")
    batch_size = options.batch_size or int(np.clip(PIXELS_PER_STEP // math.prod(patch), *BATCH_SIZES))
    patches = len(examples) * np.clip(shape.prod() / math.prod(patch), 1, MAX_PATCHES_PER_CASE)
    steps = options.steps or int(np.clip(EPOCHS[ndim] * patches / batch_size, *STEPS))
    design = Design(options.network, options.width, len(examples[0].mean), classes, patch, spacing, orientation)
    learning_rate = options.learning_rate or kind.learning_rate
    chosen = options.mirror, options.seed, options.loss, options.loss_weight
    return Plan(design, options.pretrained, options.joint, steps, batch_size, learning_rate, *chosen)


def _patch(shape: np.ndarray) -> tuple[int, ...]:
    if len(shape) == 3:
        sides = np.minimum(shape, VOLUME_PATCH)
    else:
        sides = shape * min(math.sqrt(MAX_IMAGE_PATCH / shape.prod()), 1)
    return tuple(math.ceil(side / TOKEN) * TOKEN for side in sides)
