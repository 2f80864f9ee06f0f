"""A metric for validation loops, on torchmetrics."""

import inspect
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .extras import need
from .inputs.arrays import ArrayLike
from .inputs.spacing import SpacingLike, count_steps
from .metrics import evaluate, evaluate_instances
from .metrics.totals import from_totals, totals

if TYPE_CHECKING:
    from torchmetrics import Metric
else:
    Metric = need("torchmetrics", "models").Metric

CALLS: tuple[Any, ...] = evaluate, evaluate_instances


class SegmentationMetric(Metric):
    """Adds up `evaluate` and `evaluate_instances` over batches and processes, in constant memory.

    `compute()` gives what their `mean()` would give on all the samples together, as a dict of tensors.

    Args:
        num_classes: That of the label maps, or with `multilabel=True` the number of channels.
        lesions: Whether to count instances too.
        options: The keywords of those two functions, and those of `torchmetrics.Metric`.
    """

    full_state_update = False
    is_differentiable = False

    def __init__(self, num_classes: int, *, lesions: bool = True, **options: Any) -> None:
        keywords = [inspect.signature(call).parameters for call in CALLS[: 1 + lesions]]
        super().__init__(**{name: value for name, value in options.items() if all(name not in own for own in keywords)})
        if options.get("instances"):
            raise ValueError("this metric takes label maps or masks. For instance maps, call evaluate_instances.")
        options = {"num_classes": num_classes, "include_background": False} | options
        self.options = [{name: value for name, value in options.items() if name in own} for own in keywords]
        self.has_background = options.get("unions") is None and not options.get("multilabel")

        # Scoring no samples checks the options now, and tells which scores they give.
        ndim = max(2, min(3, max(count_steps(options.get("spacing")), options.get("connectivity") or 0)))
        nothing = torch.zeros(0, num_classes if options.get("multilabel") else 1, *[2] * ndim)
        self.names = list(tables := self._tables(nothing, nothing, (1,) * ndim))
        self.sums: Tensor
        self.add_state("sums", torch.zeros(len(tables), 2, tables["dice"].shape[1], dtype=torch.float32), "sum")

    def _tables(self, pred: ArrayLike, truth: ArrayLike, spacing: SpacingLike) -> dict[str, Tensor]:
        given = {} if spacing is None else {"spacing": spacing}
        found = [call(pred, truth, **options | given) for call, options in zip(CALLS, self.options, strict=False)]
        return {name: table for scores in found for name, table in scores.tables().items()}

    def update(self, pred: ArrayLike, truth: ArrayLike, spacing: SpacingLike = None) -> None:
        """Add a batch of label maps, or a list of them."""
        tables = self._tables(pred, truth, spacing).values()
        self.sums = self.sums + torch.stack([totals(table).to(self.sums) for table in tables])

    def compute(self) -> dict[str, Tensor]:
        return from_totals(dict(zip(self.names, self.sums, strict=True)), self.has_background)
