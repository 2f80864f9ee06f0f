"""Scores as JSON and CSV."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ..metrics.totals import COUNTS, f1_of
from .sheet import DISTANCES, ScoreSheet

FIRST = "dice", "iou", "hd", "hd95", "assd"  # the first columns of the CSV


def _number(score: Any, name: str = "") -> float | None:
    """Going through text keeps a float32 short."""
    return None if np.isnan(score) else int(score) if name in COUNTS else float(str(score))


def _bounds(interval: Any) -> list[float | None]:
    return list(map(_number, interval))


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_risky = isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if is_risky else cell


def _csv(rows: Iterable[dict[str, Any]], head: list[str]) -> str:
    rows = list(rows)
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys([*head, *(key for row in rows for key in row)])))
    writer.writeheader()
    writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)
    return text.getvalue()


def _identity(sheet: ScoreSheet, column: int) -> dict[str, Any]:
    """In a CSV, a union's label is its labels with + between them."""
    label, name = sheet.labels[column], sheet.names[column]
    return {
        "label": "+".join(map(str, label)) if isinstance(label, list) else label,
        "class": label if name == str(label) else name,
    }


def _comparison(sheet: ScoreSheet, name: str, column: int) -> dict[str, Any]:
    change, interval, tests = sheet.comparisons[name]
    test = tests[column]._asdict() | {"p": _number(tests[column].p)}
    return {"change": _number(change[column], name), "interval": _bounds(interval[column])} | test


def as_json(sheet: ScoreSheet) -> str:
    def by_column(entry: Any) -> dict[str, Any]:
        entries = [{"label": label, "name": sheet.names[at]} | entry(at) for at, label in enumerate(sheet.labels)]
        return {"classes": entries[: sheet.classes], "unions": entries[sheet.classes :]}

    def stage(scores: dict[str, Any], summaries: dict[str, Any]) -> dict[str, Any]:
        def means(at: int) -> dict[str, Any]:
            return {name: _number(one.by_column[at], name) for name, one in summaries.items()}

        def intervals(at: int) -> dict[str, Any]:
            return {"intervals": {name: _bounds(one.interval[at]) for name, one in summaries.items()}}

        def case(row: int) -> dict[str, Any]:
            own = {name: _number(one.by_case[row], name) for name, one in summaries.items()}
            return own | by_column(lambda at: {name: _number(one[row, at], name) for name, one in scores.items()})

        cases = [{"name": name} | case(row) for row, name in enumerate(sheet.cases)]
        pooled = f1_of(*(torch.tensor(means(-1)[name]) for name in ("tp", "fp", "fn")))
        overall = {"mean": means(-1) | {"pooled_f1": _number(pooled.numpy())}}
        return overall | intervals(-1) | by_column(lambda at: means(at) | intervals(at)) | {"cases": cases}

    def comparisons(at: int) -> dict[str, Any]:
        return {name: _comparison(sheet, name, at) for name in sheet.comparisons}

    now, *earlier = map(stage, sheet.stages, sheet.summaries)
    if earlier:
        now |= {"before": earlier[0], "comparison": {"mean": comparisons(-1)} | by_column(comparisons)}
    return json.dumps(now | {"unit": sheet.unit, "settings": sheet.settings}, indent=1)


def as_csv(sheet: ScoreSheet) -> str:
    """A row for each case and class."""
    stages = list(zip(("", "_before"), sheet.stages, strict=False))
    rows = (
        {"case": case, **_identity(sheet, column)}
        | {name + end: _number(one[row, column], name) for end, stage in stages for name, one in stage.items()}
        | {"unit": sheet.unit}
        for row, case in enumerate(sheet.cases)
        for column in range(len(sheet.labels))
    )
    return _csv(rows, ["case", "label", "class", *(name + end for end, _ in stages for name in FIRST)])


def summary_csv(sheet: ScoreSheet) -> str:
    """A row for each class and score, with its interval and its comparison."""
    rows = []
    for column in [*range(len(sheet.labels)), -1]:
        for name, summary in sheet.summaries[0].items():
            row: dict[str, Any] = {"label": None, "class": "overall"} if column < 0 else _identity(sheet, column)
            low, high = _bounds(summary.interval[column])
            row |= {"score": name, "value": _number(summary.by_column[column], name), "low": low, "high": high}
            row |= {"unit": sheet.unit if name in DISTANCES else None}
            if sheet.comparisons:
                row["before"] = _number(sheet.summaries[1][name].by_column[column], name)
            if name in sheet.comparisons:
                row |= _comparison(sheet, name, column)
                row["change_low"], row["change_high"] = row.pop("interval")
            rows.append(row)
    return _csv(rows, [])


def matches_csv(sheet: ScoreSheet) -> str:
    """A row for each true lesion, and for each false one."""
    rows = []
    for case, table in zip(sheet.cases, sheet.matches, strict=True):
        columns = {name: column.tolist() for name, column in table.items() if name != "sample"}
        for values in zip(*columns.values(), strict=True):
            row = dict(zip(columns, values, strict=True))
            rows.append({"case": case} | row | _identity(sheet, row["class"]) | {"unit": sheet.unit})
    return _csv(rows, ["case", "label", "class", "status"])
