"""`fastregion refine`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .. import __version__
from ..io.folders import Dataset, Source, check_no_overlaps, find_sources, read_dataset
from ..io.image import Array
from ..io.legend import Legend
from ..io.maps import Map
from ..io.matching import read_prediction
from ..io.results import Inputs, digest
from ..refine import Refiner, fill_holes, keep_largest, remove_small
from .outputs import output_paths, write_results
from .reading import Reading, batch_of, check_values, on_device, read_alone, spacing_of
from .running import Runner

MAX_NEW_LABELS = 32  # labels that a model has never seen are passed through; more than this is no label map


class Rule(NamedTuple):
    name: str
    classes: tuple[str, ...] | None  # by label value or by name
    pieces: int
    min_size: int | None
    min_volume: float | None
    max_size: int | None
    max_volume: float | None
    connectivity: int | None
    fill: bool


class Mender(NamedTuple):
    """A model or a rule, with the way that it reads a case."""

    recipe: str
    read: Callable[[Source], tuple[Map, Legend]]
    mend: Callable[[Map, Legend], torch.Tensor]


def model_mender(path: Path, reading: Reading, dataset: Dataset, device: torch.device) -> Mender:
    refiner = Refiner.load(path).to(device)
    task = refiner.task
    stored = Legend.from_stored({"values": range(task.classes), "names": ()} | refiner.legend)
    legend = Legend(reading.values or stored.values, stored.names or dataset.names)
    if len(legend.values) != task.classes:
        raise ValueError(f"--values lists {len(legend.values)} labels, but {path} has {task.classes} classes.")

    def read(source: Source) -> tuple[Map, Legend]:
        pred = read_prediction(source, task.ndim, reading.logits, legend)
        pred = pred.expecting(None if task.kind == "labels" else task.classes)
        if len(pred.shape) != task.ndim:
            raise ValueError(
                f"{pred.path} has {len(pred.shape)} spatial axes, but the model was fitted on {task.ndim}."
            )
        if pred.kind == "labels" and task.kind != "labels":
            raise ValueError(
                f"{pred.path} is a label map, but the model was fitted on probabilities. Save those too (nnU-Net: "
                "--save_probabilities), or fit with --labels-only."
            )
        if pred.kind != "labels" or len(pred.present - set(legend.values)) > MAX_NEW_LABELS:
            check_values(pred._replace(present=set()) if pred.channels else pred, legend, None)
        # A model that was fitted on bare arrays knows no orientation, so it gets the array as Python would.
        return pred if task.orientation else pred.as_shown(), legend.for_file(pred.present)

    def mend(pred: Map, legend: Legend) -> torch.Tensor:
        options = {"spacing": spacing_of(pred, reading), "orientation": pred.grid and pred.grid.orientation}
        dtype = torch.uint8 if task.classes <= 256 else torch.int32
        if task.kind == "labels":  # it would take one channel of probabilities for a label map
            return refiner(on_device(pred.classes(legend)[None, None], device), dtype=dtype, **options)
        return refiner(batch_of(pred, legend, device), logits=pred.kind == "logits", dtype=dtype, **options)

    return Mender(digest(path), read, mend)


def rule_mender(rule: Rule, reading: Reading, dataset: Dataset, device: torch.device) -> Mender:
    by_name = {name: value for value, name in dataset.names.items()}
    for name in rule.classes or ():
        if name not in by_name and not name.isdecimal():
            raise ValueError(f"--classes has {name!r}, which is neither a label value nor a name in dataset.json.")
    chosen = (
        None if rule.classes is None else {by_name[name] if name in by_name else int(name) for name in rule.classes}
    )

    def mend(pred: Map, legend: Legend) -> torch.Tensor:
        options = {"logits": pred.kind == "logits", "spacing": spacing_of(pred, reading), "channel_axis": 1}
        if options["spacing"] is None and (rule.min_volume, rule.max_volume) != (None, None):
            raise ValueError(f"{pred.path} has no spacing, so it has no volumes. Pass --spacing, or a size in pixels.")
        if rule.connectivity is not None:
            options["connectivity"] = min(rule.connectivity, len(pred.shape))
        options["num_classes"] = len(legend.values) if pred.kind == "labels" else None
        batch = batch_of(pred, legend, device)
        if rule.name == "fill-holes":
            return fill_holes(batch, max_size=rule.max_size, max_volume=rule.max_volume, **options)
        options["classes"] = chosen and [label for label, value in enumerate(legend.values) if value in chosen]
        if rule.name == "keep-largest":
            return keep_largest(batch, pieces=rule.pieces, fill=rule.fill, **options)
        return remove_small(batch, rule.min_size, min_volume=rule.min_volume, fill=rule.fill, **options)

    return Mender(repr(rule), lambda source: read_alone(source, reading, dataset), mend)


def _labels(mender: Mender, source: Source) -> tuple[Map, Array]:
    pred, legend = mender.read(source)
    labels = legend.decode(mender.mend(pred, legend)[0].numpy(force=True), pred.stored.array.dtype)
    if pred.kind == "labels" and (unknown := pred.present - set(legend.values)):
        labels = np.where(np.isin(pred.array, list(unknown)), pred.array.astype(labels.dtype), labels)
    return pred, labels


def refine(
    method: Path | Rule,
    predictions: Path,
    output: Path,
    reading: Reading,
    device: torch.device,
    overwrite: bool,
    runner: Runner,
    truths: Path | None = None,
) -> tuple[Mender, dict[Source, Path]]:
    """Give the results of this process's share of the cases."""
    sources = find_sources(predictions, reading.labels_only)
    dataset = read_dataset(sources[0])
    check_no_overlaps(dataset, sources)
    paths = output_paths({source: source.template.name for source in sources}, predictions, output)
    inputs = Inputs(sources + ([] if truths is None else find_sources(truths)))
    inputs.protect(*paths.values())
    if isinstance(method, Rule):
        mender = rule_mender(method, reading, dataset, device)
    else:
        mender = model_mender(method, reading, dataset, device)
    recipe = f"{__version__} {mender.recipe} {reading}"
    return mender, write_results(partial(_labels, mender), paths, inputs, recipe, overwrite, runner, "Refined")
