"""Drawing label maps and region graphs with Matplotlib."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

# Class 0 is dark, and the next ten are the strong colours of tab20, before its pale ones.
_COLOURS = np.array([(0.1, 0.1, 0.12), *colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]])


def colours(labels: NDArray[np.integer]) -> NDArray[np.float64]:
    return _COLOURS[np.where(labels == 0, 0, 1 + (labels.astype(np.int64) - 1) % (len(_COLOURS) - 1))]


def draw_labels(axes: Axes, labels: NDArray[np.integer], brightness: float = 1) -> None:
    axes.imshow(colours(labels) * brightness, interpolation="nearest")
    axes.set_axis_off()


def draw_nodes(
    axes: Axes,
    pos: NDArray[np.floating],
    pred: NDArray[np.integer],
    area: NDArray[np.integer],
    pairs: NDArray[np.integer],
) -> None:
    """Draw nodes at their (row, column) places, sized by area, and the (2, E) edges between them."""
    points = pos[:, ::-1]
    axes.add_collection(LineCollection(list(points[pairs.T]), colors="white", linewidths=0.6, alpha=0.5))
    sizes = 12 + 110 * np.sqrt(area / area.max(initial=1))
    axes.scatter(points[:, 0], points[:, 1], sizes, colours(pred), edgecolors="white", linewidths=0.8, zorder=3)
