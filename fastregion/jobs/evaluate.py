"""`fastregion evaluate`, and the reports of `evaluate` and `refine`."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from ..io.folders import Source
from ..io.maps import read_map
from ..io.matching import lay_on
from ..report.changes import CaseChanges, find_changes
from ..report.sheet import ScoreSheet
from .pairs import OWN_UNITS, PIXELS, Pairs
from .reading import Reading, check_spacing_agrees
from .refine import Mender
from .running import Runner
from .scoring import Columns, Scorer, Scoring
from .stash import Stash

Outcome = tuple[list[tuple[Columns, Columns]], str, CaseChanges | None]


def score_folders(
    predictions: Path,
    labels: Path,
    before: Path | None,
    reading: Reading,
    scoring: Scoring,
    device: torch.device,
    runner: Runner,
    draws: bool,
) -> tuple[ScoreSheet, list[CaseChanges]]:
    """With `draws`, also give what changed since `before`."""
    scoring.check()

    def work(source: Source) -> Outcome:
        pred, truth, spacing, unit, earlier, ids = pairs.load(source)
        if spacing is None and (scoring.min_volume or scoring.preset):
            raise ValueError(f"{pred.path} has no spacing, so its lesions have no volume. Pass --spacing.")
        maps = [pred.classes(pairs.legend), *([] if earlier is None else [earlier])]
        changes = find_changes(source.name, maps[-1], maps[0], truth, spacing, pairs.legend) if draws else None
        both_ids = [None if ids is None else (ids[at + 1], ids[0]) for at in range(len(maps))]
        stages = [scorer(one, truth, spacing, own, pairs.void) for one, own in zip(maps, both_ids, strict=True)]
        if pred.stored.is_reversed:  # centroids follow the axes that the file's library shows
            for _, table in stages:
                names = [f"centroid_{axis}" for axis in range(truth.ndim)]
                table |= dict(zip(names, [table[name] for name in names[::-1]], strict=True))
        return stages, unit, changes

    with closing(Stash()) as stash:
        pairs = Pairs([(predictions, labels)], reading, runner, before, stash, scoring.instances)
        scorer = Scorer(scoring, pairs.legend, device)
        outcomes = {source.name: outcome for source, outcome in runner.each(work, pairs.sources, "Scoring")}
    stages, units, changes = zip(*outcomes.values(), strict=True)
    check_spacing_agrees((unit != PIXELS for unit in units), "cases")
    scores = [
        {name: np.stack([own[name] for own, _ in stage]) for name in stage[0][0]} for stage in zip(*stages, strict=True)
    ]
    unions = {name: [pairs.legend.values[label] for label in union] for name, union in scorer.unions.items()}
    unit, matches = units[0] if len(set(units)) == 1 else OWN_UNITS, [case[0][1] for case in stages]
    settings = scoring._asdict() | {
        "unions": unions,
        "penalty": "diagonal" if scoring.penalty is None else str(scoring.penalty),
    }
    return ScoreSheet(list(outcomes), pairs.legend, unions, unit, settings, matches, *scores), [*filter(None, changes)]


def changes_of(mender: Mender, results: dict[Source, Path], runner: Runner) -> list[CaseChanges]:
    """Compare results with their inputs, where there are no true labels."""

    def work(source: Source) -> CaseChanges:
        pred, legend = mender.read(source)
        after = lay_on(read_map(results[source], is_truth=True), pred, legend, None).classes(legend)
        return find_changes(source.name, pred.classes(legend), after, None, pred.grid and pred.grid.spacing, legend)

    return [changes for _, changes in runner.each(work, list(results), "Drawing changes")]
