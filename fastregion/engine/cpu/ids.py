"""Scanning maps of arbitrary ids, such as instance maps.

An id may need 64 bits, so a run first holds its halves in `label` and `node`. A hash table then opens one patch for
each id of a sample, at its first run. Those patches are the regions, or else their numbers are the classes to link.
"""

import numpy as np

from ..contract import NO_NODE, Layout, Rules
from .jit import Array, kernel, step
from .link import PATCH, link_row, open_patches, room_for_matches
from .memory import read_id, row_address
from .runs import Rows, find_changes
from .scan import FAILED, Scan, Slab, has_room, scan_with

NEAR_BITS = 6  # ids that differ only in these bits get neighbouring slots, since neighbours often have such ids


@step
def id_of(runs: Array, index: int) -> int:
    run = runs[np.uint64(index)]
    return int(run.node << 32 | run.label & 0xFFFFFFFF)


@kernel
def cut_ids(slab: Slab, row: int, patches: int, layout: Layout, connectivity: int) -> tuple[int, int]:
    """Cut rows into runs, from a slab's `row` on. Give the row reached, and no patches."""
    starts, runs, stride = slab.starts, slab.rows.runs, layout.pixel_stride
    while has_room(slab, row):
        address, count, previous = row_address(layout, slab.first_row + row), slab.rows.ptr[row], 0
        for index in range(find_changes(address, stride, layout.item_size, layout.width, starts)):
            value, is_whole = read_id(address + starts[index] * stride, layout.dtype)
            if not is_whole:
                return FAILED, 0
            if index == 0 or value != previous:  # other bits may be the same id, as -0.0 is
                run = runs[np.uint64(count)]
                run.start, run.label, run.node = starts[index], value & 0xFFFFFFFF, value >> 32
                count, previous = count + 1, value
            runs[np.uint64(count - 1)].end = starts[index + 1]
        row += 1
        slab.rows.ptr[row] = count
    return row, 0


@kernel
def group_ids(rows: Rows, slots: Array, ids: Array, patches: Array) -> int:
    """Give each run the patch of its id, as both `label` and `node`, and count the patches.

    A slot holds a patch plus one. Those of earlier samples count as empty, so the table is never cleared.
    """
    count, per_sample, mask = 0, rows.depth * rows.height, len(slots) - 1
    for first_row in range(0, len(rows.ptr) - 1, per_sample):
        first = count
        for index in range(rows.ptr[first_row], rows.ptr[first_row + per_sample]):
            value = id_of(rows.runs, index)
            mixed = ((value ^ value >> 32) >> NEAR_BITS) * 0x2545F4914F6CDD1D >> 32
            slot = (mixed + value) & mask
            while slots[slot] > first and ids[np.uint64(slots[slot] - 1)] != value:
                slot = (slot + (value * 0x2545F4914F6CDD1D >> 32 | 1)) & mask
            if slots[slot] <= first:
                patch = patches[count]
                patch.parent, patch.area, patch.label, ids[count] = count, 0, count, value
                count += 1
                slots[slot] = count
            run = rows.runs[np.uint64(index)]
            run.label = run.node = slots[slot] - 1
            patches[np.uint64(run.node)].area += run.end - run.start
    return count


@kernel
def link_rows(rows: Rows, connectivity: int, patches: Array, matches: Array) -> int:
    """Split the ids into their components, and count the new patches."""
    count = 0
    for row in range(len(rows.ptr) - 1):
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            rows.runs[index].node = NO_NODE
        link_row(rows, row, row // rows.height % rows.depth, row % rows.height, connectivity, patches, matches)
        count = open_patches(rows, row, patches, count)
    return count


def scan_ids(layout: Layout, rules: Rules) -> tuple[Scan, Array, Array]:
    """Give a scan whose labels are numbers of ids, and the id and the class of each such number."""
    rows = scan_with(cut_ids, layout, 0).rows
    most = int(np.diff(rows.ptr[:: layout.depth * layout.height]).max(initial=0))
    ids, patches = np.empty(len(rows.runs), np.int64), np.empty(len(rows.runs) + 1, PATCH)
    count = group_ids(rows, np.zeros(1 << (most + most // 2).bit_length(), np.int32), ids, patches)
    ids = ids[:count]
    if rules.connectivity:
        count = link_rows(rows, rules.connectivity, patches, room_for_matches(layout.width))
    return Scan(rows, patches[:count], None), ids, np.where(ids == rules.void_id, rules.classes, 1) * (ids != 0)
