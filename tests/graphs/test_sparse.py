"""The sparse kinds of edge."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

import fastregion as fr
from tests import reference
from tests.examples import assert_same_graphs, close, instance_maps, same, seeds, smooth_logits

relations = st.sampled_from(["minmax", "offset", "hausdorff"])


def graphs_of(device, drawn, **options):
    ids, finding, expected = drawn
    return zip(fr.build_graphs(ids.to(device), **finding, **options).to_data_list(), expected, strict=True)


def check_edges(graph, found, is_joined, relation, radius=None):
    pairs, values = reference.edges(found, relation)
    kept = is_joined[tuple(pairs)] & (np.linalg.norm(values, axis=1) < (radius or np.inf))
    same(graph.edge_index, pairs[:, kept])
    close(graph.edge_attr, values[kept])


def dots(points, shape):
    ids = torch.zeros(1, 1, *shape, dtype=torch.int32)
    ids[(0, 0, *np.transpose(points))] = torch.arange(1, len(points) + 1, dtype=torch.int32)
    return ids


@given(instance_maps(), relations, st.sampled_from([None, 0.4519]))
def test_touching(device, drawn, relation, radius):
    for graph, found in graphs_of(device, drawn, edges="touching", relation=relation, radius=radius):
        borders = reference.shared_borders(found)
        check_edges(graph, found, borders > 0, relation, radius)
        close(graph.border, borders[tuple(graph.edge_index.cpu().numpy())])
        same(graph.id, found.pred)


@given(instance_maps(), relations, st.sampled_from([0, 0.7, 1, 2.1, 5, 1000]))
def test_within(device, drawn, relation, distance):
    for graph, found in graphs_of(device, drawn, edges="within", distance=distance, relation=relation):
        gaps = np.array([[cdist(one, other).min() for other in found.points] for one in found.points], ndmin=2)
        check_edges(graph, found, gaps <= distance + 1e-9, relation)


@given(instance_maps(), relations, st.sampled_from([1, 3, 8, 100]))
def test_knn(device, drawn, relation, k):
    for graph, found in graphs_of(device, drawn, edges="knn", k=k, relation=relation):
        gaps, is_joined = cdist(found.pos, found.pos), np.zeros((len(found.pos),) * 2, bool)
        is_joined[tuple(graph.edge_index.cpu().numpy())] = True
        for target, sources in enumerate(is_joined.T):  # ties may go either way
            np.testing.assert_allclose(np.sort(gaps[sources, target]), np.sort(gaps[target])[1 : k + 1], atol=1e-9)
        check_edges(graph, found, is_joined, relation)


@given(seeds, st.sampled_from([(60, 70), (12, 13, 14)]), st.integers(6, 30))
def test_delaunay(device, seed, shape, count):
    ids = dots(
        np.transpose(np.unravel_index(np.random.default_rng(seed).permutation(np.prod(shape))[:count], shape)), shape
    )
    spacing = (np.pi, 1, np.e)[: len(shape)]
    found, is_joined = reference.instances(ids[0, 0].numpy(), spacing), np.zeros((count, count), bool)
    for simplex in Delaunay(found.pos).simplices:
        is_joined[np.ix_(simplex, simplex)] = True
    graphs = fr.build_graphs(ids.to(device), instances=True, edges="delaunay", spacing=spacing)
    check_edges(graphs, found, is_joined, "minmax")


@pytest.mark.parametrize(
    ("points", "pairs"),
    [
        ([(1, 1)], []),
        ([(0, 0), (4, 1)], [[0, 1]]),
        ([(0, 4), (1, 3), (3, 1), (4, 0)], [[0, 1], [1, 2], [2, 3]]),
        ([(0, 0, 0), (1, 4, 0), (2, 2, 2)], [[0, 1], [0, 2], [1, 2]]),
        ([(2, 0, 2), (2, 2, 1), (2, 2, 3), (2, 4, 2)], [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]]),
    ],
)
def test_delaunay_of_few_or_flat_points(points, pairs):
    edges = fr.build_graphs(dots(points, (5,) * len(points[0])), instances=True, edges="delaunay").edge_index
    assert edges[:, edges[0] < edges[1]].T.tolist() == pairs


def test_delaunay_joins_nested_regions_with_one_centroid():
    ids = dots([(0, 0), (0, 8), (8, 4)], (9, 9))
    ids[..., 3:6, 3:6], ids[..., 4, 4] = 7, 8
    assert [2, 3] in fr.build_graphs(ids, instances=True, edges="delaunay").edge_index.T.tolist()


@pytest.mark.parametrize("options", [{"edges": "knn", "k": 5}, {"edges": "within", "distance": 9}])
def test_thousands_of_cells(device, options):
    points = np.argwhere(np.random.default_rng(0).random((200, 300)) < 0.03)
    graphs = fr.build_graphs(dots(points, (200, 300)).to(device), instances=True, scale=1, **options)
    gaps = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    ranks = gaps.argsort(0, stable=True).argsort(0)  # the lower node wins a tie
    same(graphs.edge_index, np.argwhere(ranks < 5 if "k" in options else gaps <= 9).T)


@pytest.mark.parametrize("edges", ["complete", "touching", "within", "knn", "delaunay"])
@pytest.mark.parametrize("samples", [0, 3])
def test_build_graphs_is_find_regions_and_then_graph(device, edges, samples):
    logits, features = (smooth_logits(0, 3, 3, size)[:samples].to(device) for size in [(16, 20), (4, 5)])
    options = {"edges": edges, "features": features} | ({"distance": 3} if edges == "within" else {})
    found = fr.find_regions(logits, logits=True, min_size=4)
    graphs = fr.build_graphs(list(logits) if samples else logits, logits=True, min_size=4, **options)
    assert_same_graphs(graphs, found.graph(**options))
    torch.testing.assert_close(graphs.x, torch.cat([found.x, found.pool(features)], 1))
    assert graphs.num_graphs == samples


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"radius": 50}, 'edges="within", distance=50'),
        ({"edges": "near"}, "edges is 'near'"),
        ({"edges": "within"}, "distance is None"),
        ({"distance": 3}, 'distance goes with edges="within"'),
        ({"k": 3}, 'k goes with edges="knn"'),
        ({"edges": "knn", "k": 0}, "k is 0"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        fr.build_graphs(torch.ones(1, 1, 4, 4), instances=True, **options)
