"""`Refiner`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from ..atomic import PathLike
from ..compiling import breaks_graph, operator, refuse_export
from ..inputs.arrays import ArrayLike, is_list
from ..inputs.options import whole
from ..inputs.orientation import Turn
from ..inputs.spacing import SpacingLike
from ..progress import note
from ..regions import Regions
from . import storage
from .auto.classifier import AutoClassifier
from .auto.fit import fit_auto, learn_prior
from .cases import Cases, Samples
from .paper import CONVOLUTIONS, PaperClassifier, fit_paper
from .task import Task

Classifier = AutoClassifier | PaperClassifier
CLASSIFIERS: dict[str, type[Classifier]] = {"auto": AutoClassifier, "paper": PaperClassifier}
_REFINERS: "WeakValueDictionary[int, Refiner]" = WeakValueDictionary()  # by `id`, since an operator takes no module


class Change(NamedTuple):
    """A region to which a refiner gives another class."""

    sample: int
    area: int  # in pixels
    pos: tuple[float, ...]  # its centroid, in pixels
    box: tuple[slice, ...]  # an index that cuts it out of its label map
    old: int
    new: int
    confidence: float  # from 0 to 1, that the old class is wrong


class Refiner(nn.Module):
    """Gives a CNN's label maps with whole regions mended. Make one with `fit` or `load`.

    Attributes:
        task: The kind of input, the classes, the axes and the use of spacing that it was fitted with.
        summary: What `fit` chose, and how the choices scored on held-out cases.
        legend: The label values and class names of the files, if the `fit` command made it.
    """

    def __new__(cls, *_: Any, **__: Any) -> Self:
        refiner = super().__new__(cls)
        _REFINERS[id(refiner)] = refiner  # here, since a copy skips `__init__`
        return refiner

    def __init__(self, method: str, task: Task, classifier: Classifier, summary: dict[str, Any]) -> None:
        super().__init__()
        self.method, self.task, self.classifier, self.summary = method, task, classifier, summary
        self.legend: dict[str, Any] = {}

    @classmethod
    def fit(
        cls,
        probs: Samples,
        truths: Samples,
        *,
        validation: tuple[Samples, Samples] | None = None,
        spacing: SpacingLike = None,
        method: str = "auto",
        seed: int = 0,
        conv: str | None = None,
        logits: bool = False,
        num_classes: int | None = None,
        ignore_index: int | None = None,
        orientation: str | Sequence[str | None] | None = None,
        start: "Refiner | None" = None,
        progress: bool = True,
    ) -> Self:
        """Learn from a few labelled cases which regions a CNN gets wrong.

        Args:
            probs: A sequence of (C, *spatial) CNN outputs. They may differ in size, and are read one at a time.
            truths: Their true (*spatial) label maps.
            validation: Another such pair, on which choices are made. Without it, cases are held out.
            spacing: The pixel size along each axis: one row for all, or one for each training and then each validation
                case. None is a MetaTensor's own.
            method: "auto", or "paper" for that of Coupeau et al. (2024).
            seed: The same seed gives the same refiner.
            conv: The paper's convolution: "ec" (the default), "gcn", "graph" or "gat".
            logits: The outputs are logits.
            num_classes: The outputs are label maps with this many classes.
            ignore_index: A void label in `truths`.
            orientation: The side that each spatial axis runs toward, such as "RAS", for all cases or for each. None is
                a MetaTensor's own. Cases, and later batches, are turned to that of the first case.
            start: A refiner of the default method, such as one trained with its CNN, from whose GNN training starts.
            progress: Show progress, and what was chosen, on stderr.
        """
        _check_method(method, conv)
        with _fitting(seed):
            cases = Cases((probs, truths), validation, spacing, logits, num_classes, ignore_index, orientation)
            weights = None if start is None else start._weights_for(method, cases.task)
            classifier, summary = (
                fit_auto(cases, weights, progress) if method == "auto" else fit_paper(cases, conv or "ec", progress)
            )
        if progress:
            note(summary["text"])
        return cls(method, cases.task, classifier, summary).eval()

    @classmethod
    def untrained(
        cls,
        truths: Samples,
        *,
        num_classes: int,
        spacing: SpacingLike = None,
        ignore_index: int | None = None,
        method: str = "auto",
        conv: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Make a refiner of logits whose GNN is still to be trained, by `loss`. The arguments are as in `fit`.

        The default method learns the classes' sizes and places from `truths`. The paper's uses the complete graph.
        """
        _check_method(method, conv)
        with _fitting(seed):
            cases = Cases((truths, truths), None, spacing, False, num_classes, ignore_index)
            classifier: Classifier = learn_prior(cases, progress=False)[0]  # reading them settles the task too
            if method == "paper":
                classifier = PaperClassifier(cases.task.classes, cases.task.ndim, conv or "ec", None)
        return cls(method, cases.task._replace(kind="logits"), classifier, {"text": "Not chosen on held-out cases."})

    def _weights_for(self, method: str, task: Task) -> dict[str, Tensor]:
        network = self.classifier.network if isinstance(self.classifier, AutoClassifier) else None
        if network is None or (method, task.classes, task.ndim) != ("auto", self.task.classes, self.task.ndim):
            raise ValueError('start must have a GNN for the same classes and axes, and both must be of method="auto".')
        return network.state_dict()

    @breaks_graph
    def loss(
        self,
        batch: ArrayLike,
        target: ArrayLike,
        *,
        spacing: SpacingLike = None,
        logits: bool | None = None,
        ignore_index: int | None = None,
    ) -> Tensor:
        """Give the GNN's loss on the regions of a batch. Gradients reach the GNN, and the batch through the means.

        Each weight of the GNN gets a gradient even where there is no region, as DistributedDataParallel needs. Of
        the countless regions of an untrained CNN, only the largest take part.
        """
        if turns := self.task.turns(batch, None):
            target = [turn.apply(truth) for truth, turn in zip(target, turns, strict=True)]
        options = self.classifier.find_options | {"target": target, "ignore_index": ignore_index}
        regions = self.task.find(batch, spacing, logits, turns, **options)
        if len(regions) > (most := self.classifier.most_in_loss * (len(regions.ptr) - 1)):
            options["min_size"] = int(regions.area.topk(most + 1, sorted=False).values.min()) + 1
            regions = self.task.find(batch, spacing, logits, turns, **options)
        with self._beside(regions) as worked_on:
            return self.classifier.loss(worked_on).to(regions.device)

    def forward(
        self,
        batch: ArrayLike,
        *,
        spacing: SpacingLike = None,
        logits: bool | None = None,
        orientation: str | None = None,
        dtype: torch.dtype = torch.int64,
    ) -> Any:
        """Give (B, *spatial) labels, in place of `batch.argmax(1)`. A list gives a list.

        Args:
            batch: What `build_graphs` takes.
            spacing: As in `build_graphs`. It is needed if the refiner was fitted with spacing, and else not used.
            logits: None is as in `fit`.
            orientation: The side that each spatial axis runs toward, such as "RAS". None is a MetaTensor's own, and
                else that used to fit. It is not used if the refiner was fitted without one.
            dtype: An integer dtype for the labels.
        """
        refuse_export("Refiner", "whose steps depend on the regions that it finds")
        return _refine(batch, id(self), spacing, logits, orientation, dtype)

    @breaks_graph
    def explain(
        self,
        batch: ArrayLike,
        *,
        spacing: SpacingLike = None,
        logits: bool | None = None,
        orientation: str | None = None,
    ) -> list[Change]:
        """List the regions that a call with the same arguments changes, by sample and then from the largest."""
        if is_list(batch) and not batch:
            return []
        turns = self.task.turns(batch, orientation)
        regions, labels, confidence = self._decide(batch, spacing, logits, turns)
        regions = regions.beside_engine()
        places = regions.pos / regions.spacing[regions.batch]
        columns = regions.batch, regions.area, places, regions.box, regions.pred, labels, confidence
        rows = zip(*(column[labels != regions.pred].tolist() for column in columns), strict=True)
        changes = []
        for sample, area, pos, corners, old, new, belief in rows:
            if turns:
                back, shape = turns[sample].back(), regions.parts[sample].runs.shape[-self.task.ndim :]
                pos = back.place(pos, shape, size=1)
                corners = [back.place(corner, shape, size=0) for corner in corners]
            box = tuple(slice(*sorted(ends)) for ends in zip(*corners, strict=True))
            changes.append(Change(sample, area, tuple(pos), box, old, new, belief))
        return sorted(changes, key=lambda change: (change.sample, -change.area))

    @torch.inference_mode()  # the steps are many and small, and this spares each its bookkeeping
    def _decide(
        self, batch: ArrayLike, spacing: SpacingLike, logits: bool | None, turns: list[Turn]
    ) -> tuple[Regions, Tensor, Tensor]:
        regions = self.task.find(batch, spacing, logits, turns, **self.classifier.find_options)
        with self._beside(regions) as worked_on:
            return regions, *self.classifier.decide(worked_on)

    @contextmanager
    def _beside(self, regions: Regions) -> Iterator[Regions]:
        """Work in float32, where the regions' engine did."""
        worked_on = regions.beside_engine()
        if next(chain(self.buffers(), self.parameters())).device != worked_on.device:
            with torch.inference_mode(False):
                self.to(worked_on.device)
        with torch.autocast(worked_on.device.type, enabled=False):
            yield worked_on

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # It moves with a model that holds it, but stays in float32: volumes overflow half precision.
        return super()._apply(
            lambda tensor: moved if (moved := fn(tensor)).dtype == tensor.dtype else tensor.to(moved.device), recurse
        )

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, whole or not at all."""
        storage.write(path, storage.REFINER, self.settings, self.classifier.state_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote. Nothing in it is unpickled or run."""
        settings, tensors = storage.read(path, storage.REFINER)
        refiner = cls.blank(settings)
        refiner.classifier.load_state_dict(tensors, assign=True)
        return refiner

    @property
    def settings(self) -> dict[str, Any]:
        """All that is saved but the tensors."""
        settings = {"method": self.method, "task": self.task._asdict(), "classifier": self.classifier.settings}
        return settings | {"summary": self.summary, "legend": self.legend}

    @classmethod
    def blank(cls, settings: dict[str, Any]) -> Self:
        """Make a refiner from its `settings`, with tensors that hold nothing until saved ones are assigned."""
        task = Task(**settings["task"])
        with torch.device("meta"):  # no random weights are drawn, only to be replaced
            classifier = CLASSIFIERS[settings["method"]](task.classes, task.ndim, **settings["classifier"])
        refiner = cls(settings["method"], task, classifier, settings["summary"])
        refiner.legend = settings["legend"]
        return refiner.eval()

    def extra_repr(self) -> str:
        return f"method={self.method!r}, {self.task}"


def _empty_labels(batch: Any, refiner: int, *options: Any) -> Any:
    if is_list(batch):
        return [_empty_labels(one[None], refiner, *options)[0] for one in batch]
    return batch.new_empty((batch.shape[0], *batch.shape[-_REFINERS[refiner].task.ndim :]), dtype=options[-1])


@operator(_empty_labels)
def _refine(
    batch: ArrayLike, key: int, spacing: SpacingLike, logits: bool | None, orientation: str | None, dtype: torch.dtype
) -> Any:
    if is_list(batch) and not batch:
        return []
    refiner = _REFINERS[key]
    turns = refiner.task.turns(batch, orientation)
    regions, labels, _ = refiner._decide(batch, spacing, logits, turns)
    maps = regions.relabel(labels.to(dtype))
    if not turns:
        return maps
    maps = [turn.back().apply(one) for one, turn in zip(maps, turns, strict=True)]
    return maps if is_list(batch) else torch.stack(maps)


def _check_method(method: str, conv: str | None) -> None:
    if method not in CLASSIFIERS:
        raise ValueError(f"method is {method!r}, but must be one of {tuple(CLASSIFIERS)}.")
    if conv is not None and (method != "paper" or conv not in CONVOLUTIONS):
        raise ValueError(f'conv is {conv!r}, but must be one of {tuple(CONVOLUTIONS)}, with method="paper".')


@contextmanager
def _fitting(seed: int) -> Iterator[None]:
    """Graphs are small, so training is on the CPU, where it repeats exactly, whatever modes the caller has set."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng([]),
    ):
        torch.default_generator.manual_seed(whole(seed, "seed", 0, 2**63 - 1))
        yield
