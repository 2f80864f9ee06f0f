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
def parent_of(patches: Array, patch: int) -> int:
    return int(patches[np.uint64(patch)].parent + 0)


@step
def find_root(patches: Array, patch: int) -> int:
    root = parent_of(patches, patch)  # most are a root or its child, and this spares a branch to tell which
    while parent_of(patches, root) != root:
        patches[np.uint64(root)].parent = parent_of(patches, parent_of(patches, root))
        root = parent_of(patches, root)
    return root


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
def find_matches(rows: Rows, row: int, earlier: int, by_corners: bool, matches: Array) -> int:
    """List the pairs of runs of one class that touch, in two rows. No branch tests a label: noise would stall it."""
    runs, index, other = rows.runs, np.uint64(rows.ptr[row]), np.uint64(rows.ptr[earlier])
    count = np.uint64(0)
    while True:
        end, other_end, label, other_label = runs[index].end, runs[other].end, runs[index].label, runs[other].label
        matches[count, 0], matches[count, 1] = index, other
        count += np.uint64(label == other_label)
        if min(end, other_end) == rows.width:
            return int(count)
        following, other_following = index + np.uint64(end <= other_end), other + np.uint64(other_end <= end)
        is_corner = by_corners & (end == other_end)  # only runs that end together leave others to meet at a corner
        matches[count, 0], matches[count, 1] = index, other_following
        count += np.uint64(is_corner & (label == runs[other_following].label))
        matches[count, 0], matches[count, 1] = following, other
        count += np.uint64(is_corner & (other_label == runs[following].label))
        index, other = following, other_following


@step
def runs_alike(rows: Rows, row: int, earlier: int) -> bool:
    """Tell whether each run touches the one at its place in the earlier row, of its class, and no other of that."""
    first, other_first, count = rows.ptr[row], rows.ptr[earlier], rows.ptr[row + 1] - rows.ptr[row]
    if count != rows.ptr[earlier + 1] - other_first:
        return False
    is_alike = True
    for at in range(count):
        run, other = rows.runs[np.uint64(first + at)], rows.runs[np.uint64(other_first + at)]
        is_alike &= (run.label == other.label) & (max(run.start, other.start) < min(run.end, other.end))
    return is_alike


def room_for_matches(width: int) -> Array:
    return np.empty((2 * width + 1, 2), np.uint32)


@step
def link_row(rows: Rows, row: int, z: int, y: int, connectivity: int, patches: Array, matches: Array) -> None:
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
        if neighbour == 0 and runs[rows.ptr[row]].node == NO_NODE and runs_alike(rows, row, earlier):
            for index in range(rows.ptr[row], rows.ptr[row + 1]):
                runs[np.uint64(index)].node = runs[np.uint64(index - rows.ptr[row] + rows.ptr[earlier])].node
            continue
        # One more step may go sideways.
        for at in range(find_matches(rows, row, earlier, steps < connectivity, matches)):
            run, other = runs[matches[at, 0]], runs[matches[at, 1]]
            if other.node != run.node:
                root = find_root(patches, other.node + 0)
                own = find_root(patches, root if run.node == NO_NODE else run.node + 0)
                run.node = patches[np.uint64(max(own, root))].parent = min(own, root)


@step
def open_patches(rows: Rows, row: int, patches: Array, count: int) -> int:
    """Give a patch to each run of the row that has none, count areas, and give the new number of patches."""
    for index in range(rows.ptr[row], rows.ptr[row + 1]):
        run = rows.runs[np.uint64(index)]
        patch, is_new = patches[np.uint64(count)], run.node == NO_NODE
        patch.parent, patch.area, patch.label = count, 0, run.label  # a spare one is overwritten by the next
        run.node = count if is_new else run.node
        count += is_new
        patches[np.uint64(run.node)].area += run.end - run.start
    return count


@kernel
def link_seam(rows: Rows, seam: int, connectivity: int, patches: Array, matches: Array) -> None:
    """Join the rows from `seam` on to those before it, which another thread scanned."""
    for row in range(seam, min(seam + (rows.height + 1 if rows.depth > 1 else 1), len(rows.ptr) - 1)):
        link_row(rows, row, row // rows.height % rows.depth, row % rows.height, connectivity, patches, matches)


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
