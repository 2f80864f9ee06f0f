"""The scores of a folder of cases, and what they add up to."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..io.image import Array
from ..io.legend import Legend
from ..metrics.totals import COUNTS
from . import statistics

Stage = dict[str, Array]  # (cases, columns) of each score. The columns are the classes but the background, then unions
DISTANCES = "hd", "hd95", "assd"
ERRORS = (*DISTANCES, "abs_volume_error")  # lower is better
PERFECT = dict.fromkeys(("dice", "iou", "precision", "recall", "nsd", "f1", "pq", "lesion_dice"), 1)
PERFECT |= dict.fromkeys((*ERRORS, "missed", "invented", "fp", "fn"), 0)


class Summary(NamedTuple):
    """One score of one stage. Counts are summed, and other scores are averaged."""

    by_case: Array  # (cases,), over the classes
    by_column: Array  # (columns + 1,), and last over the classes
    resamples: Array  # (RESAMPLES, columns + 1)
    interval: Array  # (columns + 1, 2)


class Comparison(NamedTuple):
    """One score of both stages, for each column and last over the classes."""

    change: Array
    interval: Array
    tests: list[statistics.Paired]


class ScoreSheet:
    def __init__(
        self,
        cases: list[str],
        legend: Legend,
        unions: dict[str, list[int]],
        unit: str,
        settings: dict[str, Any],
        matches: list[dict[str, Array]],
        *stages: Stage,
    ) -> None:
        """`stages` are the scores, and then any from before. `matches` has the table of each case."""
        self.cases, self.unit, self.settings, self.matches, self.stages = cases, unit, settings, matches, stages
        self.classes = len(legend.values) - 1
        self.labels: list[Any] = [*legend.values[1:], *unions.values()]
        self.names = [*map(legend.name, legend.values[1:]), *unions]

    @cached_property
    def summaries(self) -> list[dict[str, Summary]]:
        return [{name: self._summary(name, scores) for name, scores in stage.items()} for stage in self.stages]

    def _with_overall(self, name: str, table: Array) -> Array:
        own = table[..., : self.classes]
        overall = own.sum(-1) if name in COUNTS else statistics.mean(own, -1)
        return np.concatenate([table, overall[..., None]], -1)

    def _summary(self, name: str, scores: Array) -> Summary:
        by_case = self._with_overall(name, scores)
        by_column = self._with_overall(name, scores.sum(0) if name in COUNTS else statistics.mean(scores, 0))
        resamples = self._with_overall(name, statistics.resampled(scores) * (len(scores) if name in COUNTS else 1))
        interval = statistics.interval(resamples, (~np.isnan(by_case)).sum(0))
        return Summary(by_case[:, -1], by_column, resamples, interval)

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Those scores that have a better and a worse side, if there are two stages."""
        return {name: self._compare(name) for name in self.stages[0] if name in PERFECT and len(self.stages) > 1}

    def _compare(self, name: str) -> Comparison:
        after, before = (summary[name] for summary in self.summaries)
        # A class that is rightly absent has no score. Against a stage that invented it, that is a perfect one.
        is_empty = np.stack([np.isnan(self._with_overall("dice", stage["dice"])) for stage in self.stages])
        scores = np.stack([self._with_overall(name, stage[name]) for stage in self.stages]).astype(np.float64)
        new, old = np.where(is_empty & ~is_empty.all(0), PERFECT[name], scores)
        gains = new - old if PERFECT[name] else old - new
        interval = statistics.interval(after.resamples - before.resamples, (~np.isnan(gains)).sum(0))
        return Comparison(after.by_column - before.by_column, interval, list(map(statistics.paired, gains.T)))
