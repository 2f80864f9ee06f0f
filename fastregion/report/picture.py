"""Drawing label maps and region graphs with Matplotlib."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from torch_geometric.data import Data

from ..inputs.arrays import ArrayLike, as_tensor
from ..inputs.spacing import SpacingLike, read_steps
from ..regions import Regions
from .colours import colours

MAX_NAMES, NAMES_PER_COLUMN = 30, 15  # in the key
MAX_LINES = 2000  # more would hide the labels


def draw_labels(axes: Axes, labels: NDArray[np.integer], brightness: float = 1) -> None:
    axes.imshow(colours(labels) * brightness, interpolation="nearest")
    axes.set_axis_off()


def _shortest_pairs(graph: Data) -> NDArray[np.integer]:
    """Give the (2, P) pairs of nodes to join: each once, and of too many, those whose centroids lie nearest."""
    source, target = graph.edge_index.sort(0).values
    keys = (source * graph.num_nodes + target).unique()
    source, target = keys // graph.num_nodes, keys % graph.num_nodes
    kept = (graph.pos[source] - graph.pos[target]).norm(dim=1).topk(min(len(keys), MAX_LINES), largest=False).indices
    return np.stack([ends[kept].numpy(force=True) for ends in (source, target)])


def _richest_slice(planes: NDArray[np.generic]) -> int:
    """Find the slice with the most classes, and then the most foreground, from a sample of each one's pixels."""
    some = planes[:, :: planes.shape[1] // 200 + 1, :: planes.shape[2] // 200 + 1].astype(np.int32, order="C")
    return max(range(len(some)), key=lambda at: (len(np.unique(some[at])), np.count_nonzero(some[at])))


def draw_graph(
    axes: Axes,
    labels: NDArray[np.integer],
    nodes: Data | Regions,
    pos: NDArray[np.floating],
    pairs: NDArray[np.integer],
) -> None:
    """Draw nodes at their (row, column) places in pixels, sized by area, over dimmed labels. Join the (2, P) pairs."""
    draw_labels(axes, labels, brightness=0.5)
    area, points = nodes.area.numpy(force=True), pos[:, ::-1]
    lines = points[pairs.T]
    alpha = min(0.6, 4 / np.sqrt(len(lines) + 1))
    axes.add_collection(LineCollection(list(lines), colors="white", linewidths=0.6, alpha=alpha))
    sizes, fills = 14 + 110 * np.sqrt(area / area.max(initial=1)), colours(nodes.pred.numpy(force=True))
    axes.scatter(points[:, 0], points[:, 1], sizes, fills, edgecolors="white", linewidths=0.8, zorder=3)


def plot_graph(
    labels: ArrayLike, graph: Data, *, spacing: SpacingLike = None, names: Sequence[str] | None = None
) -> Figure:
    """Draw one sample's graph over its labels. A volume gets a slice across each axis, with every node projected on it.

    Of more than 2,000 edges, the shortest are drawn.

    Args:
        labels: The (*spatial) label map.
        graph: Its graph, such as `build_graphs(batch)[0]`.
        spacing: What `build_graphs` was given.
        names: Of the classes, for the key.
    """
    array, ndim = as_tensor(labels, "labels").numpy(force=True), graph.pos.shape[1]
    if array.ndim != ndim or getattr(graph, "num_graphs", 1) != 1:
        raise ValueError(f"labels has shape {array.shape}, but must be one sample's {ndim}D label map, with its graph.")
    steps = read_steps(spacing, 1, ndim, labels)[0]
    pos, pairs = graph.pos.numpy(force=True) / steps, _shortest_pairs(graph)
    figure = Figure((7, 6) if ndim == 2 else (14, 5), layout="constrained")
    for axis, axes in enumerate(figure.subplots(1, 1 if ndim == 2 else 3, squeeze=False)[0]):
        plane, kept = array, [0, 1]
        if ndim == 3:
            planes, kept = np.moveaxis(array, axis, 0), [other for other in range(3) if other != axis]
            index = _richest_slice(planes)
            plane = planes[index]
            axes.set_title(f"axis {axis}, slice {index}")
        draw_graph(axes, plane.astype(np.int32), graph, pos[:, kept], pairs)
        axes.set_aspect(steps[kept[0]] / steps[kept[1]])
    shown = np.unique(graph.pred.numpy(force=True))[:MAX_NAMES]
    texts = [str(label) if names is None else names[label] for label in shown]
    patches, columns = [Patch(color=colour) for colour in colours(shown)], 1 + (len(shown) > NAMES_PER_COLUMN)
    key = figure.legend(patches, texts, loc="outside right center", ncols=columns, frameon=False)
    for text in key.get_texts():
        text.set_parse_math(False)  # a name with dollars stays text
    return figure
