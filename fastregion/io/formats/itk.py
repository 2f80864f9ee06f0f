"""NRRD and MetaImage, through SimpleITK."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...extras import need
from ..image import Array, Grid, Image, check_fits
from . import companions

itk = need("SimpleITK", "files")


class Header(NamedTuple):
    spacing: tuple[float, ...]
    direction: Array
    origin: tuple[float, ...]
    notes: dict[str, str]  # such as 3D Slicer's segment names


def _io_of(path: Path) -> str:
    return "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"


def read(path: Path) -> Image:
    reader = itk.ImageFileReader()
    reader.SetImageIO(_io_of(path))
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    channels = reader.GetNumberOfComponents()
    dtype = itk.GetArrayFromImage(itk.Image([1, 1], reader.GetPixelID())).dtype
    check_fits((*reader.GetSize(), channels, 2), dtype)  # it is held twice for a moment
    image = reader.Execute()
    array, ndim = itk.GetArrayFromImage(image), min(image.GetDimension(), 3)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:ndim, :ndim]
    notes = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if not key.startswith(("ITK_", "NRRD_"))}
    header = Header(image.GetSpacing()[:ndim], direction, image.GetOrigin()[:ndim], notes)
    to_ras = np.diag([-1, -1, 1])[:, :ndim]  # ITK works in LPS
    grid = Grid(np.array(header.spacing[::-1]), (to_ras @ direction * header.spacing)[:, ::-1], to_ras @ header.origin)
    return Image(np.moveaxis(array, -1, 0) if channels > 1 else array, grid, header)


def write(path: Path, labels: Array, header: Header | None) -> None:
    image = itk.GetImageFromArray(labels if header is None else labels.reshape(labels.shape[-len(header.spacing) :]))
    if header is not None:
        image.SetSpacing(header.spacing)
        image.SetDirection(header.direction.ravel().tolist())
        image.SetOrigin(header.origin)
        for key, value in header.notes.items():
            image.SetMetaData(key, value)
    lower = path.with_suffix(path.suffix.lower())  # ITK goes by the suffix, and knows it only in lower case
    try:
        itk.WriteImage(image, str(lower), useCompression=True, imageIO=_io_of(path))
        itk.ReadImage(str(lower), imageIO=_io_of(path))  # ITK can miss that the disk filled up, and cut the file short
    except RuntimeError as error:
        raise OSError(f"{path.name} was not written whole. Is the disk full? {str(error).splitlines()[-1]}") from None
    data = [lower, *companions(lower)][-1]  # nor does it read as far as gzip's last field, which is the length
    if _io_of(path) == "NrrdImageIO" and data.read_bytes()[-4:] != (labels.nbytes % 2**32).to_bytes(4, "little"):
        raise OSError(f"{path.name} was not written whole. Is the disk full?")
    lower.replace(path)
