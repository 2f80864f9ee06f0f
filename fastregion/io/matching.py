"""Laying two files of one case on one grid."""

from itertools import count, filterfalse, product

import numpy as np

from ..inputs.orientation import Turn
from .folders import Source, is_pair
from .image import Array
from .legend import Legend, values_in
from .maps import Map, read_map

LEAST_AGREEMENT = 0.8  # of the foreground, between probabilities and the label file that was made from them


def read_prediction(source: Source, ndim: int | None, logits: bool, legend: Legend | None) -> Map:
    """Probabilities beside a label file take its grid, and results take its name and format."""
    if len(source.files) == 1:
        return read_map(source.files[0], ndim, logits)
    if not is_pair(source.files):
        raise ValueError(f"it has several files, and only one can be used: {', '.join(map(str, source.files))}.")
    labels = read_map(source.files[1], ndim, is_truth=True)
    scores = read_map(source.files[0], len(labels.shape), logits)
    if scores.channels is None:
        return labels
    if legend is None or len(legend.values) != scores.channels:
        legend = guess_legend(scores._replace(present=labels.present))
    laid, agreement = _lay_by_content(labels, scores, _fitting_turns(labels, scores, may_be_turned=True), legend, None)
    if agreement < LEAST_AGREEMENT:
        raise ValueError(
            f"{scores.path} and {labels.path} agree on only {agreement:.0%} of the foreground, in any order of axes, "
            "so they cannot be matched. Pass --labels-only to use the label file alone."
        )
    return laid._replace(kind=scores.kind, array=scores.array, stored=laid.stored._replace(is_reversed=False))


def guess_legend(pred: Map) -> Legend:
    """Name one case's classes by the labels in its own file. Those of the classes that it lacks are made up."""
    values, channels = sorted(pred.present | {0}), pred.channels
    if channels is None or len(values) == channels:
        return Legend((0, *(value for value in values if value)), {})
    plain = Legend(tuple(range(channels)), {})
    if values[-1] < channels or len(classes := sorted(values_in(pred.classes(plain)) | {0})) != len(values):
        return plain
    known, spare = dict(zip(classes, values, strict=True)), filterfalse(values.__contains__, count())
    return Legend(tuple(known[label] if label in known else next(spare) for label in range(channels)), {})


def lay_on(labels: Map, pred: Map, legend: Legend, void: int | None) -> Map:
    """Turn a map so that it lies as `pred` does, or say why it cannot."""
    if len(labels.shape) != len(pred.shape):
        raise other_grid(labels, pred, f"{len(labels.shape)} axes against {len(pred.shape)}")
    if have_places(labels, pred):
        return lay_by_headers(labels, pred)
    turns = _fitting_turns(labels, pred, may_be_turned=False)
    return labels.turned(turns[0]) if len(turns) == 1 else _lay_by_content(labels, pred, turns, legend, void)[0]


def have_places(*maps: Map) -> bool:
    return all(one.grid is not None and one.grid.directions is not None for one in maps)


def lay_by_headers(labels: Map, pred: Map) -> Map:
    own, other = labels.grid, pred.grid
    assert own is not None and other is not None
    laid = labels.turned(Turn.between(own.orientation, other.orientation, len(pred.shape)))
    if laid.shape != pred.shape:
        raise other_grid(labels, pred, f"size {laid.shape} against {pred.shape}")
    if (shift := np.linalg.norm(_corners(laid) - _corners(pred), axis=1).max()) > other.spacing.min() / 2:
        raise other_grid(labels, pred, f"its corners lie up to {shift:.3g} mm away")
    return laid


def _corners(one: Map) -> Array:
    """Give the places in RAS space of the corner pixels, in the order in which the map now lies."""
    stored, shape = one.stored.grid, one.stored.array.shape
    assert one.grid is not None and one.grid.directions is not None
    assert stored is not None and stored.directions is not None
    centre = stored.origin + stored.directions @ (np.array(shape[-len(stored.spacing) :]) - 1) / 2
    offsets = np.array(list(product((-0.5, 0.5), repeat=len(one.shape)))) * (np.array(one.shape) - 1)
    return centre + offsets @ one.grid.directions.T


def other_grid(labels: Map, pred: Map, reason: str) -> ValueError:
    return ValueError(f"the grid of {labels.path} does not match that of {pred.path}: {reason}.")


def _fitting_turns(labels: Map, pred: Map, may_be_turned: bool) -> list[Turn]:
    """A bare array may have a file's axes in either order, or be turned to RAS as some of nnU-Net's readers leave it.

    Against a truth no turn is tried, since a mirror would hide left taken for right.
    """
    ndim = len(labels.shape)
    turns = [Turn.identity(ndim)]
    if (labels.grid is None) != (pred.grid is None) or labels.stored.is_reversed != pred.stored.is_reversed:
        turns.append(Turn.reversal(ndim))
        if may_be_turned and ndim == 3 and labels.grid is not None:
            turns += [Turn.between(labels.grid.orientation, wanted, 3) for wanted in ("SAR", "RAS")]
    turns = [turn for turn in dict.fromkeys(turns) if turn.apply(labels.array).shape[-ndim:] == pred.shape]
    if not turns:
        raise other_grid(labels, pred, f"size {labels.shape} against {pred.shape}")
    return turns


def _lay_by_content(labels: Map, pred: Map, turns: list[Turn], legend: Legend, void: int | None) -> tuple[Map, float]:
    """Take the turn with which the two agree best, and give their share of the foreground."""
    ours, theirs = labels.classes(legend, void), pred.classes(legend)
    foreground = max(np.count_nonzero(ours), np.count_nonzero(theirs))
    shared = [np.count_nonzero((turn.apply(ours) == theirs) & (theirs > 0)) for turn in turns]
    return labels.turned(turns[np.argmax(shared)]), max(shared) / foreground if foreground else 1
