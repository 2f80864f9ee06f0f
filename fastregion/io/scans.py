"""The images that a CNN reads: scans in any format of the label maps, and colour pictures."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image as pillow
from PIL import ImageOps

from ..inputs.orientation import Turn
from .folders import Source, case_name
from .formats import FORMATS, read_image, suffix_of
from .image import Image, check_fits
from .maps import Map, flat_axes
from .matching import have_places, lay_by_headers, other_grid

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
CHANNEL_FILE = re.compile(r"(.+)_(000\d)")  # nnU-Net's


def find_scans(place: Path) -> list[Source]:
    """Take a file or a folder. Each file is a case."""
    if not place.exists():
        raise FileNotFoundError(f"there is no file or folder {place}.")
    cases = defaultdict(list)
    for path in sorted(place.iterdir()) if place.is_dir() else [place]:
        if (suffix_of(path) or path.suffix.lower() in PICTURES) and path.name[0] != "." and not path.is_dir():
            cases[case_name(path)].append(path)
    if not cases:
        raise ValueError(f"{place} is or holds no file that ends in {', '.join(dict.fromkeys([*FORMATS, *PICTURES]))}.")
    if twice := next((paths for paths in cases.values() if len(paths) > 1), None):
        raise ValueError(f"{twice[0]} and {twice[1]} have one case name. Keep only one of them.")
    return [Source(name, tuple(paths)) for name, paths in cases.items()]


def join_channels(sources: list[Source], kept_apart: set[str]) -> list[Source]:
    """Make one case of CASE_0000, CASE_0001 and so on, but for the names that are kept apart."""
    cases: dict[str, list[Path]] = defaultdict(list)
    for name, files in sources:
        match = None if name in kept_apart else CHANNEL_FILE.fullmatch(name)
        cases[match[1] if match else name] += files
    return [Source(name, tuple(files)) for name, files in cases.items()]


def is_joined(source: Source) -> bool:
    return source.name != case_name(source.files[0])


def result_name(source: Source) -> str:
    """Labels take the format of their image, or PNG where that would blur them."""
    path = source.files[0]
    return source.name + (path.name[-len(suffix) :] if (suffix := suffix_of(path)) else ".png")


def read_scan(source: Source, ndim: int) -> Map:
    """Give a map of the kind "image", whose array is (channels, *spatial)."""
    first, *others = (_read_file(path, ndim) for path in source.files)
    if not others:
        return first
    return first._replace(array=np.concatenate([first.array, *(lay_on_scan(other, first).array for other in others)]))


def lay_on_scan(one: Map, scan: Map) -> Map:
    """Turn a map so that it lies as the scan does: by their headers, or else as their files' libraries show them."""
    if have_places(one, scan):
        return lay_by_headers(one, scan)
    laid = one if one.stored.is_reversed == scan.stored.is_reversed else one.turned(Turn.reversal(len(one.shape)))
    if laid.shape != scan.shape:
        raise other_grid(one, scan, f"size {laid.shape} against {scan.shape}")
    return laid


def facing(scan: Map, orientation: str | None) -> Turn:
    """Give the turn to a model's orientation. With none, the array lies as its file's library shows it."""
    own = scan.grid and scan.grid.orientation
    return Turn.between(own, orientation, len(scan.shape)) if own and orientation else scan.to_shown


def with_channels(scan: Map, channels: int) -> Map:
    """A grey picture is a colour picture too, and many programs save it as one."""
    array = scan.array
    if len(array) == 1 and channels == 3 and scan.grid is None and array.ndim == 3:
        return scan._replace(array=np.broadcast_to(array, (3, *scan.shape)))
    if len(array) != channels:
        raise ValueError(f"{scan.path} has {len(array)} channels, but the model takes {channels}.")
    return scan


def _read_file(path: Path, ndim: int) -> Map:
    image = _read_picture(path) if path.suffix.lower() in PICTURES else read_image(path)
    array = image.array
    if image.is_colour:
        array = array[:3] if len(array) > 2 else array[:1]  # without alpha
        array = array[:1] if (array == array[:1]).all() else array
    elif array.ndim <= (len(image.grid.spacing) if image.grid else ndim):
        array = array[None]
    elif image.grid is None and array.shape[-1] < array.shape[0]:
        array = np.moveaxis(array, -1, 0)
    shape = array.shape[1:]
    axes = flat_axes(shape, ndim)
    if len(axes) != ndim:
        raise ValueError(f"{path} has shape {image.array.shape}, but must hold one {ndim}D image.")
    stored = image._replace(array=np.broadcast_to(np.uint8(0), shape))
    array = array.reshape(len(array), *(shape[axis] for axis in axes))
    return Map(path, "image", array, set(), image.grid and image.grid.along(axes), stored, Turn.identity(ndim))


def _read_picture(path: Path) -> Image:
    try:
        with pillow.open(path) as picture:
            check_fits((*picture.size, 3), np.float32)
            upright = ImageOps.exif_transpose(picture)  # as viewers and labelling tools show it
    except (OSError, SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    if pillow.getmodebase(upright.mode) == "L" and len(upright.getbands()) == 1:
        return Image(np.asarray(upright))
    return Image(np.asarray(upright.convert("RGBA")).transpose(2, 0, 1), is_colour=True)
