"""Each format is a module with `read(path) -> Image` and `write(path, labels, header)`; the header may be None."""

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
