"""TIFF, through tifffile. Spacing comes from an ImageJ or OME header, or from nnU-Net's CASE.json beside it."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ...extras import need
from ..image import Array, Grid, Image, check_fits

tifffile = need("tifffile", "files")


def read(path: Path) -> Image:
    with tifffile.TiffFile(path) as file:
        series, page, imagej = file.series[0], file.pages[0], file.imagej_metadata or {}
        check_fits((len(file.series), *series.shape), series.dtype)
        array, axes = series.asarray(), series.axes
        if len(file.series) > 1 and all(other.shape == series.shape for other in file.series):  # saved page by page
            array, axes = np.stack([other.asarray() for other in file.series]), "Z" + axes
        header = {"resolution": page.resolution, "resolutionunit": page.resolutionunit, "colormap": page.colormap}
        ome = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"] if file.is_ome else {}
        ome = (ome[0] if isinstance(ome, list) else ome).get("Pixels", {})
        header["compression"] = None if page.compression == 1 else "zlib"
    if is_colour := axes.endswith("S") and array.dtype.kind != "f" and file.shaped_metadata is None:
        axes = axes.replace("S", "C")
    if "C" in axes:
        array = np.moveaxis(array, axes.index("C"), 0)
    spacing = None
    if "unit" in imagej or "spacing" in imagej:
        header |= {"imagej": True, "metadata": {key: imagej[key] for key in ("spacing", "unit") if key in imagej}}
        spacing = [imagej.get("spacing", 1), *(1 / step for step in page.resolution[::-1])][
            -len(axes.replace("C", "")) :
        ]
    elif ome:
        header |= {
            "ome": True,
            "metadata": {key: value for key, value in ome.items() if key.startswith("PhysicalSize")},
        }
        if header["metadata"]:
            spacing = [ome.get(f"PhysicalSize{axis}", 1) for axis in axes.replace("C", "")]
    elif (beside := path.with_suffix(".json")).is_file():
        spacing = header["spacing"] = json.loads(beside.read_bytes()).get("spacing")
    return Image(array, None if spacing is None else Grid(np.array(spacing, np.float64)), header, False, is_colour)


def write(path: Path, labels: Array, header: dict[str, Any] | None) -> None:
    header = dict(header or {})
    if spacing := header.pop("spacing", None):
        path.with_suffix(".json").write_text(json.dumps({"spacing": spacing}))
    if "metadata" in header:
        header["metadata"] = header["metadata"] | {"axes": "ZYX"[-labels.ndim :]}
    file = BytesIO()  # given a real file, NumPy misses a disk that fills up during its last bytes
    tifffile.imwrite(file, labels, photometric="minisblack" if header.get("colormap") is None else "palette", **header)
    path.write_bytes(file.getbuffer())
