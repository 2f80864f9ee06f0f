import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

import fastregion as fr
from fastregion.refine.pieces import find_pieces
from fastregion.refine.scene import read_scene
from tests import reference
from tests.examples import same, seeds, shapes, smooth_labels


def filled(found, dropped):
    labels, borders = found.pred.copy(), reference.shared_borders(found)
    while dropped.any():
        scores = (borders * ~dropped) @ np.eye(labels.max() + 1)[labels]
        reached = dropped & scores.any(1)
        if not reached.any():
            return np.where(dropped, 0, labels)
        labels, dropped = np.where(reached, scores.argmax(1), labels), dropped & ~reached
    return labels


@given(shapes, seeds, st.integers(1, 3), st.booleans(), st.sampled_from([None, [0, 2]]))
def test_rules_equal_the_reference(device, shape, seed, count, fill, classes):
    batch = smooth_labels(seed, 2, 4, shape)[:, None]
    options = {"num_classes": 4, "fill": fill, "classes": classes}
    largest = fr.keep_largest(batch.to(device), pieces=count, **options)
    large = fr.remove_small(batch.to(device), 5 * count, **options)
    for at, sample in enumerate(batch.numpy()):
        found = reference.regions(sample, num_classes=4, min_size=1)
        order = np.argsort(-found.area, kind="stable")
        places = np.empty_like(order)
        places[order] = [(found.pred[order[:rank]] == found.pred[node]).sum() for rank, node in enumerate(order)]
        for result, dropped in (largest, places >= count), (large, found.area < 5 * count):
            dropped &= np.isin(found.pred, classes or [1, 2, 3])
            same(result[at], (filled(found, dropped) if fill else np.where(dropped, 0, found.pred))[found.nodes])


@given(shapes, seeds)
def test_holes_equal_scipys(device, shape, seed):
    masks = smooth_labels(seed, 2, 3, shape, 0.8) > 0
    for result, mask in zip(fr.fill_holes(masks[:, None].to(device), num_classes=2), masks.numpy(), strict=True):
        same(result, ndimage.binary_fill_holes(mask, np.ones((3,) * mask.ndim)))


@given(shapes, seeds)
def test_pieces_equal_scipys(shape, seed):
    scene = read_scene(fr.find_regions(smooth_labels(seed, 2, 9, shape, 0)[:, None], num_classes=9, min_size=1))
    labels, joined = scene.pred % 2, np.zeros((len(scene.pred),) * 2)
    joined[scene.source, scene.target] = labels[scene.source] == labels[scene.target]
    same(find_pieces(scene, labels).unique(return_inverse=True)[1], connected_components(joined)[1])


def test_wrong_arguments_and_no_samples():
    assert fr.keep_largest([]) == []
    assert fr.keep_largest(torch.zeros(0, 2, 4, 4)).shape == (0, 4, 4)
    with pytest.raises(ValueError, match="classes is 2"):
        fr.keep_largest(torch.zeros(1, 1, 4, 4), num_classes=2, classes=[2])
