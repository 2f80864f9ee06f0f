"""The options of `fastregion evaluate`, and every score of one case."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..io.image import Array
from ..io.legend import Legend
from ..metrics import evaluate
from ..metrics.instances import read_match_rules, score_and_tabulate
from ..metrics.scores import read_tolerances
from .reading import on_device

Columns = dict[str, Array]


class Scoring(NamedTuple):
    """As typed. The names are those of the library's keywords."""

    tolerance: str | None = None
    surface_elements: bool = False
    penalty: float | None = None
    unions: tuple[str, ...] = ()
    match: str | float = "overlap"
    connectivity: int | None = None
    dilation: int = 0
    min_volume: float = 0
    preset: str | None = None
    instances: bool = False

    def check(self) -> None:
        """Refuse now what would fail in every case."""
        read_match_rules(self.match, self.connectivity, self.dilation, self.min_volume, self.preset, self.instances)
        if self.surface_elements and self.tolerance is None:
            raise ValueError("--surface-elements says how to take NSD, which needs --tolerance.")
        if self.unions and self.instances:
            raise ValueError("--union joins classes, so it does not go with --instances.")


def _class_of(word: str, legend: Legend, option: str) -> int:
    for names in map(legend.name, legend.values), map(str, legend.values):
        if word.strip() in (known := list(names)):
            return known.index(word.strip())
    raise ValueError(
        f"{option} names {word.strip()!r}, but the labels are {', '.join(map(legend.name, legend.values))}."
    )


def _read_unions(texts: tuple[str, ...], legend: Legend) -> dict[str, list[int]]:
    unions = {}
    for text in texts:
        name, _, words = text.rpartition("=")
        # A label that no case holds adds nothing, and is no mistake.
        held = [word for word in words.split(",") if not word.strip().isdecimal() or int(word) in legend.values]
        if (name := name.strip() or words) in unions or not held:
            raise ValueError(
                f"--union is {text!r}, but needs a name of its own and a label that occurs, as in core=1,3."
            )
        unions[name] = [_class_of(word, legend, "--union") for word in held]
    return unions


def _read_tolerance(text: str, legend: Legend, unions: list[str]) -> list[float]:
    """Give one for each class, the background too, and then for each union."""
    names, limits = [*map(legend.name, legend.values), *unions], {}
    for item in text.split(","):
        name, _, word = (part.strip() for part in item.rpartition("="))
        column = None if not name else names.index(name) if name in unions else _class_of(name, legend, "--tolerance")
        try:
            limit = float(word)
        except ValueError:
            limit = None
        if limit is None or column in limits:
            raise ValueError(f"--tolerance is {text!r}, but must be one number, or name classes, as in 2,liver=5.")
        limits[column] = limit
    if None not in limits and (left := [name for at, name in enumerate(names) if at and at not in limits]):
        raise ValueError(f"--tolerance has none for {', '.join(left)}. Add a bare number for the rest, as in 2,{text}.")
    return read_tolerances([limits.get(at, limits.get(None, 0)) for at in range(len(names))], len(names)) or []


class Scorer:
    """Scores cases. The columns of its results are the classes but the background, and then the unions."""

    def __init__(self, scoring: Scoring, legend: Legend, device: torch.device) -> None:
        self.scoring, self.classes, self.device = scoring, len(legend.values), device
        self.unions = _read_unions(scoring.unions, legend)
        self.tolerances = (
            None if scoring.tolerance is None else _read_tolerance(scoring.tolerance, legend, [*self.unions])
        )

    def __call__(
        self, pred: Array, truth: Array, spacing: Any, ids: tuple[Array, Array] | None, void: int | None
    ) -> tuple[Columns, Columns]:
        """Give the scores, and the table of matches. `void` is that of the `ids`."""
        scoring, maps = self.scoring, [on_device(array[None, None], self.device) for array in (pred, truth)]
        surfaces: dict[str, Any] = {
            "surface_elements": scoring.surface_elements,
            "penalty": scoring.penalty,
            "include_background": False,
        }
        lesions = {name: getattr(scoring, name) for name in ("match", "dilation", "min_volume", "preset")}
        lesions["connectivity"] = scoring.connectivity and min(scoring.connectivity, pred.ndim)
        scores, tables = [], []
        for unions in [None, *([list(self.unions.values())] if self.unions else [])]:
            options = {"num_classes": self.classes, "spacing": spacing, "ignore_index": self.classes, "unions": unions}
            own = slice(self.classes) if unions is None else slice(self.classes, None)
            found = evaluate(
                maps[0], maps[1], tolerance=self.tolerances and self.tolerances[own], **surfaces, **options
            ).tables()
            if ids is not None:
                maps = [on_device(array[None, None], self.device) for array in ids]
                options |= {"instances": True, "ignore_index": void}
            counted, table = score_and_tabulate(maps[0], maps[1], **lesions, **options)
            first = int(unions is None)
            scores.append({name: one[0, first:].numpy(force=True) for name, one in (found | counted.tables()).items()})
            tables.append(table | {"class": table["class"] + (own.start or 0) - 1})
        return _joined(scores), _joined(tables)


def _joined(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
