"""Spreading the values of nodes over their pixels."""

import numpy as np
import torch
from torch import Tensor

from ..contract import NO_NODE, Runs
from . import threads
from .jit import Array, kernel, step
from .memory import WORDS
from .runs import Rows, as_rows
from .tile import LANES
from .vectors import splat, store


@step
def entry_of(rows: Rows, index: int, nodes: int, table: Array) -> int:
    run = rows.runs[np.uint64(index)]
    return int(min(nodes + run.label, len(table) - 1) if run.node == NO_NODE else run.node + 0)


@kernel
def paint_rows(rows: Rows, table: Array, nodes: int, out: Array, first: int, last: int) -> None:
    """Paint rows `first` to `last` of the flat (B, K, rows, W) `out`.

    `table` has the nodes, then the classes or one entry for all of them.
    """
    per_sample, columns, width = rows.depth * rows.height, table.shape[1], rows.width
    for row in range(first, last):
        sample = row // per_sample
        line = (row + sample * (columns - 1) * per_sample) * width
        room = (min(last, (sample + 1) * per_sample) - row) * width
        start = 0
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            end, entry = rows.runs[np.uint64(index)].end + 0, entry_of(rows, index, nodes, table)
            if end < width and entry == entry_of(rows, index + 1, nodes, table):
                continue  # specks with no node are painted together
            values = table[np.uint64(entry)]
            if end + LANES <= room:  # the next run paints over what spills
                for x in range(line + start, line + end, LANES):
                    for column in range(columns):
                        store(out, x + column * per_sample * width, splat(values[column], out.dtype, LANES))
            else:
                for x in range(line + start, line + end):
                    for column in range(columns):
                        out[x + column * per_sample * width] = values[column]
            start = end


def paint(runs: Runs, values: Tensor, others: Tensor) -> Tensor:
    samples, depth, height, width = runs.shape
    word = WORDS[values.element_size()]  # only bits are copied, so one kernel serves each size
    rows, table = as_rows(runs), torch.cat([values.view(word), others.view(word)]).numpy()
    if (table[len(values) :] == table[-1]).all():
        table = table[: len(values) + 1]
    # NumPy asks for huge pages, which makes the first write several times quicker than into torch's memory.
    out = np.empty((samples, values.shape[1], depth, height, width), table.dtype)
    parts = threads.split(samples * depth * height, out.size)
    threads.each(lambda part: paint_rows(rows, table, len(values), out.reshape(-1), part.start, part.stop), parts)
    return torch.from_numpy(out).view(values.dtype)
