"""NIfTI, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np

from ...extras import need
from ..image import Array, Grid, Image, check_fits

nibabel = need("nibabel", "files")
igzip = need("isal.igzip", "files")  # zlib would take longer than refining does
MILLIMETRES = {"meter": 1000, "micron": 0.001}


def _open(path: Path, mode: str) -> Any:
    return igzip.IGzipFile(path, mode, 1, mtime=0) if path.suffix.lower() == ".gz" else path.open(mode)


def read(path: Path) -> Image:
    with _open(path, "rb") as file:
        kind = nibabel.Nifti2Image if nibabel.Nifti2Header.may_contain_header(file.read(540)) else nibabel.Nifti1Image
        file.seek(0)
        return _read(kind.from_file_map(kind.make_file_map({"image": file}), mmap=False))


def _read(image: Any) -> Image:
    header, stored = image.header, image.dataobj
    check_fits(image.shape, stored.dtype if (stored.slope, stored.inter) == (1, 0) else np.float64)
    array, ndim = np.asanyarray(stored).T, min(image.ndim, 3)
    array = array.squeeze(tuple(axis for axis in range(array.ndim - ndim) if array.shape[axis] == 1))
    if (stored.slope, stored.inter) != (1, 0) and np.abs(array - array.round()).max() <= min(abs(stored.slope), 0.1):
        array = array.round()  # labels that were saved as floats into integers are off by up to one step
    unit = MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    if header["sform_code"] or header["qform_code"]:
        directions = image.affine[:3, :ndim][:, ::-1] * unit
        grid = Grid(np.linalg.norm(directions, axis=0), directions, image.affine[:3, 3] * unit)
    else:
        grid = Grid(np.array(header.get_zooms()[:ndim][::-1], np.float64) * unit)
    return Image(array, grid, header, is_reversed=True)


def write(path: Path, labels: Array, header: Any) -> None:
    with _open(path, "wb") as file:
        _image_of(labels, header).to_stream(file)


def _image_of(labels: Array, header: Any) -> Any:
    if header is None:
        return nibabel.Nifti1Image(labels, np.eye(4), dtype=labels.dtype)
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    shape, header = header.get_data_shape(), header.copy()
    if labels.size == np.prod(shape):
        labels = labels.reshape(shape[::-1])
    if labels.dtype != header.get_data_dtype() or labels.size != np.prod(shape):  # these described other values
        header["cal_min"] = header["cal_max"] = header["intent_code"] = 0
    return kind(labels.T, None, header, dtype=labels.dtype)
