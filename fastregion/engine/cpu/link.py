"""Joining runs into regions, by union-find over patches.

A run that touches no earlier run of its class opens a patch, and any other run takes the patch of one that it
touches. Patches are numbered as they open, and the lower one is the root of a union, so the roots in rising order are
the regions in the raster order of their first pixels. Until `measure_nodes`, a run's `node` field holds its patch.
"""

import numpy as np

from ..contract import NO_NODE
from .jit import Array, kernel, step
from .runs import Rows

PATCH = np.dtype([("parent", np.int32), ("area", np.int32), ("label", np.int32), ("node", np.int32)])


@step
def find_root(patches: Array, patch: int) -> int:
    while patches[patch].parent != patch:
        patches[patch].parent = patches[patches[patch].parent].parent
        patch = patches[patch].parent
    return patch


@step
def is_amid_plain_rows(rows: Rows, row: int, z: int, y: int) -> bool:
    """Tell whether a row and the four before it that touch it are each one run of one class, as most of a volume is."""
    behind, ptr, runs = row - rows.height, rows.ptr, rows.runs
    if z == 0 or behind < 1 or not 0 < y < rows.height - 1:
        return False
    if ptr[row + 1] - ptr[row - 1] != 2 or ptr[behind + 2] - ptr[behind - 1] != 3:
        return False
    label, first = runs[ptr[row]].label, ptr[behind - 1]
    return bool(
        label == runs[ptr[row - 1]].label == runs[first].label == runs[first + 1].label == runs[first + 2].label
    )


@step
def link_row(rows: Rows, row: int, z: int, y: int, connectivity: int, patches: Array) -> None:
    """Join a row's runs to those of the up to four earlier rows that touch it."""
    runs = rows.runs
    if runs[rows.ptr[row]].node == NO_NODE and is_amid_plain_rows(rows, row, z, y):  # those four are joined already
        runs[rows.ptr[row]].node = runs[rows.ptr[row - 1]].node
        return
    for neighbour in range(4 if z else 1):
        dz, dy = (0, -1) if neighbour == 0 else (-1, neighbour - 2)
        steps = abs(dz) + abs(dy)
        earlier = row + dz * rows.height + dy
        if steps > connectivity or not 0 <= y + dy < rows.height or earlier < 0:
            continue
        slack = 1 if steps < connectivity else 0  # one more step may go sideways
        first = rows.ptr[earlier]
        for index in range(rows.ptr[row], rows.ptr[row + 1]):
            run = runs[index]
            while runs[first].end + slack <= run.start:
                first += 1
            for at in range(first, rows.ptr[earlier + 1]):
                other = runs[at]
                if other.start >= run.end + slack:
                    break
                if other.label == run.label and other.node != run.node:
                    root = find_root(patches, other.node + 0)
                    if run.node != NO_NODE:
                        own = find_root(patches, run.node + 0)
                        patches[max(own, root)].parent = min(own, root)
                        root = min(own, root)
                    run.node = root


@step
def open_patches(rows: Rows, row: int, patches: Array, count: int) -> int:
    """Give a patch to each run of the row that has none, count areas, and give the new number of patches."""
    for index in range(rows.ptr[row], rows.ptr[row + 1]):
        run = rows.runs[index]
        if run.node == NO_NODE:
            patch = patches[count]
            patch.parent, patch.area, patch.label = count, 0, run.label
            run.node = count
            count += 1
        patches[run.node].area += run.end - run.start
    return count


@kernel
def link_seam(rows: Rows, seam: int, connectivity: int, patches: Array) -> None:
    """Join the rows from `seam` on to those before it, which another thread scanned."""
    for row in range(seam, min(seam + (rows.height + 1 if rows.depth > 1 else 1), len(rows.ptr) - 1)):
        link_row(rows, row, row // rows.height % rows.depth, row % rows.height, connectivity, patches)


@kernel
def number_nodes(patches: Array, min_size: int, is_skipped: Array) -> int:
    """Give each patch its region's node, and count the nodes."""
    for index in range(len(patches) - 1, -1, -1):
        patch = patches[index]
        if patch.parent != index:
            patches[patch.parent].area += patch.area
    count = 0
    for index in range(len(patches)):
        patch = patches[index]
        if patch.parent != index:
            patch.node = patches[patch.parent].node
        elif patch.area < min_size or is_skipped[patch.label]:
            patch.node = NO_NODE
        else:
            patch.node = count
            count += 1
    return count
