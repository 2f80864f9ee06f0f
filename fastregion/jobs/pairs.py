"""Predictions paired with true labels, for fitting and for scoring."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..io.folders import Source, check_no_overlaps, find_sources, pair_sources, read_dataset
from ..io.image import Array
from ..io.legend import Legend
from ..io.maps import Map
from ..io.matching import lay_on, other_grid, read_prediction
from .reading import Reading, check_values, given_spacing, read_truth
from .running import Runner


class Pair(NamedTuple):
    pred: Map
    truth: Array  # classes, lying as the prediction does; void is the number of classes
    spacing: Array | tuple[float, ...] | None  # as given, or from either header


class _Survey(NamedTuple):
    channels: int | None
    earlier_channels: int | None
    predicted: set[int]
    true: set[int]


def _partners(predictions: Path, others: Path, reading: Reading, what: str) -> dict[Source, Source]:
    sources = find_sources(predictions, reading.labels_only)
    partners = find_sources(others, reading.labels_only or what == "labels")
    if predictions.is_file() and others.is_file():
        return {sources[0]: partners[0]}
    return pair_sources(sources, partners, what)


class Pairs:
    """Reads every case once, to learn the label values and to leave out the cases that cannot be read.

    `places` are pairs of predictions and labels. `also` holds earlier predictions of the first of them.
    """

    def __init__(
        self, places: list[tuple[Path, Path]], reading: Reading, runner: Runner, also: Path | None = None
    ) -> None:
        self.reading = reading
        self.by_place = [_partners(*place, reading, "labels") for place in places]
        self.truths = {source: truth for partners in self.by_place for source, truth in partners.items()}
        self.earlier = {} if also is None else _partners(places[0][0], also, reading, "earlier prediction")
        sources = [source for source in self.truths if also is None or source in self.earlier]
        dataset = read_dataset(*next(iter(self.truths.items())), *list(self.earlier.values())[:1])
        check_no_overlaps(dataset, [*sources, *self.earlier.values()])
        self.void = reading.void_of(dataset)
        self.legend = Legend(reading.values or (), dataset.names)

        surveys = dict(runner.each(self._survey, sources, "Reading cases"))
        self.sources = list(surveys)
        self.channels = Counter(survey.channels for survey in surveys.values()).most_common(1)[0][0]
        predicted = [survey.predicted - {self.void} for survey in surveys.values()]
        true = {self.truths[source].template: survey.true - {self.void} for source, survey in surveys.items()}
        channels = self.channels or next(iter(surveys.values())).earlier_channels
        self.legend = reading.legend_of(dataset, predicted, true, channels)

    def _read(self, source: Source) -> tuple[Map, Map]:
        truth = read_truth(self.truths[source])
        return read_prediction(source, len(truth.shape), self.reading.logits, self.legend), truth

    def _survey(self, source: Source) -> _Survey:
        pred, truth = self._read(source)
        if sorted(pred.shape) != sorted(truth.shape):  # now, so that its labels do not count
            raise other_grid(truth, pred, f"size {truth.shape} against {pred.shape}")
        old = self.read_earlier(source, len(truth.shape)) if self.earlier else pred
        return _Survey(pred.channels, old.channels, pred.present | old.present, truth.present)

    def read_earlier(self, source: Source, ndim: int) -> Map:
        return read_prediction(self.earlier[source], ndim, self.reading.logits, self.legend)

    def load(self, source: Source) -> Pair:
        pred, truth = self._read(source)
        pred = pred.expecting(self.channels)
        for one in pred, truth:
            check_values(one, self.legend, self.void)
        truth = lay_on(truth, pred, self.legend, self.void)
        grid = pred.grid or truth.grid
        spacing = given_spacing(self.reading, pred) or (grid and grid.spacing)
        return Pair(pred, truth.classes(self.legend, self.void), spacing)
