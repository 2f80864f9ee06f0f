"""The one pass over the pixels: each row is cut into runs, linked to the rows before it, and pooled while in cache.

Each thread scans a slab of consecutive rows, which may begin and end inside a sample. Kernels never allocate: one that
runs out of room returns, and is called again with more.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..contract import MAX_RUNS, InvalidPixelsError, Layout, TooManyRunsError
from . import threads
from .classify import classify_row
from .jit import Array, kernel, step
from .link import PATCH, link_row, link_seam, open_patches, room_for_matches
from .memory import row_address
from .pool import pool_row
from .runs import INVALID, RUN, VOID, Rows, append_run, find_changes, read_label, set_run
from .tile import Tile, make_tile

FIRST_RUNS_PER_ROW = 12  # more saves growing the table, and reserves memory that clean maps never touch
# Sums are kept for one patch in this many pixels. A noisier slab is mostly specks that get no node, so a second read
# that pools only the nodes is both quicker and smaller.
PIXELS_PER_POOLED_PATCH = 64
FAILED = -1


class Slab(NamedTuple):
    first_row: int
    rows: Rows
    patches: Array
    starts: Array  # room for one row's changes
    matches: Array  # and for its runs that touch
    sums: Array  # (patches * classes,), as far as it reaches


class Scan(NamedTuple):
    rows: Rows
    patches: Array
    sums: list[Array] | None  # each slab's (patches, classes), unless one of them gave up pooling


@step
def has_room(slab: Slab, row: int) -> bool:
    return bool(row < len(slab.rows.ptr) - 1 and slab.rows.ptr[row] + slab.rows.width <= len(slab.rows.runs))


@step
def finish_row(slab: Slab, row: int, run_count: int, patch_count: int, connectivity: int) -> int:
    rows = slab.rows
    rows.ptr[row + 1] = run_count
    if connectivity == 0:
        return 0
    plane = (slab.first_row + row) // rows.height
    link_row(
        rows,
        row,
        plane % rows.depth,
        slab.first_row + row - plane * rows.height,
        connectivity,
        slab.patches,
        slab.matches,
    )
    return open_patches(rows, row, slab.patches, patch_count)


@kernel
def scan_values(slab: Slab, row: int, patches: int, layout: Layout, connectivity: int, tile: Tile) -> tuple[int, int]:
    """Scan probabilities or logits from a slab's `row` on. Give the row reached, and the number of patches."""
    while has_room(slab, row):
        count, first = classify_row(layout, slab.first_row + row, tile), slab.rows.ptr[row]
        if count == 0:
            return FAILED, 0
        for index in range(count):
            set_run(slab.rows.runs, first + index, tile.starts[index], tile.starts[index + 1], tile.labels[index])
        patches = finish_row(slab, row, first + count, patches, connectivity)
        if 0 < patches * tile.classes <= len(slab.sums):
            pool_row(tile, slab.rows, row, 0, slab.sums)
        row += 1
    return row, patches


@kernel
def scan_labels(
    slab: Slab, row: int, patches: int, layout: Layout, connectivity: int, classes: int, void: int, void_class: int
) -> tuple[int, int]:
    """Scan a label map from a slab's `row` on. Give the row reached, and the number of patches."""
    starts, stride = slab.starts, layout.pixel_stride
    while has_room(slab, row):
        address = row_address(layout, slab.first_row + row)
        first = count = slab.rows.ptr[row]
        for index in range(find_changes(address, stride, layout.item_size, layout.width, starts)):
            label = read_label(address + starts[index] * stride, layout.dtype, classes, void, void_class)
            if label == INVALID:
                return FAILED, 0
            count = append_run(slab.rows.runs, first, count, starts[index], starts[index + 1], label)
        patches = finish_row(slab, row, count, patches, connectivity)
        row += 1
    return row, patches


def scan_batch(layout: Layout, connectivity: int, logits: bool, pools: bool) -> Scan:
    """Scan probabilities or logits. Connectivity 0 gives runs alone."""

    def scan(part: range) -> Slab:
        tile = make_tile(layout, logits, merges=True)
        pooled = (len(part) * layout.width // PIXELS_PER_POOLED_PATCH + 16) * tile.classes if pools else 0
        return _scan_slab(layout, part, pooled, scan_values, connectivity, tile)

    slabs = threads.each(scan, split_rows(layout))
    classes = max(layout.channels, 2)
    sums = [slab.sums.reshape(-1, classes)[: len(slab.patches)] for slab in slabs]
    is_pooled = all(len(slab_sums) == len(slab.patches) for slab_sums, slab in zip(sums, slabs, strict=True))
    return Scan(*_join(slabs, connectivity), sums if is_pooled else None)


def scan_label_maps(layout: Layout, connectivity: int, classes: int, void: int, void_class: int = VOID) -> Scan:
    """Scan label maps. Connectivity 0 gives runs alone."""
    return scan_with(scan_labels, layout, connectivity, classes, void, void_class)


def scan_with(scan: Callable[..., tuple[int, int]], layout: Layout, connectivity: int, *rules: object) -> Scan:
    slabs = threads.each(lambda part: _scan_slab(layout, part, 0, scan, connectivity, *rules), split_rows(layout))
    return Scan(*_join(slabs, connectivity), None)


def split_rows(layout: Layout) -> list[range]:
    count = layout.samples * layout.depth * layout.height
    return threads.split(count, count * layout.width * layout.channels)


def _scan_slab(layout: Layout, part: range, pooled: int, scan: Callable[..., tuple[int, int]], *rules: object) -> Slab:
    width = layout.width
    ptr, starts, sums = np.zeros(len(part) + 1, np.int64), np.empty(width + 1, np.int64), np.zeros(pooled)
    room = len(part) * min(width, FIRST_RUNS_PER_ROW) + width
    runs, patches = np.empty(room, RUN), np.empty(room, PATCH)
    matches, row, patch_count = room_for_matches(width), 0, 0
    while True:
        slab = Slab(part.start, Rows(layout.depth, layout.height, width, ptr, runs), patches, starts, matches, sums)
        row, patch_count = scan(slab, row, patch_count, layout, *rules)
        if row == FAILED:
            raise InvalidPixelsError
        used = int(ptr[row])
        if row == len(part):
            rows = Rows(layout.depth, layout.height, width, ptr, runs[:used])
            return Slab(part.start, rows, patches[:patch_count], starts, matches, sums)
        if room == MAX_RUNS:
            raise TooManyRunsError
        room = min(max(2 * room, used * len(part) // row + 2 * width), MAX_RUNS)
        runs, patches = _grown(runs[:used], room), _grown(patches[:patch_count], room)


def _grown(records: Array, room: int) -> Array:
    larger = np.empty(room, records.dtype)
    larger.view(np.int32)[: 4 * len(records)] = records.view(np.int32)  # NumPy copies records field by field
    return larger


@kernel
def copy_slab(slab: Slab, rows: Rows, patches: Array, first_run: int, first_patch: int) -> None:
    for row in range(len(slab.rows.ptr)):
        rows.ptr[slab.first_row + row] = slab.rows.ptr[row] + first_run
    for index in range(len(slab.rows.runs)):
        rows.runs[first_run + index] = slab.rows.runs[index]
        rows.runs[first_run + index].node += first_patch
    for index in range(len(slab.patches)):
        patches[first_patch + index] = slab.patches[index]
        patches[first_patch + index].parent += first_patch


def _join(slabs: list[Slab], connectivity: int) -> tuple[Rows, Array]:
    if len(slabs) == 1:
        return slabs[0].rows, slabs[0].patches
    run_count = sum(len(slab.rows.runs) for slab in slabs)
    if run_count > MAX_RUNS:
        raise TooManyRunsError
    ptr = np.empty(slabs[-1].first_row + len(slabs[-1].rows.ptr), np.int64)
    rows = Rows(*slabs[0].rows[:3], ptr, np.empty(run_count, RUN))
    patches = np.empty(sum(len(slab.patches) for slab in slabs), PATCH)
    first_run = first_patch = 0
    for slab in slabs:
        copy_slab(slab, rows, patches, first_run, first_patch)
        first_run, first_patch = first_run + len(slab.rows.runs), first_patch + len(slab.patches)
    if connectivity:
        for slab in slabs[1:]:
            link_seam(rows, slab.first_row, connectivity, patches, slab.matches)
    return rows, patches
