"""Checks of keyword arguments."""

import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

from ..engine.contract import MAX_CLASSES, NO_NODES, NO_VOID, Rules
from .arrays import Parts

MAX_MEDIAN = 15


def whole(value: Any, name: str, low: int, high: float = math.inf) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} is {value!r}, but must be a whole number.")
        value = int(value)
    if not low <= value <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} is {value}, but must be {bounds}.")
    return value


def number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise TypeError(f"{name} is {value!r}, but must be one number.")
    return float(value)


def read_void(ignore_index: int | None) -> int:
    return NO_VOID if ignore_index is None else whole(ignore_index, "ignore_index", NO_VOID + 1, -NO_VOID)


def read_rules(
    batch: Parts,
    logits: bool,
    num_classes: int | None,
    min_size: int,
    connectivity: int | None,
    skip_classes: Iterable[int],
    median: int | None,
) -> Rules:
    shape = batch.pixels[0].tensor.shape
    if num_classes is not None:
        kind, classes = "labels", whole(num_classes, "num_classes", 1, MAX_CLASSES)
        if logits:
            raise ValueError("num_classes says that batch is a label map, and logits=True that it is not. Pass one.")
        if shape[1] != 1:
            raise ValueError(
                f"num_classes says that batch is a (B, 1, *spatial) label map, but it has {shape[1]} channels. Add the "
                "channel axis after the first, or leave num_classes out for probabilities and logits."
            )
    else:
        kind, classes = "logits" if logits else "probabilities", max(shape[1], 2)
        whole(classes, "the number of channels", 1, MAX_CLASSES)
        for tensor, _ in batch.pixels:
            if not tensor.is_floating_point():
                raise TypeError(f"batch has dtype {tensor.dtype}, so it is a label map. Pass num_classes.")
        if logits:
            _check_channels_first(shape)
    if not isinstance(skip_classes, Iterable):
        raise TypeError(f"skip_classes is {skip_classes!r}, but must be a sequence of classes, such as (0,).")
    return Rules(
        kind,
        classes,
        batch.ndim if connectivity is None else whole(connectivity, "connectivity", 1, batch.ndim),
        min(whole(min_size, "min_size", 0), NO_NODES),
        1 if median is None else whole(median, "median", 1, MAX_MEDIAN),
        tuple(whole(label, "a class in skip_classes", 0, classes - 1) for label in skip_classes),
    )


def _check_channels_first(shape: tuple[int, ...]) -> None:
    """Any numbers are logits, so only the shape can tell that the classes come last."""
    if shape[-1] <= 32 and min(shape[1:-1]) >= 64:
        message = (
            f"batch has {shape[1]} classes and size {tuple(shape[2:])}, so it seems to have its channels last. "
            "If so, pass batch.movedim(-1, 1)."
        )
        if len(shape) == 4:
            raise ValueError(message + " If not, swap its two spatial axes.")
        warnings.warn(message, stacklevel=5)  # a thin CT of many organs has such a shape too
