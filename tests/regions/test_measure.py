"""`measure`, `overlap` and `nearest`."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops

import fastregion as fr
from tests.examples import instance_maps, same, seeds, smooth_logits


def plain_row(region, found):
    mask, steps = np.pad(found.nodes == region.label - 1, 1), found.steps
    faces = [np.diff(mask, axis=axis).sum() * steps.prod() / step for axis, step in enumerate(steps)]
    variances = np.linalg.eigvalsh(
        np.cov(found.points[region.label - 1].T, bias=True) if region.num_pixels > 1 else [[0]]
    )
    corners = [f"box_{side}_{axis}" for side in ("min", "max") for axis in range(len(steps))]
    return {
        "size": region.num_pixels,
        "volume": region.area,
        **{f"centroid_{axis}": value for axis, value in enumerate(region.centroid)},
        **dict(zip(corners, region.bbox, strict=True)),
        "surface": sum(faces),
        "axis_major_length": region.axis_major_length,
        # In 3D scikit-image takes the root of a rounding error below 0.
        "axis_minor_length": region.axis_minor_length if len(steps) == 2 else np.sqrt(20 * max(variances[0], 0)),
        "touches_frame": mask[(slice(2, -2),) * len(steps)].sum() < mask.sum(),
        **{name: region[name] for name in ("intensity_mean", "intensity_std", "intensity_min", "intensity_max")},
    }


@given(instance_maps(), seeds)
def test_measures_equal_scikit_images(device, drawn, seed):
    ids, options, expected = drawn
    image = np.random.default_rng(seed).normal(size=ids[:, 0].shape)
    table = pd.DataFrame(fr.find_regions(ids.to(device), **options).measure(torch.from_numpy(image).to(device)))
    wanted = pd.DataFrame(
        {"sample": at, "id": found.pred[region.label - 1]} | plain_row(region, found)
        for at, found in enumerate(expected)
        for region in regionprops(found.nodes + 1, image[at], spacing=tuple(found.steps))
    )
    assert len(table) == len(wanted)
    for name, column in wanted.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-7, atol=1e-5, err_msg=name)


def test_confidence_channels_and_a_list(device):
    probs = [torch.tensor([[[0.6, 0.8, 0.1]]], device=device), torch.tensor([[[0.25]]], device=device)]
    table = fr.find_regions(probs, min_size=1).measure([torch.cat([one, 2 * one]) for one in probs])
    assert (table["sample"].tolist(), table["class"].tolist()) == ([0, 0, 1], [1, 0, 0])
    np.testing.assert_allclose(table["confidence"], [0.7, 0.9, 0.75], rtol=1e-6)
    np.testing.assert_allclose(table["intensity_max_1"], [1.6, 0.2, 0.5], rtol=1e-6)


def test_the_table_shares_no_memory_with_the_regions():
    found = fr.find_regions(torch.ones(1, 1, 2, 2), instances=True)
    for column in found.measure().values():
        column[:] = 0
    assert (found.area.item(), found.id.item(), found.box.sum().item()) == (4, 1, 4)


@given(instance_maps(), st.data(), st.booleans())
def test_overlap_equals_the_reference(device, drawn, data, as_list):
    ids, options, expected = drawn
    other_ids, other_options, others = data.draw(instance_maps(len(ids), ids.shape[2:]))
    other = fr.find_regions(list(other_ids.to(device)) if as_list else other_ids.to(device), **other_options)
    pairs, counts = fr.find_regions(ids.to(device), **options).overlap(other)
    shared = torch.block_diag(
        *(
            torch.tensor([(a & b).sum() for a in one.masks for b in two.masks]).view(len(one.masks), len(two.masks))
            for one, two in zip(expected, others, strict=True)
        )
    )
    same(pairs, shared.nonzero().T)
    same(counts, shared[shared > 0])


def test_overlap_needs_one_grid():
    one, other = (fr.find_regions(torch.ones(1, 1, *shape), instances=True) for shape in [(2, 3), (3, 2)])
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3, 2\)"):
        one.overlap(other)


@given(instance_maps(), st.booleans())
def test_each_pixel_gets_a_nearest_node(device, drawn, as_list):
    ids, options, expected = drawn
    found = fr.find_regions(list(ids.to(device)) if as_list else ids.to(device), **options)
    for nodes, first, one in zip(found.nearest(), found.ptr.tolist(), expected, strict=False):
        if not one.masks:
            same(nodes, one.nodes)
            continue
        distances = np.stack([ndimage.distance_transform_edt(~mask, one.steps) for mask in one.masks])
        chosen = np.take_along_axis(distances, nodes.cpu().numpy()[None] - first, 0)[0]
        np.testing.assert_allclose(chosen, distances.min(0), rtol=1e-6)


def test_regions_without_a_node_are_passed_over(device):
    found = fr.find_regions(smooth_logits(0, 1, 3, (20, 20), 1).to(device), logits=True, min_size=9, skip_classes=[0])
    own, nearest = found.node_map(), found.nearest()
    assert nearest.min() == 0 > own.min()
    assert torch.equal(nearest[own >= 0], own[own >= 0])
