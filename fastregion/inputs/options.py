"""Checks of keyword arguments."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from ..engine.contract import MAX_CLASSES, NO_NODES, NO_VOID, Rules
from .arrays import ArrayLike, Parts, channels_moved, read_batch

MAX_MEDIAN = 15
MIN_SIZE_OF_SCORES = 41  # as in Coupeau et al. (2024)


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


def read_skipped(skip_classes: Iterable[int], classes: int) -> tuple[int, ...]:
    if not isinstance(skip_classes, Iterable):
        raise TypeError(f"skip_classes is {skip_classes!r}, but must be a sequence of classes, such as (0,).")
    return tuple(whole(label, "a class in skip_classes", 0, classes - 1) for label in skip_classes)


def read_classes_first(batch: ArrayLike, channel_axis: int | None, is_unchecked: bool) -> Parts:
    """Read a batch. The values of logits and sigmoids are unchecked: only the shape can tell that classes come last."""
    inputs = read_batch(batch)
    shape = inputs.pixels[0].tensor.shape
    if channel_axis is None and is_unchecked and shape[-1] <= 32 and min(shape[1:-1]) >= 64:
        raise ValueError(
            f"batch has {shape[1]} classes and size {tuple(shape[2:])}, so it seems to have its channels last. "
            "If so, pass channel_axis=-1. If axis 1 does hold the classes, pass channel_axis=1."
        )
    return channels_moved(inputs, channel_axis)


def read_rules(
    batch: Parts,
    logits: bool,
    num_classes: int | None,
    instances: bool,
    multilabel: bool,
    min_size: int | None,
    connectivity: int | None,
    median: int | None,
) -> Rules:
    """Give rules that skip no class and know no void."""
    kind, classes = _read_kind(batch, logits, num_classes, instances, multilabel)
    if instances and median is not None:
        raise ValueError("median does not go with instances=True, since ids have no order.")
    if min_size is None:
        min_size = 1 if kind in ("labels", "ids") else MIN_SIZE_OF_SCORES
    return Rules(
        kind,
        classes,
        batch.ndim if connectivity is None else whole(connectivity, "connectivity", 1, batch.ndim),
        min(whole(min_size, "min_size", 0), NO_NODES),
        1 if median is None else whole(median, "median", 1, MAX_MEDIAN),
        skip_classes=(),
        has_means=not instances,
    )


def _read_kind(
    batch: Parts, logits: bool, num_classes: int | None, instances: bool, multilabel: bool
) -> tuple[str, int]:
    channels = batch.pixels[0].tensor.shape[1]
    integers = [pixels.tensor.dtype for pixels in batch.pixels if not pixels.tensor.is_floating_point()]
    if instances or (num_classes is not None and not multilabel):
        claim = "instances=True says that batch is" if instances else "num_classes says that batch is"
        what = "map of ids" if instances else "label map"
        if logits or multilabel:
            raise ValueError(
                f"{claim} a {what}, and {'logits' if logits else 'multilabel'}=True that it is not. Pass one."
            )
        if channels != 1:
            raise ValueError(
                f"{claim} a (B, 1, *spatial) {what}, but it has {channels} channels. Add the channel axis after the "
                "first, as in batch[:, None], or leave that keyword out for probabilities and logits."
            )
        return ("ids", 2) if instances else ("labels", whole(num_classes, "num_classes", 1, MAX_CLASSES))
    whole(channels, "the number of channels", 1, MAX_CLASSES)
    if multilabel and num_classes not in (None, channels):
        raise ValueError(
            f"num_classes is {num_classes}, but with multilabel=True each of the {channels} channels is one."
        )
    if integers and multilabel and not logits:
        return "labels", 2
    if integers:
        raise TypeError(
            f"batch has dtype {integers[0]}, so it is a label map. Pass num_classes, or instances=True for a map of "
            "ids, or multilabel=True for a mask in each channel."
        )
    return "logits" if logits else "probabilities", 2 if multilabel else max(channels, 2)
