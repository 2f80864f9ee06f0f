"""`fastregion refine`."""

import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import __version__
from ..io.folders import Dataset, Source, check_no_overlaps, find_sources, read_dataset
from ..io.formats import suffix_of
from ..io.image import Array
from ..io.legend import Legend
from ..io.maps import Map
from ..io.matching import guess_legend, read_prediction
from ..io.results import Inputs, Result, digest
from ..progress import note
from ..refine import Refiner, fill_holes, keep_largest, remove_small
from .pairs import check_values, given_spacing
from .running import Reading, Runner, on_device

MAX_NEW_LABELS = 32  # labels that a model has never seen are passed through; more than this is no label map


class Rule(NamedTuple):
    name: str
    classes: tuple[str, ...] | None  # by label value or by name
    pieces: int
    min_size: int
    fill: bool


class Mender(NamedTuple):
    """A model or a rule, with the way that it reads a case."""

    recipe: str
    read: Callable[[Source], tuple[Map, Legend]]
    mend: Callable[[Map, Legend], torch.Tensor]


def batch_of(pred: Map, legend: Legend, device: torch.device) -> Any:
    return on_device((pred.classes(legend)[None] if pred.kind == "labels" else pred.array)[None], device)


def spacing_of(pred: Map, reading: Reading) -> Any:
    return pred.grid.spacing if pred.grid else given_spacing(reading, pred)


def model_mender(path: Path, reading: Reading, dataset: Dataset, device: torch.device) -> Mender:
    refiner = Refiner.load(path).to(device)
    task, stored = refiner.task, refiner.legend
    legend = Legend(
        reading.values or tuple(stored.get("values", range(task.classes))),
        dict(stored.get("names", ())) or dataset.names,
    )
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
        return refiner(batch_of(pred, legend, device), logits=pred.kind == "logits", dtype=dtype, **options)

    return Mender(digest(path), read, mend)


def read_alone(source: Source, reading: Reading, dataset: Dataset) -> tuple[Map, Legend]:
    """Read a case with no model to say what its classes are."""
    given = None if reading.values is None else Legend(reading.values, dataset.names)
    pred = read_prediction(source, None, reading.logits, given)
    legend = (given or guess_legend(pred)._replace(names=dataset.names)).for_file(pred.present)
    check_values(pred, legend, None)
    return pred, legend


def rule_mender(rule: Rule, reading: Reading, dataset: Dataset, device: torch.device) -> Mender:
    by_name = {name: value for value, name in dataset.names.items()}
    for name in rule.classes or ():
        if name not in by_name and not name.isdecimal():
            raise ValueError(f"--classes has {name!r}, which is neither a label value nor a name in dataset.json.")
    chosen = (
        None if rule.classes is None else {by_name[name] if name in by_name else int(name) for name in rule.classes}
    )

    def mend(pred: Map, legend: Legend) -> torch.Tensor:
        options = {"logits": pred.kind == "logits", "spacing": spacing_of(pred, reading)}
        options["num_classes"] = len(legend.values) if pred.kind == "labels" else None
        batch = batch_of(pred, legend, device)
        if rule.name == "fill-holes":
            return fill_holes(batch, **options)
        options["classes"] = chosen and [label for label, value in enumerate(legend.values) if value in chosen]
        if rule.name == "keep-largest":
            return keep_largest(batch, pieces=rule.pieces, fill=rule.fill, **options)
        return remove_small(batch, rule.min_size, fill=rule.fill, **options)

    return Mender(repr(rule), lambda source: read_alone(source, reading, dataset), mend)


def _labels(mender: Mender, pred: Map, legend: Legend) -> Array:
    labels = legend.decode(mender.mend(pred, legend)[0].numpy(force=True), pred.stored.array.dtype)
    if pred.kind == "labels" and (unknown := pred.present - set(legend.values)):
        labels = np.where(np.isin(pred.array, list(unknown)), pred.array.astype(labels.dtype), labels)
    return labels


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
    if suffix_of(output) and not output.is_dir():
        if predictions.is_dir():
            raise ValueError(f"{predictions} is a folder, so the output must be one too, but is {output}.")
        paths = {sources[0]: output}
    else:
        paths = {source: output / source.template.name for source in sources}
        output.mkdir(parents=True, exist_ok=True)
    inputs = Inputs(sources + ([] if truths is None else find_sources(truths)))
    inputs.protect(*paths.values())
    if isinstance(method, Rule):
        mender = rule_mender(method, reading, dataset, device)
    else:
        mender = model_mender(method, reading, dataset, device)
    share = sources[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]

    def result_of(source: Source) -> Result:
        return Result(paths[source], source.all_files, f"{__version__} {mender.recipe} {reading}")

    @cache
    def remove_stale() -> None:
        if removed := sum(result_of(source).remove_if_stale() for source in share):
            note(f"Removed {removed} results of another model or input, to make them anew")

    def work(source: Source) -> bool:
        result = result_of(source)
        if result.is_done(overwrite):
            return False
        pred, legend = mender.read(source)
        labels = _labels(mender, pred, legend)
        with lock:  # not before one case has worked, so a mistake costs nothing, and an interruption leaves no mix
            remove_stale()
        result.write(lambda draft: pred.write(draft, labels), inputs, overwrite)
        return True

    lock = threading.Lock()
    is_new = dict(runner.each(work, share, "Refining"))
    skipped = len(is_new) - sum(is_new.values())
    note(f"Refined {sum(is_new.values())} cases into {output}" + f", and {skipped} were done already" * bool(skipped))
    return mender, {source: paths[source] for source in is_new}
