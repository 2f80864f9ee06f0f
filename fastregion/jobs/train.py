"""`fastregion train`."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..io.folders import Source, find_sources, pair_sources, read_dataset
from ..io.image import check_fits
from ..io.maps import Map
from ..io.scans import facing, find_scans, is_joined, join_channels, lay_on_scan, read_scan, with_channels
from ..models.catalog import kind_of
from ..refine import storage
from ..refine.auto.fit import MAX_REFINER_CLASSES
from ..training import stages
from ..training.examples import Example
from ..training.plan import Options, make_plan
from ..training.run import Run
from .reading import Reading, check_spacing_agrees, check_values, read_truth, spacing_of
from .running import Runner, check_model_path, save_model

HELD_OUT, MOST_HELD_OUT = 0.25, stages.MAX_REFINER_CASES[1]


class Unpacked(NamedTuple):
    by_place: list[list[Example]]
    classes: int
    orientation: str | None
    files: dict[str, Any]  # as in `Segmenter`


class _Survey(NamedTuple):
    present: set[int]
    ndim: int
    channels: int
    orientation: str | None
    has_spacing: bool


def train(
    training: tuple[Path, Path],
    validation: tuple[Path, Path] | None,
    output: Path,
    reading: Reading,
    options: Options,
    device: torch.device,
    precision: str | None,
) -> None:
    check_model_path(output, storage.MODEL)
    kind_of(options.network)
    run, runner, is_done = Run(output.with_name(f"{output.name}.fastregion-run"), device, precision), Runner(), False
    try:
        places = [training] if validation is None else [training, validation]
        data = run.fabric.broadcast(unpack(places, reading, run.cases, runner) if run.is_first else None)
        examples, held_out = _hold_out(data.by_place[0], options.seed) if validation is None else data.by_place
        if not examples or not held_out:
            raise ValueError(
                "training needs at least 2 cases that can be read: one to learn from, and one to check on."
            )
        largest = max((example.shape for example in examples + held_out), key=math.prod)
        check_fits((data.classes, *largest), np.float32, "the largest case's logits would be")  # now, not after hours
        plan = make_plan(options, examples, data.classes, data.orientation)
        run.note(
            f"Training {options.network} on {len(examples)} cases, with {len(held_out)} held out: {plan.steps} steps "
            f"of {plan.batch_size * run.fabric.world_size} patches of {' x '.join(map(str, plan.design.patch))}"
        )
        if (model := stages.train(run, plan, examples, held_out)) is not None:
            model.files = data.files
            save_model(model.save, output)
        is_done = True
    finally:
        run.close(is_done)
    runner.finish()


def _hold_out(examples: list[Example], seed: int) -> list[list[Example]]:
    count = min(max(round(len(examples) * HELD_OUT), 1), MOST_HELD_OUT)
    order = np.random.default_rng(seed).permutation(len(examples))
    return [[examples[index] for index in sorted(part)] for part in (order[count:], order[:count])]


def _pair(images: Path, labels: Path) -> dict[Source, Source]:
    truths = find_sources(labels, labels_only=True)
    sources = join_channels(find_scans(images), kept_apart={truth.name for truth in truths})
    return pair_sources(sources, truths, "labels", "image")


def _read(source: Source, truth: Source) -> tuple[Map, Map]:
    labels = read_truth(truth)
    scan = read_scan(source, len(labels.shape))
    return scan, lay_on_scan(labels, scan)


def unpack(places: list[tuple[Path, Path]], reading: Reading, folder: Path, runner: Runner) -> Unpacked:
    """Read pairs of folders of images and labels into `folder`, leaving out the cases that cannot be read."""
    by_place = [_pair(*place) for place in places]
    truths = {source: truth for partners in by_place for source, truth in partners.items()}
    dataset = read_dataset(next(iter(truths.values())))
    void = reading.void_of(dataset)

    def survey(source: Source) -> _Survey:
        scan, labels = _read(source, truths[source])
        orientation, has_spacing = scan.grid and scan.grid.orientation, spacing_of(scan, reading) is not None
        return _Survey(labels.present - {void}, len(scan.shape), len(scan.array), orientation, has_spacing)

    surveys = dict(runner.each(survey, list(truths), "Checking cases"))
    present, ndims, channel_counts, orientations, have_spacing = zip(*surveys.values(), strict=True)
    check_spacing_agrees(have_spacing, "images")
    seen = {truths[source].template: survey.present for source, survey in surveys.items()}
    legend = reading.legend_of(dataset, [], seen, None)
    if not any(own - {legend.values[0]} for own in present) or len(legend.values) > MAX_REFINER_CLASSES:
        raise ValueError(
            f"the labels hold {len(set().union(*present))} values, but must hold 2 to {MAX_REFINER_CLASSES}."
        )
    ndim, channels = (Counter(column).most_common(1)[0][0] for column in (ndims, channel_counts))
    channels = 3 if set(channel_counts) == {1, 3} else channels
    orientation = orientations[0] if all(orientations) else None
    stems = {source: folder / str(index) for index, source in enumerate(surveys)}

    def store(source: Source) -> Example:
        scan, labels = _read(source, truths[source])
        if len(scan.shape) != ndim:
            raise ValueError(f"it has {len(scan.shape)} spatial axes, but most cases have {ndim}.")
        check_values(labels, legend, void)
        turn = facing(scan, orientation)
        scan, classes = with_channels(scan, channels).turned(turn), turn.apply(labels.classes(legend, void))
        return Example.store(stems[source], scan.array, classes, len(legend.values), spacing_of(scan, reading))

    folder.mkdir(parents=True, exist_ok=True)
    examples = dict(runner.each(store, list(surveys), "Unpacking cases"))
    files = {"legend": legend.stored(), "joins_channels": any(map(is_joined, examples))}
    kept = [[examples[source] for source in partners if source in examples] for partners in by_place]
    return Unpacked(kept, len(legend.values), orientation, files)
