import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastregion as fr
from tests import reference
from tests.examples import FLOATS, same, seeds, shapes, smooth_labels

DTYPES = [*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@given(st.data(), shapes, seeds, st.sampled_from(DTYPES), st.sampled_from([0, 1, 4]), st.integers(1, 4))
def test_components_equal_the_reference(device, threads, data, shape, seed, dtype, blur, count):
    threads(count)
    connectivity = data.draw(st.none() | st.integers(1, len(shape)))
    labels = (smooth_labels(seed, 2, data.draw(st.integers(1, 4)), shape, blur) - seed % 2).to(dtype)
    if data.draw(st.booleans()):
        labels = labels.transpose(1, -1).contiguous().transpose(1, -1)
    found = fr.label(labels.to(device), connectivity)
    assert found.dtype == torch.int32
    for ids, sample in zip(found, labels.double().numpy(), strict=True):
        same(ids, reference.node_map(sample, connectivity, skip_classes=[0]) + 1)


@pytest.mark.parametrize("shape", [(61, 200), (9, 20, 130)])
@pytest.mark.parametrize("blur", [0, 2])
def test_components_are_numbered_as_cc3d_does(device, shape, blur):
    cc3d = pytest.importorskip("cc3d")
    labels = smooth_labels(0, 1, 3, shape, blur)
    same(fr.label(labels.to(device))[0], cc3d.connected_components(labels[0].numpy()))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64, np.int64])
def test_values_that_differ_in_one_bit_stay_apart(dtype):
    top = np.iinfo(dtype).max
    assert fr.label(np.array([[[top, top, top - 1, 0, top // 2 + 1]]], dtype)).tolist() == [[[1, 1, 2, 0, 3]]]


def test_minus_zero_is_background(device):
    assert fr.label(torch.tensor([[[0.0, -0.0, 2, -0.0]]], device=device)).tolist() == [[[0, 0, 1, 0]]]


def test_shapes_lists_and_no_samples(device):
    mask = torch.tensor([[1, 0, 1]], device=device)
    assert fr.label(mask[None, None, None]).tolist() == [[[[[1, 0, 2]]]]]
    assert [one.tolist() for one in fr.label([mask, mask.T])] == [[[1, 0, 2]], [[1], [0], [2]]]
    assert fr.label(mask.expand(0, 1, 3)).shape == (0, 1, 3)


@pytest.mark.parametrize(
    ("labels", "connectivity", "cause"),
    [
        (torch.ones(3, 3), None, r"labels\[None\]"),
        (torch.ones(1, 3, 3), 8, "connectivity is 8"),
        (torch.full((1, 3, 3), 0.5), None, "whole"),
        (torch.full((1, 3, 3), torch.nan), None, "whole|NaN"),
    ],
)
def test_wrong_input(device, labels, connectivity, cause):
    with pytest.raises(ValueError, match=cause):
        fr.label(labels.to(device), connectivity)
