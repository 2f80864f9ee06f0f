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
from tests.examples import same, seeds, shapes, smooth_labels, smooth_logits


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


@given(shapes, seeds, st.booleans())
def test_holes_equal_scipys(device, shape, seed, by_corners):
    masks = smooth_labels(seed, 2, 3, shape, 0.8) > 0
    options, structure = ({"connectivity": len(shape)}, np.ones((3,) * len(shape))) if by_corners else ({}, None)
    results = fr.fill_holes(masks[:, None].to(device), num_classes=2, **options)
    for result, mask in zip(results, masks.numpy(), strict=True):
        same(result, ndimage.binary_fill_holes(mask, structure))


def test_a_hole_can_be_too_large(device):
    ring = torch.tensor([[[[1] * 7, [1, 0, 1, 0, 0, 0, 1], [1] * 7]]], device=device)
    for options, row in [
        ({"max_size": 3}, [1] * 7),
        ({"max_size": 2}, [1, 1, 1, 0, 0, 0, 1]),
        ({"max_volume": 0.3, "spacing": (0.1, 1)}, [1] * 7),
        ({"max_volume": 0.29, "spacing": (0.1, 1)}, [1, 1, 1, 0, 0, 0, 1]),
    ]:
        assert fr.fill_holes(ring, num_classes=2, **options)[0, 1].tolist() == row


def test_sizes_follow_each_samples_spacing(device):
    labels = torch.tensor([[[[1, 1, 0, 1]]]] * 2, device=device)
    kept = fr.remove_small(labels, min_volume=1.4, num_classes=2, spacing=[(1, np.float32(0.7)), (2, 1)])
    assert kept.tolist() == [[[1, 1, 0, 0]], [[1, 1, 0, 1]]]


def test_connectivity(device):
    labels = torch.tensor([[[[1, 1, 0], [0, 0, 1]]]], device=device)
    assert torch.equal(fr.keep_largest(labels, num_classes=2), labels[0])
    assert fr.keep_largest(labels, num_classes=2, connectivity=1).tolist() == [[[1, 1, 0], [0, 0, 0]]]


@given(shapes, seeds, st.booleans())
def test_instances_are_treated_as_classes_are(device, shape, seed, fill):
    labels = smooth_labels(seed, 2, 5, shape, 0.8)[:, None].to(device)
    ids = torch.tensor([0, 3, 70_001, 2**40, 2**62], device=device)
    for rule, options in (fr.keep_largest, {"fill": fill}), (fr.fill_holes, {}):
        assert torch.equal(rule(ids[labels], instances=True, **options), ids[rule(labels, num_classes=5, **options)])


def test_an_instance_is_small_only_as_a_whole(device):
    ids = torch.tensor([[[[70_001, 0, 70_001, 0, -4, 0]]]], device=device)
    assert fr.remove_small(ids, 2, instances=True).tolist() == [[[70_001, 0, 70_001, 0, 0, 0]]]


@given(shapes, seeds)
def test_overlapping_classes_are_treated_one_by_one(device, shape, seed):
    logits = smooth_logits(seed, 2, 3, shape).to(device)
    for rule in fr.keep_largest, fr.fill_holes:
        expected = [rule((one > 0)[:, None], num_classes=2) for one in logits.unbind(1)]
        assert torch.equal(rule(logits, logits=True, multilabel=True), torch.stack(expected, 1))


def test_void_stays_and_spreads_nowhere(device):
    labels = torch.tensor([[[[1, 1, 255, 1, 255, 0, 255]]]], device=device)
    assert fr.keep_largest(labels, num_classes=2, ignore_index=255).tolist() == [[[1, 1, 255, 0, 255, 0, 255]]]
    ring = torch.tensor([[[[1, 1, 1], [1, 0, 255], [1, 1, 1]]]], device=device)
    assert torch.equal(fr.fill_holes(ring, num_classes=2, ignore_index=255), ring[0])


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
