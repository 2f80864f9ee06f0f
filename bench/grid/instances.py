"""The cells of the grid that work on instances. Each has a check that the peer gives the same."""

from functools import partial

import cc3d
import cv2
import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree
from skimage.graph import rag_mean_color
from skimage.measure import regionprops_table

import fastregion as fr
from bench.grid import maps
from bench.grid.ways import BARE, CHECK, OURS, PEER, read, write

PROPERTIES = "area", "centroid", "bbox", "axis_major_length", "intensity_mean", "intensity_min", "intensity_max"


def label(source):
    masks = source()
    return {
        OURS: partial(fr.label, masks),
        PEER: lambda: [cc3d.connected_components(mask) for mask in masks.numpy()],
        BARE: read(masks),
        CHECK: same_partition,
    }


def label_by_opencv(source):
    masks = source().numpy()
    return label(source) | {PEER: lambda: [cv2.connectedComponents(mask)[1] for mask in masks]}


def same_partition(ours, theirs):
    for one, other in zip(ours.numpy(), theirs, strict=True):
        names = np.zeros(one.max() + 1, np.int64)
        names[one] = other
        assert_array_equal(names[one], other)
        assert_array_equal(np.sort(names), np.arange(len(names)))


def _pooling(source, channels, form):
    """The peer gets its index of nodes, and their sizes, for nothing."""
    regions = fr.find_regions(fr.label(masks := source())[:, None], instances=True)
    features = form(torch.rand(len(masks), channels, *masks.shape[1:])).requires_grad_()
    rows, is_last = regions.node_map().flatten(1) + 1, features.stride(1) == 1

    def by_index_add(features):
        sums = torch.zeros(len(regions) + 1, channels) if is_last else torch.zeros(channels, len(regions) + 1)
        for sample, index in zip(features.flatten(2), rows, strict=True):
            sums.index_add_(0, index, sample.T) if is_last else sums.index_add_(1, index, sample)
        return (sums if is_last else sums.T)[1:] / regions.area[:, None]

    return features, regions.pool, by_index_add


def pool(source, channels, form=lambda features: features):
    features, ours, theirs = _pooling(source, channels, form)
    features = features.detach()
    check = partial(assert_allclose, rtol=1e-3)  # the peer sums in float32
    return {OURS: partial(ours, features), PEER: partial(theirs, features), BARE: read(features), CHECK: check}


def pool_backward(source, channels):
    features, *calls = _pooling(source, channels, lambda features: features)
    ours, theirs = (call(features) for call in calls)
    backward = partial(torch.autograd.grad, inputs=features, grad_outputs=torch.rand_like(ours), retain_graph=True)
    return {
        OURS: partial(backward, ours),
        PEER: partial(backward, theirs),
        BARE: write(features),
        CHECK: torch.testing.assert_close,
    }


def measure(source):
    ids = fr.label(source())
    image = torch.rand(ids.shape)

    def check(ours, theirs):
        names = {"area": "volume", "centroid-1": "centroid_1", "bbox-0": "box_min_0"} | {n: n for n in PROPERTIES[3:]}
        for their_name, name in names.items():
            assert_allclose(ours[name], np.concatenate([table[their_name] for table in theirs]), 1e-5, 1e-6)

    return {
        OURS: lambda: fr.find_regions(ids[:, None], instances=True).measure(image),
        PEER: lambda: [regionprops_table(*pair, PROPERTIES) for pair in zip(ids.numpy(), image.numpy(), strict=True)],
        BARE: read(torch.cat([image, image])),
        CHECK: check,
    }


def colour_graph():
    ids, image = maps.superpixels()[:1], maps.tissue()[:1]

    def check(ours, rag):
        assert_allclose(ours.x, [rag.nodes[node]["mean color"] for node in ours.id.tolist()], 1e-6)
        assert set(map(frozenset, ours.id[ours.edge_index].T.tolist())) == set(map(frozenset, rag.edges))

    return {
        OURS: partial(fr.build_graphs, ids[None], instances=True, edges="touching", relation="offset", features=image),
        PEER: partial(rag_mean_color, image[0].movedim(0, -1).numpy(), ids[0].numpy(), connectivity=1),
        BARE: read(torch.cat([ids.view(torch.uint8).flatten(), image.flatten()])),
        CHECK: check,
    }


def _centroids(ids):
    table = regionprops_table(ids[0].numpy(), properties=("label", "centroid"))
    return table["label"], np.stack([table["centroid-0"], table["centroid-1"]], 1)


def nearest_cells(count, k=8):
    ids = maps.cells(count)

    def by_tree():
        points = _centroids(ids)[1]
        return cKDTree(points).query(points, k + 1)

    def check(ours, theirs):
        lengths = ours.edge_attr.norm(dim=1)[ours.id[ours.edge_index[1]].argsort()].view(-1, k)
        assert_allclose(lengths.sort().values, theirs[0][:, 1:], 1e-6)

    options = {"instances": True, "edges": "knn", "k": k, "relation": "offset", "scale": 1}
    return {OURS: partial(fr.build_graphs, ids[None], **options), PEER: by_tree, BARE: read(ids), CHECK: check}


def cells_within(count, distance=12):
    """The peer does less: it joins centroids, at the distance that gives about as many edges."""
    ids = maps.cells(count)

    def by_tree():
        return cKDTree(_centroids(ids)[1]).query_pairs(distance + 7, output_type="ndarray")

    def check(ours, _):
        """On a strip, against the nearest pixels that a tree of all its pixels finds."""
        strip = ids[0, :160].numpy()
        owners = strip[strip > 0]
        pairs = owners[cKDTree(np.argwhere(strip)).query_pairs(distance, output_type="ndarray")]
        edges = ours.id[ours.edge_index].T.numpy()
        expected = set(map(frozenset, pairs[pairs[:, 0] != pairs[:, 1]].tolist()))
        assert set(map(frozenset, edges[np.isin(edges, owners).all(1)].tolist())) == expected

    options = {"instances": True, "edges": "within", "distance": distance, "relation": "offset"}
    return {OURS: partial(fr.build_graphs, ids[None], **options), PEER: by_tree, BARE: read(ids), CHECK: check}
