"""PNG, through Pillow: grey, 16-bit or palette."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image as pillow
from PIL.PngImagePlugin import PngImageFile

from ..image import Array, Image, check_fits


class Header(NamedTuple):
    mode: str
    palette: list[int] | None
    options: dict[str, Any]


def read(path: Path) -> Image:
    with PngImageFile(path) as image:  # Pillow's own limit on size is below that of a scanned slide
        check_fits((*image.size, len(image.getbands()), 2), np.uint16)
        array = np.asarray(image)
        options: dict[str, Any] = {
            key: image.info[key] for key in ("dpi", "transparency") if key in image.info and array.ndim == 2
        }
        header = Header(image.mode, image.getpalette(), options)
    if array.ndim == 3:  # many programs save grey as colour, or with an alpha channel
        colours, alpha = np.split(array, [3 if array.shape[2] > 2 else 1], 2)
        if (colours != colours[..., :1]).any() or (alpha != 255).any():
            return Image(np.moveaxis(array, -1, 0), is_colour=True)
        array = array[..., 0]
    return Image(array, header=header)


def write(path: Path, labels: Array, header: Header | None) -> None:
    if labels.ndim != 2 or labels.max() > 65535:
        raise ValueError("a PNG holds only 2D labels up to 65535. Choose another format.")
    mode, palette, options = header or Header("L", None, {})
    is_wide = mode.startswith("I") or labels.max() > 255
    image = pillow.fromarray(labels if labels.dtype == bool else labels.astype(np.uint16 if is_wide else np.uint8))
    if palette is not None and not is_wide:
        # Pillow picks the bit depth by the palette's length, which would cut off a label that it lacks.
        image.putpalette(palette + [0] * (3 * int(labels.max()) + 3 - len(palette)))
    (image.convert(mode) if mode in ("LA", "RGB", "RGBA") and not is_wide else image).save(path, "PNG", **options)
