import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastregion as fr
from tests import reference
from tests.examples import batches, check_regions, close, expected_regions, same, seeds, smooth_labels, smooth_logits


@given(batches(), st.integers(1, 5))
def test_regions_equal_the_reference(device, threads, drawn, count):
    batch, options = drawn
    threads(count)
    found, _ = check_regions(batch.to(device), **options)
    assert found.x.dtype == found.pos.dtype == (torch.float64 if batch.dtype == torch.float64 else torch.float32)
    assert found.x.device.type == found.ptr.device.type == device.type


@given(batches(), seeds, st.sampled_from([None, 255, -1]), st.sampled_from([torch.int64, torch.int16, torch.float32]))
def test_targets_are_the_most_common_true_class(device, drawn, seed, void, dtype):
    batch, options = drawn
    classes = options.get("num_classes", max(batch.shape[1], 2))
    truth = smooth_labels(seed, len(batch), classes + (void is not None), batch.shape[2:])
    truth[truth == classes] = void or 0
    found = fr.find_regions(batch.to(device), target=truth.to(device, dtype), ignore_index=void, **options)
    pairs = zip(expected_regions(batch, **options), truth.numpy(), strict=True)
    same(found.y, np.concatenate([reference.targets(sample, labels, void) for sample, labels in pairs]))


@given(batches(), st.booleans())
def test_touching_pairs_and_their_borders(device, drawn, frame):
    batch, options = drawn
    found = fr.find_regions(batch.to(device), **options)
    expected = torch.block_diag(
        *(torch.tensor(reference.shared_borders(one, frame)) for one in expected_regions(batch, **options))
    )
    pairs, borders = found.touching(frame)
    same(pairs, expected.nonzero().T)
    close(borders, expected[expected > 0])


def test_many_touching_pairs(device):
    found, (expected,) = check_regions(smooth_labels(0, 1, 9, (70, 70), 0)[None].to(device), num_classes=9, min_size=1)
    pairs, borders = found.touching()
    assert len(borders) > 10_000
    same(pairs, np.argwhere(reference.shared_borders(expected)).T)


@given(batches(), st.sampled_from([torch.uint8, torch.bfloat16, torch.float32, torch.int64]), st.integers(0, 3))
def test_painting(device, threads, drawn, dtype, columns):
    batch, options = drawn
    threads(3)
    found = fr.find_regions(batch.to(device), **options)
    values = torch.randint(100, (len(found) + 1, columns)[: 1 + bool(columns)], device=device).to(dtype)
    values[-1] = 7
    expected = values[found.node_map()]
    assert torch.equal(found.paint(values[:-1], fill=7), expected.movedim(-1, 1) if columns else expected)


def test_relabel_leaves_regions_without_a_node(device):
    labels = torch.tensor([[[[0, 0, 300, 1, 1]]]], device=device)
    found = fr.find_regions(labels, num_classes=301, min_size=2)
    assert found.relabel(torch.tensor([5, 6], device=device)).tolist() == [[[5, 5, 300, 6, 6]]]
    with pytest.raises(ValueError, match="301 classes"):
        found.relabel(torch.tensor([5, 6], dtype=torch.uint8, device=device))


def test_gradients_flow_through_painting(device):
    found = fr.find_regions(smooth_logits(0, 2, 3, (9, 11)).to(device), logits=True, min_size=4)
    values = torch.ones(len(found), 2, device=device, requires_grad=True)
    painted = found.paint(values)
    painted.sum().backward()
    assert torch.equal(painted, found.paint(values.detach()))
    same(values.grad, found.area[:, None].expand(-1, 2).cpu())


def test_a_list_gives_what_its_samples_give(device):
    samples = [smooth_logits(seed, 1, 3, (5 + seed, 30 - seed))[0].to(device) for seed in range(3)]
    found, expected = check_regions(samples, logits=True, min_size=3, spacing=[(1, 2), (3, 1), (1, 1)])
    for labels, sample in zip(found.relabel(found.pred), expected, strict=True):
        same(labels, sample.labels)
    pairs, _ = found.touching()
    same(pairs, torch.block_diag(*(torch.tensor(reference.shared_borders(one)) for one in expected)).nonzero().T)


def test_the_lowest_class_wins_a_tie(device):
    probs = torch.tensor([0.2, 0.4, 0.4], device=device).view(1, 3, 1, 1).repeat(1, 1, 3, 40)
    assert fr.find_regions(probs).pred.tolist() == [1]
    assert fr.find_regions(torch.full((1, 1, 3, 40), 0.5, device=device)).pred.tolist() == [0]
    assert fr.find_regions(torch.zeros(1, 1, 3, 40, device=device), logits=True).pred.tolist() == [0]


def test_results_repeat_bit_for_bit(device):
    logits = smooth_logits(1, 2, 5, (30, 70)).to(device)
    first, second = (fr.build_graphs(logits, logits=True, min_size=9) for _ in range(2))
    assert all(torch.equal(first[name], value) for name, value in second.items())


@pytest.mark.parametrize("labels", [torch.zeros(1, 2).long(), torch.zeros(1).bool(), torch.zeros(1)])
def test_relabel_takes_one_class_for_each_node(labels):
    with pytest.raises(ValueError, match=r"must be \(1,\) integers"):
        fr.find_regions(torch.zeros(1, 1, 7, 7), num_classes=2).relabel(labels)
