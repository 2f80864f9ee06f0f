"""`fastregion evaluate`, and the reports of `evaluate` and `refine`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..io.folders import Source
from ..io.image import Array
from ..io.legend import Legend
from ..io.maps import read_map
from ..io.matching import lay_on
from ..metrics import evaluate
from ..report.changes import CaseChanges, find_changes
from ..report.scores import ScoreSheet
from .pairs import Pairs
from .reading import Reading, check_values, on_device
from .refine import Mender
from .running import Runner


def _score(labels: Array, truth: Array, spacing: Any, legend: Legend, device: torch.device) -> Array:
    maps, classes = (on_device(array[None, None], device) for array in (labels, truth)), len(legend.values)
    return torch.cat(evaluate(*maps, num_classes=classes, spacing=spacing, ignore_index=classes)).numpy(force=True)


def score_folders(
    predictions: Path,
    labels: Path,
    before: Path | None,
    reading: Reading,
    device: torch.device,
    runner: Runner,
    draws: bool,
) -> tuple[ScoreSheet, list[CaseChanges]]:
    """With `draws`, also give what changed since `before`."""
    pairs = Pairs([(predictions, labels)], reading, runner, also=before)
    legend, sources = pairs.legend, pairs.sources

    def work(source: Source) -> tuple[list[Array], CaseChanges | None]:
        pred, truth, spacing = pairs.load(source)
        maps = [pred.classes(legend)]
        if before is not None:
            old = pairs.read_earlier(source, truth.ndim)
            check_values(old, legend, None)
            maps.insert(0, lay_on(old, pred, legend, None).classes(legend))
        changes = find_changes(source.name, maps[0], maps[-1], truth, spacing, legend) if draws else None
        return [_score(one, truth, spacing, legend, device) for one in maps], changes

    outcomes = {source.name: outcome for source, outcome in runner.each(work, sources, "Scoring")}
    scores = np.stack([scores for scores, _ in outcomes.values()], 1)
    return ScoreSheet(list(outcomes), legend, scores), [changes for _, changes in outcomes.values() if changes]


def changes_of(mender: Mender, results: dict[Source, Path], runner: Runner) -> list[CaseChanges]:
    """Compare results with their inputs, where there are no true labels."""

    def work(source: Source) -> CaseChanges:
        pred, legend = mender.read(source)
        after = lay_on(read_map(results[source], is_truth=True), pred, legend, None).classes(legend)
        return find_changes(source.name, pred.classes(legend), after, None, pred.grid and pred.grid.spacing, legend)

    return [changes for _, changes in runner.each(work, list(results), "Drawing changes")]
