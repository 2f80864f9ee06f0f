"""How the commands read cases: the options, and the label values and spacing that follow from them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..inputs.arrays import as_pixels
from ..io.folders import Dataset, Source
from ..io.image import Array
from ..io.legend import Legend, infer_values
from ..io.maps import Map, read_map
from ..io.matching import guess_legend, read_prediction


class Reading(NamedTuple):
    """The options that say how to read predictions and labels."""

    logits: bool = False
    labels_only: bool = False
    spacing: tuple[float, ...] | None = None
    values: tuple[int, ...] | None = None
    void: int | None = None

    def void_of(self, dataset: Dataset) -> int | None:
        return dataset.void if self.void is None else self.void

    def legend_of(
        self, dataset: Dataset, predicted: list[set[int]], true: dict[Path, set[int]], channels: int | None
    ) -> Legend:
        """Take the values that were given, or else those seen in each prediction and truth, void aside."""
        named = set() if dataset.has_overlaps else set(dataset.names)
        return Legend(self.values or infer_values(predicted, true, named, channels), dataset.names)


def read_truth(source: Source) -> Map:
    if len(source.files) > 1:
        raise ValueError(f"it has several label files: {', '.join(map(str, source.files))}.")
    return read_map(source.files[0], is_truth=True)


def read_alone(source: Source, reading: Reading, dataset: Dataset) -> tuple[Map, Legend]:
    """Read a case with no model to say what its classes are."""
    given = None if reading.values is None else Legend(reading.values, dataset.names)
    pred = read_prediction(source, None, reading.logits, given)
    legend = (given or guess_legend(pred)._replace(names=dataset.names)).for_file(pred.present)
    check_values(pred, legend, None)
    return pred, legend


def given_spacing(reading: Reading, pred: Map) -> tuple[float, ...] | None:
    """The option counts for files that have no spacing of their own."""
    if reading.spacing is None or pred.grid is not None:
        return None
    return reading.spacing * len(pred.shape) if len(reading.spacing) == 1 else reading.spacing


def spacing_of(one: Map, reading: Reading) -> Any:
    return one.grid.spacing if one.grid else given_spacing(reading, one)


def check_values(one: Map, legend: Legend, void: int | None) -> None:
    if one.channels not in (None, len(legend.values)):
        raise ValueError(f"{one.path} has {one.channels} classes, but {len(legend.values)} are expected.")
    if unknown := one.present - {void} - set(legend.for_file(one.present - {void}).values):
        raise ValueError(f"{one.path} holds the labels {sorted(unknown)[:9]}, which are not among {legend.values}.")


def check_spacing_agrees(have_spacing: Iterable[bool], what: str) -> None:
    if len(set(have_spacing)) > 1:
        raise ValueError(f"some {what} have a header with spacing and some do not. Pass --spacing for those.")


def on_device(array: Array, device: torch.device) -> Any:
    if device.type == "cpu":
        return array
    pixels = as_pixels(array, "the file")
    return pixels._replace(tensor=pixels.tensor.to(device)).upright()


def batch_of(pred: Map, legend: Legend, device: torch.device) -> Any:
    return on_device((pred.classes(legend)[None] if pred.kind == "labels" else pred.array)[None], device)
