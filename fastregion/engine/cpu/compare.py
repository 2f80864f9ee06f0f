"""The overlaps and surface distances of two label maps."""

import numpy as np
import torch

from ..contract import CompareRules, Comparison, Pixels, Spacing
from .borders import find_borders
from .distances import search_spacing
from .jit import Array, kernel
from .runs import RUN, VOID, Rows, append_run, shared_stretch
from .scan import scan_label_maps
from .surfaces import surface_distances


@kernel
def overlay(pred: Rows, truth: Rows, masked: Rows, counts: Array) -> None:
    """Fill `counts`, and write `masked`: the prediction, void where the truth is."""
    index = other = count = 0
    for row in range(len(pred.ptr) - 1):
        sample = row // (pred.depth * pred.height)
        while index < pred.ptr[row + 1]:
            start, end, ends, other_ends = shared_stretch(pred.runs[index], truth.runs[other])
            true = truth.runs[other].label + 0
            label = VOID if true == VOID else pred.runs[index].label + 0
            count = append_run(masked.runs, masked.ptr[row], count, start, end, label)
            if true != VOID:
                counts[sample, true, 1] += end - start
            if label != VOID:
                counts[sample, label, 0] += end - start
                counts[sample, label, 2] += end - start if label == true else 0
            index, other = index + ends, other + other_ends
        masked.ptr[row + 1] = count


def compare(pred: Pixels, truth: Pixels, rules: CompareRules, spacing: Spacing) -> Comparison:
    classes, void, first_surface, is_double = rules
    pred_rows, truth_rows = (scan_label_maps(maps.layout(), 0, classes, void).rows for maps in (pred, truth))
    counts = np.zeros((len(spacing), classes, 3), np.int64)
    room = np.empty(len(pred_rows.runs) + len(truth_rows.runs), RUN)
    masked = Rows(*pred_rows[:3], np.zeros_like(pred_rows.ptr), room)
    overlay(pred_rows, truth_rows, masked, counts)

    borders = find_borders(masked, truth_rows, counts, first_surface, pred.tensor.ndim - 2)
    steps = search_spacing(spacing, is_double)
    return Comparison(*map(torch.from_numpy, (counts, *surface_distances(borders, steps, max(pred_rows[:3])))))
