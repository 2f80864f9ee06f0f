"""Cutting rows of labels into runs.

Neighbouring pixels are compared as bytes, 32 at a time, whatever their dtype. A label is decoded and checked only
where it differs from the one before.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..contract import NO_NODE, Runs
from .jit import Array, step
from .memory import read_bits, read_number
from .vectors import bits, lowest_bit, read

RUN = np.dtype([("start", np.int32), ("end", np.int32), ("label", np.int32), ("node", np.int32)])
BYTES = 32
LAST_BYTES = 0xFFFFFFFF, 0xAAAAAAAA, 0x88888888, 0x80808080  # of each item of 1, 2, 4 or 8 bytes, as a mask
VOID = -1  # the label of void pixels in a truth
INVALID = -2


class Rows(NamedTuple):
    """`contract.Runs` as kernels see it."""

    depth: int
    height: int
    width: int
    ptr: Array
    runs: Array  # of RUN


def as_rows(runs: Runs) -> Rows:
    return Rows(*runs.shape[1:], runs.row_ptr.numpy(), runs.table.numpy().reshape(-1).view(RUN))


def as_runs(rows: Rows, samples: int) -> Runs:
    table = rows.runs.view(np.int32).reshape(-1, 4)
    return Runs((samples, rows.depth, rows.height, rows.width), torch.from_numpy(rows.ptr), torch.from_numpy(table))


@step
def list_changes(changed: int, first_byte: int, shift: int, starts: Array, count: int) -> int:
    """Add to `starts` the items of `1 << shift` bytes that have a byte in the mask `changed`. Give the new count."""
    lower_bytes = LAST_BYTES[shift] ^ (2**BYTES - 1)
    changed = ((changed & lower_bytes) + lower_bytes | changed) & LAST_BYTES[shift]  # any byte carries into the last
    while changed:
        starts[np.uint64(count)] = (first_byte + lowest_bit(changed)) >> shift
        count += 1
        changed &= changed - 1
    return count


@step
def find_changes(address: int, stride: int, item_size: int, width: int, starts: Array) -> int:
    """Write into `starts` 0, each position that differs from its left neighbour, and `width`. Count the stretches."""
    starts[0] = 0
    count = 1
    size = width * item_size
    if stride == item_size and size >= BYTES + item_size:
        shift = lowest_bit(item_size)
        done = item_size
        while done < size:
            at = min(done, size - BYTES)  # the last block overlaps the one before
            changed = bits(read(address + at, np.uint8, BYTES) != read(address + at - item_size, np.uint8, BYTES))
            if changed:
                count = list_changes(changed >> (done - at), done, shift, starts, count)
            done += BYTES
    else:
        for x in range(1, width):
            starts[count] = x
            count += read_bits(address + x * stride, item_size) != read_bits(address + (x - 1) * stride, item_size)
    starts[count] = width
    return count


@step
def read_label(address: int, dtype: int, classes: int, void: int, void_class: int) -> int:
    value = read_number(address, dtype)
    if value == void:
        return void_class
    return int(value) if 0 <= value < classes and value == int(value) else INVALID


@step
def set_run(runs: Array, index: int, start: int, end: int, label: int) -> None:
    run = runs[np.uint64(index)]
    run.start, run.end, run.label, run.node = start, end, label, NO_NODE


@step
def append_run(runs: Array, first: int, count: int, start: int, end: int, label: int) -> int:
    """Add a stretch to the row that begins at run `first`, and give the new count of runs."""
    if count > first and runs[np.uint64(count - 1)].label == label:
        runs[np.uint64(count - 1)].end = end
        return count
    set_run(runs, count, start, end, label)
    return count + 1


@step
def shared_stretch(one: Any, other: Any) -> tuple[int, int, int, int]:
    """Walk two rows side by side: give the stretch that two runs share, and whether each of them ends with it."""
    end = min(one.end, other.end)
    return max(one.start, other.start), end, one.end == end, other.end == end
