"""Scores by case and class, as tables, JSON and CSV."""

import csv
import io
import json
import warnings
from typing import Any, NamedTuple

import numpy as np
from rich.table import Table
from rich.text import Text

from ..io.image import Array
from ..io.legend import Legend
from ..progress import printable

METRICS = {"dice": "Dice", "iou": "IoU", "hd": "HD", "hd95": "HD95", "assd": "ASSD"}


class Row(NamedTuple):
    name: str
    cells: list[str]


def _mean(scores: Array, axis: int) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a class in no map stays NaN
        return np.nanmean(scores, axis)


def _numbers(scores: Array) -> dict[str, float | None]:
    return {name: None if np.isnan(score) else float(str(score)) for name, score in zip(METRICS, scores, strict=True)}


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


class ScoreSheet(NamedTuple):
    cases: list[str]
    legend: Legend
    scores: Array  # (stages, cases, metrics, classes); two stages are before and after

    @property
    def by_class(self) -> Array:
        return _mean(self.scores, 1)[..., 1:]

    @property
    def by_case(self) -> Array:
        return _mean(self.scores[..., 1:], 3)

    def rows(self) -> dict[str, list[Row]]:
        """Give the table of cases, and that of classes, which ends with the mean."""

        def row(name: str, stages: Array) -> Row:
            texts = [
                ["-" if np.isnan(score) else f"{score:.{3 if at < 2 else 2}f}" for score in scores]
                for at, scores in enumerate(stages.T)
            ]
            return Row(name, [" → ".join(text) for text in texts])

        names = map(self.legend.name, self.legend.values[1:])
        return {
            "Case": list(map(row, self.cases, self.by_case.swapaxes(0, 1))),
            "Class": [*map(row, names, np.moveaxis(self.by_class, 2, 0)), row("mean", _mean(self.by_class, 2))],
        }

    def tables(self) -> list[Table]:
        tables = []
        for title, rows in self.rows().items():
            tables.append(table := Table(title, *METRICS.values(), box=None, pad_edge=False))
            for name, cells in rows:
                table.add_row(Text(printable(name)), *cells)
        return tables

    def as_json(self) -> str:
        def stage(at: int) -> dict[str, Any]:
            def classes(scores: Array) -> list[dict[str, Any]]:
                pairs = zip(self.legend.values[1:], scores.T, strict=True)
                return [{"label": value, "name": self.legend.name(value)} | _numbers(own) for value, own in pairs]

            cases = zip(self.cases, self.by_case[at], self.scores[at], strict=True)
            return {
                "mean": _numbers(_mean(self.by_class[at], 1)),
                "classes": classes(self.by_class[at]),
                "cases": [
                    {"name": name} | _numbers(mean) | {"classes": classes(own[:, 1:])} for name, mean, own in cases
                ],
            }

        return json.dumps(stage(-1) | ({"before": stage(0)} if len(self.scores) > 1 else {}), indent=1)

    def as_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(
            ["case", "label", "class", *METRICS, *(f"{name}_before" for name in METRICS if len(self.scores) > 1)]
        )
        for case, name in enumerate(self.cases):
            for label, value in enumerate(self.legend.values[1:], 1):
                numbers = [score for stage in self.scores[::-1] for score in _numbers(stage[case, :, label]).values()]
                writer.writerow([_as_text(name), value, _as_text(self.legend.names.get(value, "")) or value, *numbers])
        return text.getvalue()
