"""Each format is a module with `read(path) -> Image` and `write(path, labels, header)`; the header may be None."""

import os
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..image import Image, NotACaseError

FORMATS = {
    ".npy": "arrays",
    ".npz": "arrays",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".nrrd": "itk",
    ".nhdr": "itk",
    ".mha": "itk",
    ".mhd": "itk",
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
}


def suffix_of(path: Path) -> str | None:
    """Give the known suffix in lower case."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), None)


def companions(path: Path) -> list[Path]:
    """Give the other files that belong to an image: the data of a detached header, or a TIFF's spacing."""
    if suffix_of(path) in (".tif", ".tiff"):
        return [path.with_suffix(".json")]
    if suffix_of(path) not in (".mhd", ".nhdr") or not path.is_file():
        return []
    names = re.findall(rb"(?im)^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", path.read_bytes())
    return [path.parent / os.fsdecode(name) for name in names]


def format_of(path: Path) -> ModuleType:
    if (suffix := suffix_of(path)) is None:
        raise ValueError(f"{path} must end in one of {', '.join(FORMATS)}.")
    return import_module(f".{FORMATS[suffix]}", __name__)


def read_image(path: Path) -> Image:
    reader = format_of(path)
    try:
        image: Image = reader.read(path)
    except NotACaseError as error:
        raise NotACaseError(f"{path} {error}") from None
    except Exception as error:  # each library has its own errors for a damaged file
        reason = str(error).strip().splitlines() or [type(error).__name__]
        raise ValueError(f"{path} cannot be read: {reason[-1]}") from None
    if image.array.dtype.kind not in "biuf" or image.array.ndim < 2 or not image.array.size:
        raise NotACaseError(f"{path} holds {image.array.dtype} of shape {image.array.shape}, which is no segmentation.")
    return image
