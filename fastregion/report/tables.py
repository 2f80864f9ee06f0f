"""Scores as tables for people to read."""

from typing import Any, NamedTuple

import numpy as np
import rich.table
from rich.text import Text

from ..metrics.totals import COUNTS
from ..progress import printable
from .sheet import DISTANCES, ScoreSheet

TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "abs_volume_error": "Volume error",
    "hd": "HD",
    "hd95": "HD95",
    "assd": "ASSD",
    "nsd": "NSD",
    "missed": "Class missed",
    "invented": "Class invented",
    "tp": "Lesions found",
    "fn": "Lesions missed",
    "fp": "False lesions",
    "f1": "Lesion F1",
    "pq": "PQ",
    "lesion_dice": "Lesion Dice",
}
BY_CASE = "dice", "iou", "hd", "hd95", "assd", "nsd"
BY_CLASS = {"Overlap": list(TITLES)[:5], "Surfaces": list(TITLES)[5:11], "Lesions": list(TITLES)[11:]}


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]

    def for_terminal(self) -> rich.table.Table:
        table = rich.table.Table(*self.head, title=self.title, title_justify="left", box=None, pad_edge=False)
        for name, *cells in self.rows:
            table.add_row(Text(printable(name)), *map(Text, cells))
        return table


def _text(name: str, score: Any, sign: str = "") -> str:
    form = ".0f" if name in COUNTS else ".2f" if name in DISTANCES else ".1%" if name == "abs_volume_error" else ".3f"
    return "-" if np.isnan(score) else f"{score:{sign}{form}}"


def _range(name: str, bounds: Any, sign: str = "") -> str:
    return "-" if np.isnan(bounds).any() else " to ".join(_text(name, bound, sign) for bound in bounds)


def tables_of(sheet: ScoreSheet) -> list[Table]:
    """Give the table of cases, those of classes, and last the summary."""
    titles = {name: f"{TITLES[name]} ({sheet.unit})" if name in DISTANCES else TITLES[name] for name in TITLES}

    def table(title: str, kind: str, labels: list[str], order: list[int], field: str, names: Any) -> Table:
        names, rows = [name for name in names if name in sheet.stages[0]], []
        for at in order:
            stages = [[_text(name, getattr(one[name], field)[at]) for one in sheet.summaries[::-1]] for name in names]
            rows.append([labels[at], *map(" → ".join, stages)])
        return Table(title, [kind, *map(titles.__getitem__, names)], rows)

    # Unions follow the mean, since they have no part in it.
    order = [*range(sheet.classes), -1, *range(sheet.classes, len(sheet.names))]
    tables = [table("Cases", "Case", sheet.cases, list(range(len(sheet.cases))), "by_case", BY_CASE)]
    for title, names in BY_CLASS.items():
        last = "mean or sum" if set(names) & set(COUNTS) else "mean"
        tables.append(table(f"{title}, by class", "Class", [*sheet.names, last], order, "by_column", names))
    return [*tables, _summary(sheet, titles)]


def _summary(sheet: ScoreSheet, titles: dict[str, str]) -> Table:
    head, rows = ["Score", "Overall", "95% interval"], []
    head += ["Change", "Its 95% interval", "Cases better", "Worse", "p"] if sheet.comparisons else []
    for name, title in titles.items():
        if (summary := sheet.summaries[0].get(name)) is not None:
            row = [title, _text(name, summary.by_column[-1]), _range(name, summary.interval[-1])]
            if (comparison := sheet.comparisons.get(name)) is not None:
                better, worse, _, p = comparison.tests[-1]
                row += [_text(name, comparison.change[-1], "+"), _range(name, comparison.interval[-1], "+")]
                row += [str(better), str(worse), "-" if np.isnan(p) else f"{p:.2g}"]
            rows.append(row + [""] * (len(head) - len(row)))
    return Table(f"Summary of {len(sheet.cases)} case{'s' * (len(sheet.cases) != 1)}", head, rows)
