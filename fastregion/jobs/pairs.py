"""Predictions paired with true labels, for fitting and for scoring."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.folders import Source, check_no_overlaps, find_sources, pair_sources, read_dataset
from ..io.formats import suffix_of
from ..io.image import Array
from ..io.legend import Legend
from ..io.maps import Map
from ..io.matching import lay_on, other_grid, read_prediction
from .reading import Reading, check_values, given_spacing, read_truth
from .running import Runner
from .stash import Stash, Ticket

FOREGROUND, FOREGROUND_VOID = Legend((0, 1), {1: "instances"}), 2
PIXELS, OWN_UNITS = "px", "spacing units"
NO_UNIT = ".tif", ".tiff"  # whose spacing is in whatever unit the file chose


class Pair(NamedTuple):
    pred: Map
    truth: Array  # classes, lying as the prediction does; void is the number of classes
    spacing: Array | tuple[float, ...] | None  # as given, or from either header
    unit: str
    earlier: Array | None  # classes
    ids: list[Array] | None  # of instance maps: the truth, the prediction, and any earlier one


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

    `places` are pairs of predictions and labels. `also` holds earlier predictions of the first of them. With a
    `stash`, cases are loaded from there, and probabilities come back as their argmax.
    """

    def __init__(
        self,
        places: list[tuple[Path, Path]],
        reading: Reading,
        runner: Runner,
        also: Path | None = None,
        stash: Stash | None = None,
        instances: bool = False,
    ) -> None:
        self.reading, self.stash, self.instances = reading, stash, instances
        self.tickets: dict[Source, list[Ticket]] = {}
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
        self.legend = FOREGROUND if instances else reading.legend_of(dataset, predicted, true, channels)

    def _read(self, source: Source) -> list[Map]:
        """Give the truth, the prediction, and any earlier prediction."""
        if self.stash is not None and source in self.tickets:
            return list(map(self.stash.take, self.tickets[source]))
        truth, sources = read_truth(self.truths[source]), [source, *([self.earlier[source]] if self.earlier else [])]
        return [truth, *(read_prediction(one, len(truth.shape), self.reading.logits, self.legend) for one in sources)]

    def _survey(self, source: Source) -> _Survey:
        truth, pred, *_ = maps = self._read(source)
        if sorted(pred.shape) != sorted(truth.shape):  # now, so that its labels do not count
            raise other_grid(truth, pred, f"size {truth.shape} against {pred.shape}")
        if self.stash is not None:
            self.tickets[source] = list(map(self.stash.put, maps))
        return _Survey(pred.channels, maps[-1].channels, pred.present | maps[-1].present, truth.present)

    def _foreground(self, ids: Map) -> Map:
        if ids.kind != "labels":
            raise ValueError(f"{ids.path} holds {ids.channels} channels, but --instances needs maps of ids.")
        classes = (ids.array != 0).view(np.uint8)
        if self.void in ids.present:
            classes[ids.array == self.void] = FOREGROUND_VOID
        return ids._replace(array=classes, present={0, 1, FOREGROUND_VOID})

    def load(self, source: Source) -> Pair:
        read, void = self._read(source), FOREGROUND_VOID if self.instances else self.void
        truth, pred, *earlier = map(self._foreground, read) if self.instances else read
        pred = pred.expecting(self.channels)
        for one in pred, truth, *earlier:
            check_values(one, self.legend, void)
        truth, *earlier = (lay_on(one, pred, self.legend, void) for one in (truth, *earlier))
        given, holder = given_spacing(self.reading, pred), pred if pred.grid else truth
        spacing = given or (holder.grid and holder.grid.spacing)
        unit = PIXELS if spacing is None else OWN_UNITS if given or suffix_of(holder.path) in NO_UNIT else "mm"
        ids = None
        if self.instances:  # each map takes the turn that its foreground took
            laid = zip(read, (truth, pred, *earlier), strict=True)
            ids = [one.to_stored.then(turned.to_stored.back()).apply(one.array) for one, turned in laid]
        old = earlier[0].classes(self.legend) if earlier else None
        return Pair(pred, truth.classes(self.legend, void), spacing, unit, old, ids)
