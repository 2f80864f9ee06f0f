import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

import fastregion as fr
from tests.examples import FLOATS, instance_maps, seeds

PLAIN = {
    "mean": lambda pixels: pixels.mean(1),
    "sum": lambda pixels: pixels.sum(1),
    "min": lambda pixels: pixels.amin(1),
    "max": lambda pixels: pixels.amax(1),
    "std": lambda pixels: pixels.std(1, correction=0),
}


def plain_pool(features, expected, names):
    # In float32, whose rounding of the scale is what `interpolate` does to users' features.
    cells = torch.arange(features[0, 0].numel(), dtype=torch.float32).view(1, 1, *features.shape[2:])
    enlarged = features.flatten(2)[:, :, functional.interpolate(cells, expected[0].nodes.shape)[0, 0].long()]
    pixels = [sample[:, mask] for sample, one in zip(enlarged, expected, strict=True) for mask in one.masks]
    return torch.stack([torch.cat([PLAIN[name](own) for name in names]) for own in pixels])


@given(instance_maps(), st.data(), seeds, st.sampled_from(FLOATS), st.sampled_from([1, 2, 3, 8, 17, 35]))
def test_pooling_and_its_gradient_equal_plain_torch(device, threads, drawn, data, seed, dtype, channels):
    ids, options, expected = drawn
    assume(any(one.masks for one in expected))
    threads(seed % 3 + 1)
    names, generator = (
        data.draw(st.lists(st.sampled_from(list(PLAIN)), min_size=1, max_size=3)),
        torch.manual_seed(seed),
    )
    grid = data.draw(st.just(ids.shape[2:]) | st.tuples(*[st.integers(1, size) for size in ids.shape[2:]]))
    features = torch.randint(-20, 20, (len(ids), channels, *grid), generator=generator).to(dtype) / 4  # with ties
    axis = data.draw(st.sampled_from([-1, 1, 2]))
    ours = features.movedim(axis, -1).contiguous().movedim(-1, axis).to(device).detach().requires_grad_()
    plain = features.double().requires_grad_()
    pooled, wanted = (
        fr.find_regions(ids.to(device), **options).pool(ours, tuple(names)),
        plain_pool(plain, expected, names),
    )
    torch.testing.assert_close(pooled.cpu(), wanted.to(torch.promote_types(dtype, torch.float32)))
    weights = torch.rand(pooled.shape, generator=generator)
    pooled.backward(weights.to(pooled))
    wanted.backward(weights.double())
    # Each reduction's gradient is rounded to the features' dtype before they are added.
    tolerance = 4 * torch.finfo(dtype).eps * max(1, plain.grad.abs().max().item()) + 1e-12
    torch.testing.assert_close(ours.grad.cpu().double(), plain.grad, rtol=0, atol=tolerance)


@pytest.mark.parametrize("channels", [1, 20])
@pytest.mark.parametrize(("level", "step"), [(1e-30, 1e-32), (1e4, 0.01), (3e38, 1e36)])
def test_features_of_any_magnitude(device, channels, level, step):
    features = level + step * torch.rand(1, channels, 40, 300, generator=torch.manual_seed(0))
    found = fr.find_regions(torch.ones(1, 1, 40, 300, dtype=torch.uint8, device=device), instances=True)
    expected = torch.cat([PLAIN[name](features[0].flatten(1).double()) for name in ("mean", "std")])
    torch.testing.assert_close(
        found.pool(features.to(device), ("mean", "std"))[0].cpu(), expected.float(), rtol=2e-6, atol=0
    )


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("channels", [1, 20])
def test_nan_reaches_only_its_own_node(device, name, channels):
    found = fr.find_regions(torch.tensor([[[[1, 1, 0, 2, 2, 0]]]], device=device), instances=True)
    features = torch.tensor([1, torch.nan, torch.nan, 2, 3, torch.inf], device=device).repeat(1, channels, 1, 1)
    pooled = found.pool(features.requires_grad_(), name)
    assert pooled.isnan().tolist() == [[True] * channels, [False] * channels]
    pooled[1].sum().backward()
    assert features.grad[..., 2:].isfinite().all()


def test_integers_lists_and_no_nodes(device):
    ids = [torch.tensor([[[3, 3]]], device=device), torch.tensor([[[0], [5], [6]]], device=device)]
    image = [torch.tensor([[[255, 254]]], dtype=torch.uint8), torch.tensor([[[1], [2], [3]]], dtype=torch.uint8)]
    assert fr.find_regions(ids, instances=True).pool([one.numpy() for one in image], "sum").tolist() == [
        [509],
        [2],
        [3],
    ]
    features = torch.ones(1, 4, 2, 2, device=device, requires_grad=True)
    pooled = fr.find_regions(torch.zeros(1, 1, 2, 2, device=device), instances=True).pool(features, tuple(PLAIN))
    pooled.sum().backward()
    assert pooled.shape == (0, 20)
    assert not features.grad.any()


@pytest.mark.parametrize(
    ("shape", "reduce", "cause"),
    [
        ((2, 3, 4, 4), "median", "reduce is 'median'"),
        ((1, 3, 4, 4), "mean", "1 samples"),
        ((2, 3, 4, 4, 4), "mean", "3 spatial axes"),
        ((2, 4, 4, 64), "mean", "channels before"),
    ],
)
def test_wrong_features(shape, reduce, cause):
    with pytest.raises(ValueError, match=cause):
        fr.find_regions(torch.ones(2, 1, 4, 4), instances=True).pool(torch.ones(shape), reduce)


def test_channels_last_is_not_taken_for_a_coarser_grid():
    found, image = fr.find_regions(torch.ones(1, 1, 32, 32), instances=True), torch.rand(1, 32, 32, 3)
    for call in found.pool, lambda image: found.graph(features=image):
        with pytest.raises(ValueError, match="channels last"):
            call(image)
    with pytest.raises(ValueError, match="on that grid,"):
        found.measure(image)
    torch.testing.assert_close(found.pool(image, channel_axis=-1), image.mean((1, 2)))
    torch.testing.assert_close(found.pool(image, "max", channel_axis=1), image.amax((2, 3)))
