"""The regions that differ between two label maps, with small pictures of them."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..io.image import Array
from ..io.legend import Legend
from ..regions import find_regions
from .colours import colours

MAX_REGIONS = 60  # with pictures of their own; the overview marks all
OVERVIEW, CLOSE_UP = 260, 72  # the longer side of a picture, in screen pixels


class Picture(NamedTuple):
    data: str  # PNG in base64
    width: int
    height: int


class ChangedRegion(NamedTuple):
    area: int
    pos: list[int]
    old: str
    new: str
    pictures: list[Picture]


class CaseChanges(NamedTuple):
    name: str
    pixels: int
    count: int  # type: ignore[assignment]
    overview: dict[str, Picture]
    regions: list[ChangedRegion]


def _picture(rgb: Array, steps: Array, side: int) -> Picture:
    height, width = (
        np.maximum(steps * rgb.shape[:2] * side / (steps * rgb.shape[:2]).max(), 1).round().astype(int).tolist()
    )
    image = Image.fromarray((rgb * 255).astype(np.uint8))
    image = image.resize((min(width, image.width), min(height, image.height)), Image.Resampling.NEAREST)
    image.save(buffer := io.BytesIO(), "PNG")
    return Picture(base64.b64encode(buffer.getvalue()).decode(), width, height)


def _marked(labels: Array, is_changed: Array) -> Array:
    """Dim the labels and show the changes in white, grown so that none is lost when the picture shrinks."""
    marks, reach = is_changed.copy(), max(is_changed.shape) // OVERVIEW + 1
    for axis in range(2):
        line = np.moveaxis(marks, axis, 0)
        for _ in range(reach):
            line[1:] |= line[:-1].copy()
    return np.where(marks[..., None], 1, colours(labels) * 0.4)


def find_changes(
    name: str, before: Array, after: Array, truth: Array | None, spacing: Any, legend: Legend
) -> CaseChanges:
    """A volume is shown by slices across its first axis, and all its changes are projected along that."""
    is_changed = before != after
    moves, codes = np.unique(
        before[is_changed].astype(np.int64) * len(legend.values) + after[is_changed], return_inverse=True
    )
    coded = np.zeros(before.shape, np.int32)
    coded[is_changed] = codes + 1
    found = find_regions(coded[None, None], num_classes=len(moves) + 1, min_size=1, skip_classes=[0])
    steps = (np.ones(before.ndim) * (1 if spacing is None else spacing))[-2:]
    maps = {"before": before, "after": after} | (
        {} if truth is None else {"truth": truth * (truth < len(legend.values))}
    )
    maps = {title: labels.reshape(-1, *labels.shape[-2:]) for title, labels in maps.items()}
    coded = coded.reshape(maps["before"].shape)

    regions = []
    for node in found.area.argsort(descending=True, stable=True)[:MAX_REGIONS].tolist():
        low, high = np.pad(found.box[node].numpy(), ((0, 0), (3 - before.ndim, 0)), constant_values=0)
        code, margin = int(found.pred[node]), max((high - low)[1:].max() // 2, 12)
        inside = coded[low[0] : max(high[0], 1), low[1] : high[1], low[2] : high[2]] == code
        plane = low[0] + inside.sum((1, 2)).argmax()
        window = plane, *(slice(max(low[axis] - margin, 0), high[axis] + margin) for axis in (1, 2))
        old, new = (legend.name(legend.values[label]) for label in divmod(moves[code - 1], len(legend.values)))
        pictures = [_picture(colours(labels[window]), steps, CLOSE_UP) for labels in maps.values()]
        regions.append(ChangedRegion(int(found.area[node]), found.pos[node].round().int().tolist(), old, new, pictures))

    counts = np.count_nonzero(coded, (1, 2))
    plane = (counts if counts.any() else np.count_nonzero(maps["after"], (1, 2))).argmax()
    overview = {title: colours(labels[plane]) for title, labels in maps.items()}
    overview["all changes"] = _marked(maps["after"].max(0), coded.max(0) > 0)
    pictures_by_title = {title: _picture(rgb, steps, OVERVIEW) for title, rgb in overview.items()}
    return CaseChanges(name, int(counts.sum()), len(found), pictures_by_title, regions)
