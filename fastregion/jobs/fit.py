"""`fastregion fit`."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..inputs.orientation import Turn
from ..io.folders import Source
from ..refine import Refiner, storage
from ..refine.cases import Lazy
from .pairs import Pairs
from .reading import Reading, check_spacing_agrees, given_spacing, on_device
from .running import Runner, check_model_path, save_model


class _Facts(NamedTuple):
    spacing: Sequence[float] | None
    orientation: str | None
    to_shown: Turn


def fit(
    training: tuple[Path, Path],
    validation: tuple[Path, Path] | None,
    output: Path,
    reading: Reading,
    device: torch.device,
    **options: Any,
) -> None:
    check_model_path(output, storage.REFINER)
    runner = Runner()
    pairs = Pairs([training] if validation is None else [training, validation], reading, runner)
    legend = pairs.legend

    def check(source: Source) -> _Facts:
        pred = pairs.load(source).pred
        if pred.channels != pairs.channels:
            raise ValueError("some cases have probabilities and some only labels. Pass --labels-only to fit on labels.")
        pred.classes(legend)  # finds NaN now, when the case can still be left out
        # Only the prediction's own header counts, since that is all that `refine` will have.
        if pred.grid is None:
            return _Facts(given_spacing(reading, pred), None, pred.to_shown)
        return _Facts(pred.grid.spacing.tolist(), pred.grid.orientation, pred.to_shown)

    facts = dict(runner.each(check, pairs.sources, "Checking cases"))
    spacing, orientation, turns = zip(*facts.values(), strict=True)
    check_spacing_agrees((own is not None for own in spacing), "predictions")
    is_as_shown = orientation[0] is None  # then the model knows no orientation, and `refine` will show it cases so
    if is_as_shown:
        spacing = tuple(own and [own[axis] for axis in turn.order] for own, turn in zip(spacing, turns, strict=True))

    @lru_cache(maxsize=1)
    def load(source: Source) -> tuple[Any, Any]:
        pred, truth, *_ = pairs.load(source)
        if is_as_shown:
            pred, truth = pred.as_shown(), pred.to_shown.apply(truth)
        array = pred.classes(legend) if pred.kind == "labels" else pred.array
        if pred.kind == "logits":  # cases may differ in kind, and a refiner takes either
            tensor = torch.from_numpy(array.astype("float32"))
            array = (tensor.softmax(0) if len(tensor) > 1 else tensor.sigmoid()).numpy()
        return on_device(array, device), on_device(truth, device)

    def sides(sources: list[Source]) -> tuple[Any, Any]:
        return Lazy(sources, lambda source: load(source)[0]), Lazy(sources, lambda source: load(source)[1])

    first = set(pairs.by_place[0])
    held_out = [source for source in facts if source not in first]
    refiner = Refiner.fit(
        *sides([source for source in facts if source in first]),
        validation=None if validation is None else sides(held_out),
        spacing=spacing if all(spacing) else None,
        orientation=orientation,
        num_classes=len(legend.values) if pairs.channels is None else None,
        ignore_index=None if pairs.void is None else len(legend.values),
        **options,
    )
    refiner.legend = legend.stored()
    save_model(refiner.save, output)
    runner.finish()
