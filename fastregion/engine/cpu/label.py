"""Labelling a batch in the order in which it lies in memory.

Usually that is row by row. Where the first spatial axis is the contiguous one, as in nibabel's arrays, that would fetch
a cache line for each value. Such a batch is read in its own order, and only its far smaller label map is read across.
"""

import numpy as np
import torch

from ..contract import Nodes, Pixels, Rules, Runs, Spacing, Target
from .jit import Array
from .nodes import label_by_rows
from .paint import paint


def label(pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
    if not (rules.is_scores and pixels.is_column_major):
        return label_by_rows(pixels, rules, spacing, target)
    return _label_transposed(pixels, rules, spacing, target)


def _label_transposed(pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
    batch = pixels.tensor
    own_runs, own_nodes = label_by_rows(pixels.reversed(), rules, spacing, None)
    classes = torch.arange(rules.classes).to(torch.uint8 if rules.classes <= 256 else torch.int32)[:, None]
    labels = paint(own_runs, classes[own_nodes.label], classes).view(len(batch), 1, *batch.shape[:1:-1])
    label_rules = rules._replace(kind="labels", median=1, has_means=False)
    runs, nodes = label_by_rows(Pixels(labels).reversed(), label_rules, spacing, target)

    # The regions are the same, in another order. Each finds its means by its first pixel.
    is_first = np.diff(np.maximum.accumulate(runs.table[:, 3].numpy()), prepend=-1) > 0
    sample, *place = np.unravel_index(_starts(runs)[is_first], (len(batch), *batch.shape[2:]))
    pixel = np.ravel_multi_index((sample, *place[::-1]), (len(batch), *labels.shape[2:]))
    own = own_runs.table[_starts(own_runs).searchsorted(pixel, "right") - 1, 3]
    return runs, nodes._replace(mean=own_nodes.mean[own])


def _starts(runs: Runs) -> Array:
    """Give each run's first pixel, counted through the whole batch."""
    lengths = runs.table[:, 1].numpy() - runs.table[:, 0].numpy()
    return lengths.cumsum(dtype=np.int64) - lengths
