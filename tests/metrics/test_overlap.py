import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastregion as fr


@given(seed=st.integers(0, 2**32), shape=st.lists(st.integers(1, 9), min_size=2, max_size=3), as_list=st.booleans())
def test_against_counting_pixels(device, seed, shape, as_list):
    pred, truth = np.random.default_rng(seed).integers([[3], [4]], size=(2, 2 * np.prod(shape))).reshape(2, 2, *shape)
    truth[truth == 3] = 255
    expected = np.array([[((truth == true) & (pred == label)).sum() for label in range(5)] for true in range(5)])
    unions = [(((pred == label) | (truth == label)) & (truth != 255)).sum() for label in range(5)]
    maps = [(list if as_list else torch.clone)(torch.from_numpy(one).to(device)) for one in (pred, truth)]
    np.testing.assert_array_equal(fr.confusion_matrix(*maps, num_classes=5, ignore_index=255).cpu(), expected)
    ious = [expected[label, label] / union for label, union in enumerate(unions) if union] or [np.nan]
    assert fr.mean_iou(*maps, num_classes=5, ignore_index=255) == pytest.approx(np.mean(ious), nan_ok=True)


def test_an_unnamed_void_label_is_an_error():
    with pytest.raises(ValueError, match="ignore_index"):
        fr.mean_iou(torch.zeros(1, 2, 2), torch.full((1, 2, 2), 255), num_classes=2)


@pytest.mark.parametrize("void", [255, -100])
def test_a_prediction_may_be_void_only_where_the_truth_is(device, void):
    truth = torch.tensor([[[0, 1, 1, void]]], device=device)
    assert fr.confusion_matrix(truth, truth, num_classes=2, ignore_index=void).tolist() == [[1, 0], [0, 2]]
    with pytest.raises(ValueError, match=f"pred holds the label {void}"):
        fr.confusion_matrix(truth.flip(2), truth, num_classes=2, ignore_index=void)


def test_no_samples():
    assert fr.confusion_matrix([], [], num_classes=2).tolist() == [[0, 0], [0, 0]]
