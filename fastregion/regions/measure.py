"""A table of the nodes' properties."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..engine import engine_for
from .parts import Part
from .pool import pool

Columns = dict[str, NDArray[Any]]
INTENSITIES = ("mean", "std", "min", "max")
AXES = {2: ("minor", "major"), 3: ("minor", "middle", "major")}
COVARIANCE = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])  # its entries among the engine's moments


def _numbered(name: str, table: NDArray[Any]) -> Columns:
    return {f"{name}_{index}": column for index, column in enumerate(table.T)}


def shapes(part: Part, ndim: int) -> Columns:
    sample, size, centroid, box = (
        field.numpy(force=True) for field in (part.nodes.sample, part.nodes.area, part.nodes.centroid, part.nodes.box)
    )
    centre = torch.from_numpy(centroid / part.spacing[sample]).to(part.device)
    moments = engine_for(part.device).moments(part.runs, centre).numpy(force=True)
    axes = slice(3 - ndim, None)
    steps, box = part.spacing[sample, axes], box[:, :, axes]
    covariance = moments[:, COVARIANCE[axes, axes]] * steps[:, None] * steps[:, :, None] / size[:, None, None]
    # The axes of the ellipse or ellipsoid that has the same second moments.
    lengths = np.sqrt(4 * (ndim + 2) * np.linalg.eigvalsh(covariance).clip(min=0))
    pixel = steps.prod(1)
    return {
        "size": size,
        "volume": size * pixel,
        **_numbered("centroid", centroid[:, axes]),
        **_numbered("box_min", box[:, 0]),
        **_numbered("box_max", box[:, 1]),
        "surface": 2 * pixel * (moments[:, -ndim:] / steps).sum(1),
        **{f"axis_{name}_length": length for name, length in zip(AXES[ndim][::-1], lengths.T[::-1], strict=True)},
        "touches_frame": ((box[:, 0] == 0) | (box[:, 1] == part.runs.shape[-ndim:])).any(1),
    }


def intensities(part: Part, image: Tensor) -> Columns:
    columns: Columns = {}
    for name, pooled in zip(INTENSITIES, pool(part, image.detach(), INTENSITIES), strict=True):
        table = pooled.numpy(force=True)
        columns |= {f"intensity_{name}": table[:, 0]} if table.shape[1] == 1 else _numbered(f"intensity_{name}", table)
    return columns
