"""Instance maps, void in the input, and taking regions apart or elsewhere."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastregion as fr
from tests import reference
from tests.examples import assert_same_graphs, batches, close, instance_maps, same, seeds, shapes, smooth_labels


@given(instance_maps(), seeds, st.integers(1, 4))
def test_instances_equal_the_reference(device, threads, drawn, seed, count):
    ids, options, expected = drawn
    threads(count)
    truth = smooth_labels(seed, len(ids), 4, ids.shape[2:])
    found = fr.find_regions(ids.to(device), target=truth.to(device), num_classes=3, ignore_index=3, **options)
    same(found.id, np.concatenate([one.pred for one in expected]))
    same(found.pred, np.ones(len(found)))
    same(found.y, np.concatenate([reference.targets(*pair, 3) for pair in zip(expected, truth.numpy(), strict=True)]))
    for name, check in {"area": same, "box": same, "x": close, "pos": close}.items():
        check(getattr(found, name), np.concatenate([getattr(one, name) for one in expected]))
    same(found.relabel(found.id), [np.where(one.nodes < 0, 0, one.labels) for one in expected])


def test_an_id_for_each_pixel(device):
    ids = torch.randperm(90_000).view(1, 1, 300, 300).to(device) * 2**33
    found = fr.find_regions(ids, instances=True)
    assert torch.equal(found.id, ids[ids != 0])
    assert found.x.shape == (89_999, 0)


def test_the_default_least_size(device):
    labels = torch.tensor([[[[0] * 40 + [1] * 41]]], device=device)
    assert fr.find_regions(labels, num_classes=2).area.tolist() == [40, 41]
    assert fr.find_regions(1 - labels, instances=True).area.tolist() == [40]
    assert fr.find_regions(labels.float()).area.tolist() == [41]
    assert fr.build_graphs(labels - 0.5, logits=True).area.tolist() == [41]


@given(shapes, seeds, st.sampled_from([255, -1, 3]))
def test_void_input_gets_no_node_and_stays_void(device, shape, seed, void):
    labels = smooth_labels(seed, 2, 4, shape)[:, None].to(device)
    holed = labels.masked_fill(labels == 3, void)
    found = fr.find_regions(holed, num_classes=3, ignore_index=void)
    expected = fr.find_regions(labels, num_classes=4, skip_classes=[3])
    assert torch.equal(found.node_map(), expected.node_map())
    assert torch.equal(found.x, expected.x[:, :3])
    assert torch.equal(found.relabel(found.pred), holed[:, 0])


def test_void_among_instances(device):
    ids = torch.tensor([[[[4, -1, 4, 0, 9]]]], device=device)
    found = fr.find_regions(ids, instances=True, ignore_index=-1)
    assert found.id.tolist() == [4, 9]
    assert found.relabel(found.pred).tolist() == [[[1, -1, 1, 0, 1]]]


@given(batches(blurs=(3, 8)), st.booleans(), st.data())
def test_samples_can_be_taken_out(device, drawn, as_list, data):
    batch, options = drawn
    first = data.draw(st.integers(0, len(batch) - 1))
    chosen = slice(first, data.draw(st.integers(first + 1, len(batch))))
    found = fr.find_regions(list(batch.to(device)) if as_list else batch.to(device), **options)
    if isinstance(options["spacing"], list):
        options["spacing"] = options["spacing"][chosen]
    expected = fr.find_regions(batch[chosen].to(device), **options)
    assert_same_graphs(found[chosen].graph("touching"), expected.graph("touching"))
    assert torch.equal(found[first - len(batch)].node_map()[0], expected.node_map()[0])
    assert [len(sample) for sample in found] == found.ptr.diff().tolist()


def test_moving_keeps_the_pixels_and_the_gradient(device):
    logits = torch.randn(2, 3, 9, 9, requires_grad=True)
    found = fr.find_regions(logits, logits=True, min_size=2)
    moved = found.to(device)
    assert moved.x.device.type == moved.node_map().device.type == device.type
    assert torch.equal(moved.node_map().cpu(), found.node_map())
    gradients = [torch.autograd.grad(one.x[:, 0].sum(), logits, retain_graph=True) for one in (moved, found)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda ids: fr.find_regions(ids / 3, instances=True), ValueError, "whole"),
        (lambda ids: fr.find_regions(ids, instances=True, logits=True), ValueError, "logits"),
        (lambda ids: fr.find_regions(ids, instances=True, target=ids), ValueError, "num_classes"),
        (lambda ids: fr.find_regions(ids.expand(1, 2, 2, 2), instances=True), ValueError, r"\(B, 1"),
        (lambda ids: fr.find_regions(ids, instances=True)[1], IndexError, "no sample 1"),
    ],
)
def test_wrong_input(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(torch.ones(1, 1, 2, 2, dtype=torch.int64))
