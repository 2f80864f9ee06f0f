"""Second moments and faces of each node, from its runs."""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Runs
from .jit import Array, kernel
from .runs import Rows, as_rows, shared_stretch

FACES = 6  # the first column of faces


@kernel
def add_moments(rows: Rows, centre: Array, out: Array) -> None:
    runs = rows.runs
    for row in range(len(rows.ptr) - 1):
        plane, line, first, last = row // rows.height % rows.depth, row % rows.height, rows.ptr[row], rows.ptr[row + 1]
        for index in range(first, last):
            run = runs[np.uint64(index)]
            if run.node == NO_NODE:
                continue
            own, sums, length = centre[np.uint64(run.node)], out[np.uint64(run.node)], float(run.end - run.start)
            z, y, x = plane - own[0], line - own[1], run.start + (length - 1) / 2 - own[2]
            terms = z * z, y * y, x * x + (length * length - 1) / 12, z * y, z * x, y * x, 1.0, 1.0
            for column in range(len(terms)):
                sums[column] += terms[column] * length
            sums[FACES + 2] += 1
        for axis in range(2):  # a pixel that follows one of its own node begins no face
            if (line if axis else plane) == 0:
                continue
            index, other = first, rows.ptr[row - (1 if axis else rows.height)]
            while index < last:
                run, before = runs[np.uint64(index)], runs[np.uint64(other)]
                start, end, ends, other_ends = shared_stretch(run, before)
                if run.node == before.node != NO_NODE:
                    out[np.uint64(run.node), FACES + axis] -= end - start
                index, other = index + ends, other + other_ends


def moments(runs: Runs, centre: Tensor) -> Tensor:
    out = np.zeros((len(centre), FACES + 3))
    add_moments(as_rows(runs), centre.numpy(), out)
    return torch.from_numpy(out)
