"""From (B, classes) scores to one figure each. Counts are summed, and the rest is averaged."""

from collections.abc import Mapping

import torch
from torch import Tensor

COUNTS = ("missed", "invented", "tp", "fp", "fn")


def totals(table: Tensor) -> Tensor:
    """Give (2, classes): the sum over the samples, and how many have a score. These add up over batches."""
    return torch.stack([table.nansum(0), (table == table).sum(0)])


def from_totals(named: Mapping[str, Tensor], has_background: bool) -> dict[str, Tensor]:
    first, means = int(has_background), {}
    for name, (sums, samples) in named.items():
        means[name] = sums[first:].sum() if name in COUNTS else (sums / samples)[first:].nanmean()
    if "tp" in means:
        means["pooled_f1"] = f1_of(means["tp"], means["fp"], means["fn"])
    return means


def summarise(tables: Mapping[str, Tensor], has_background: bool) -> dict[str, float]:
    means = from_totals({name: totals(table) for name, table in tables.items()}, has_background)
    return {name: mean.item() for name, mean in means.items()}


def f1_of(tp: Tensor, fp: Tensor, fn: Tensor) -> Tensor:
    return 2 * tp / (2 * tp + fp + fn)
