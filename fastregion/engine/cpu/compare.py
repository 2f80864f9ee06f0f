"""The overlaps and surface distances of two label maps."""

from itertools import pairwise

import numpy as np
import torch

from ..contract import NO_NODE, Comparison, Pixels, Spacing
from . import threads
from .borders import find_borders
from .distances import Search, Steps, first_run, make_search, nearest_run
from .forest import Box, grow_forest, position
from .jit import Array, kernel
from .runs import RUN, VOID, Rows, append_run, overlap
from .scan import scan_label_maps

WORK_PER_PIXEL = 200  # a search takes about as long as reading this many values


@kernel
def overlay(pred: Rows, truth: Rows, masked: Rows, counts: Array) -> None:
    """Fill `counts`, and write `masked`: the prediction, void where the truth is."""
    index = other = count = 0
    for row in range(len(pred.ptr) - 1):
        sample = row // (pred.depth * pred.height)
        while index < pred.ptr[row + 1]:
            start, end, ends, other_ends = overlap(pred.runs[index], truth.runs[other])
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


@kernel
def measure_borders(
    search: Search, border: Rows, spacing: Array, cursor: Array, guesses: Array, out: Array, turn: int, turns: int
) -> None:
    """Measure each border pixel against the other side's border, whose group differs in the lowest bit.

    Threads take turns by planes or rows, but all advance their own `cursor` past every run.
    """
    for row in range(len(border.ptr) - 1):
        plane = row // border.height
        sample, z, y = plane // border.depth, plane % border.depth, row % border.height
        steps = Steps(spacing[sample, 0], spacing[sample, 1], spacing[sample, 2])
        is_mine = (plane if border.depth > 1 else row >> 3) % turns == turn
        for index in range(border.ptr[row], border.ptr[row + 1]):
            run = border.runs[index]
            if run.node == NO_NODE:
                continue
            if is_mine:
                root = position(run.node ^ 1)
                guess = guesses[run.node] if guesses[run.node] >= 0 else first_run(search.forest, root)
                for x in range(run.start + 0, run.end + 0):
                    distance, guess = nearest_run(search, root, Box(z, y, x, z, y, x), steps, guess, 0.0)
                    out[cursor[run.node] + x - run.start] = np.sqrt(distance)
                guesses[run.node] = guess
            cursor[run.node] += run.end - run.start


def compare(pred: Pixels, truth: Pixels, classes: int, void: int, spacing: Spacing) -> Comparison:
    pred_rows, truth_rows = (scan_label_maps(maps.layout(), 0, classes, void).rows for maps in (pred, truth))
    counts = np.zeros((len(spacing), classes, 3), np.int64)
    room = np.empty(len(pred_rows.runs) + len(truth_rows.runs), RUN)
    masked = Rows(*pred_rows[:3], np.zeros_like(pred_rows.ptr), room)
    overlay(pred_rows, truth_rows, masked, counts)

    border, sizes = find_borders(masked, truth_rows, counts, pred.tensor.ndim - 2)
    forest, _ = grow_forest(border, len(sizes))
    ptr = np.concatenate([[0], sizes.cumsum()])
    distances = np.empty(ptr[-1])
    turns = len(threads.split(len(distances), len(distances) * WORK_PER_PIXEL))

    def measure(turn: int) -> None:
        guesses = np.full(len(sizes), -1)
        measure_borders(make_search(forest), border, spacing, ptr[:-1].copy(), guesses, distances, turn, turns)

    threads.each(measure, range(turns))
    for start, end in pairwise(np.unique(ptr).tolist()):
        distances[start:end].sort()
    return Comparison(torch.from_numpy(counts), torch.from_numpy(ptr), torch.from_numpy(distances))
