import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fastregion as fr
from tests.examples import close, seeds, shapes, smooth_logits, spacing_of, spacings


@given(st.data(), shapes, seeds, st.sampled_from([0, 2]), st.sampled_from([-9, -4, 0, 4]))
def test_distances_equal_scipys(device, threads, data, shape, seed, blur, level):
    threads(seed % 3 + 1)
    masks, spacing = smooth_logits(seed, 2, 1, shape, blur)[:, 0] > level, data.draw(spacings(2, len(shape)))
    for at, distances in enumerate(fr.distance_transform(masks.to(device), spacing)):
        expected = ndimage.distance_transform_edt(masks[at].numpy(), spacing_of(spacing, at))
        close(distances, np.full(shape, np.inf) if masks[at].all() else expected)


@pytest.mark.parametrize(
    "shape", [(3, 2100), (2100, 3), (1100, 2, 2), pytest.param((2, 70_000), marks=pytest.mark.large)]
)
def test_long_axes(device, shape):
    mask = np.ones(shape)
    mask.flat[[1, mask.size // 5]] = 0
    distances = fr.distance_transform(torch.from_numpy(mask)[None].to(device))
    assert distances.dtype == torch.float64
    close(distances[0], ndimage.distance_transform_edt(mask), 1e-12)


def test_lists_and_empty_batches(device):
    masks = [torch.tensor([[0, 2, -1]], device=device), torch.tensor([[1], [0]], device=device)]
    assert [one.tolist() for one in fr.distance_transform(masks, [(1, 2), (3, 1)])] == [[[0, 2, 4]], [[3], [0]]]
    assert fr.distance_transform(torch.zeros(0, 3, 3, device=device)).shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("mask", "cause"), [(torch.ones(3, 3), r"mask\[None\]"), (torch.ones(1, 3, 3) * torch.nan, "NaN")]
)
def test_wrong_masks(mask, cause):
    with pytest.raises(ValueError, match=cause):
        fr.distance_transform(mask)


@given(st.data(), shapes, seeds, st.sampled_from([-4, 0, 4]))
def test_indices_lead_to_a_nearest_zero(device, data, shape, seed, level):
    masks, spacing = smooth_logits(seed, 2, 1, shape, 1)[:, 0] > level, data.draw(spacings(2, len(shape)))
    distances, indices = fr.distance_transform(masks.to(device), spacing, return_indices=True)
    close(distances, fr.distance_transform(masks.to(device), spacing).cpu())
    for at, (mask, nearest) in enumerate(zip(masks.numpy(), indices.cpu().numpy(), strict=True)):
        if mask.all():
            assert (nearest == -1).all()
            continue
        assert not mask[tuple(nearest)].any()
        offsets = np.moveaxis(nearest - np.indices(shape), 0, -1) * (spacing_of(spacing, at) or 1)
        close(distances[at], np.linalg.norm(offsets, axis=-1))
