import io

import numpy as np
import pytest

import fastregion as fr
from tests.refine.scenes import stray_cases


@pytest.mark.parametrize("ndim", [2, 3])
def test_nodes_lie_on_their_regions(ndim):
    probs, spacing = stray_cases(0, 1, ndim)[0], (3, 0.5, 2)[-ndim:]
    labels, graph = probs[0].argmax(0), fr.build_graphs(probs, spacing=spacing, skip_classes=[0])[0]
    figure = fr.plot_graph(labels, graph, spacing=spacing, names=["", r"$\no$", "left", "right"])
    figure.savefig(io.BytesIO())
    lines, nodes = figure.axes[0].collections
    assert len(figure.axes) == (1 if ndim == 2 else 3)
    assert len(lines.get_segments()) == graph.num_edges // 2
    np.testing.assert_allclose(
        nodes.get_offsets(), fr.find_regions(probs, skip_classes=[0]).pos.flip(1)[:, :2], rtol=1e-5
    )


def test_of_too_many_edges_the_shortest_are_drawn():
    labels = np.arange(100).reshape(1, 1, 1, 100)
    figure = fr.plot_graph(labels[0, 0], fr.build_graphs(labels, num_classes=100, min_size=1)[0])
    lengths = sorted(abs(end - start)[0] for start, end in figure.axes[0].collections[0].get_segments())
    assert lengths == sorted(far - near for far in range(100) for near in range(far))[:2000]
    figure.savefig(io.BytesIO())
    assert figure.legends[0].get_window_extent().height < figure.bbox.height


def test_a_graph_with_no_node_and_labels_of_another_rank():
    labels = np.zeros((1, 1, 3, 3), np.uint8)
    graph = fr.build_graphs(labels, num_classes=2)[0]
    assert len(fr.plot_graph(labels[0, 0], graph).axes[0].images) == 1
    with pytest.raises(ValueError, match="one sample"):
        fr.plot_graph(labels, graph)
