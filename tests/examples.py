"""Generated inputs, and the comparison of the product with the reference on them."""

import numpy as np
import torch
from hypothesis import strategies as st
from scipy import ndimage

import fastregion as fr
from tests import reference

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
seeds = st.integers(0, 2**32 - 1)
shapes = st.one_of(
    st.tuples(st.integers(1, 12), st.integers(1, 80)),
    st.tuples(st.integers(1, 5), st.integers(1, 6), st.integers(1, 40)),
)


def smooth_logits(seed, samples, classes, shape, blur=1.5, sharpness=4.0):
    """Logits with blobs of about the size `blur`, as float32 (samples, classes, *shape)."""
    noise = np.random.default_rng(seed).normal(size=(samples, classes, *shape))
    noise = ndimage.gaussian_filter(noise, (0, 0, *[blur] * len(shape)))
    return torch.from_numpy(noise * sharpness / max(np.sqrt(np.mean(noise**2)), 1e-9)).float()


def smooth_labels(seed, samples, classes, shape, blur=1.5):
    return smooth_logits(seed, samples, classes, shape, blur).argmax(1)


@st.composite
def spacings(draw, samples, ndim):
    steps = st.tuples(*[st.sampled_from([0.25, 0.7, 1.0, 1.3, 5.0])] * ndim)
    return draw(st.none() | steps | st.lists(steps, min_size=samples, max_size=samples))


def spacing_of(spacing, sample):
    return spacing[sample] if isinstance(spacing, list) else spacing


@st.composite
def batches(draw, blurs=(0, 1, 3, 8)):
    """Draw a batch of any kind, and keywords for `find_regions`."""
    shape, samples, channels = draw(shapes), draw(st.integers(1, 3)), draw(st.integers(1, 6))
    batch = smooth_logits(draw(seeds), samples, channels, shape, draw(st.sampled_from(blurs)))
    options = {
        "min_size": draw(st.sampled_from([0, 1, 2, 5, 20])),
        "connectivity": draw(st.none() | st.integers(1, len(shape))),
        "skip_classes": draw(st.sampled_from([(), (), (0,)])),
        "median": draw(st.sampled_from([None, None, None, 2, 3, 5])),
        "spacing": draw(spacings(samples, len(shape))),
    }
    kind = draw(st.sampled_from(["probabilities", "logits", "labels"]))
    if kind == "labels":
        dtypes = [*FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
        return batch.argmax(1, keepdim=True).to(draw(st.sampled_from(dtypes))), options | {"num_classes": channels}
    if kind == "probabilities":
        batch = batch.softmax(1) if channels > 1 else batch.sigmoid()
    batch = batch.to(draw(st.sampled_from(FLOATS)))
    axis = draw(st.sampled_from([-1, -1, 1, 2]))  # the contiguous one
    return batch.movedim(axis, -1).contiguous().movedim(-1, axis), options | {"logits": kind == "logits"}


def expected_regions(batch, spacing=None, **options):
    return [
        reference.regions(sample.detach().cpu().double().numpy(), spacing=spacing_of(spacing, index), **options)
        for index, sample in enumerate(batch)
    ]


def same(actual, expected):
    np.testing.assert_array_equal(actual.detach().cpu().numpy(), expected, strict=False)
    assert actual.shape == np.shape(expected)


def close(actual, expected, tolerance=2e-6):
    np.testing.assert_allclose(actual.detach().cpu().numpy(), expected, rtol=tolerance, atol=tolerance)
    assert actual.shape == np.shape(expected)


def check_regions(batch, **options):
    found, expected = fr.find_regions(batch, **options), expected_regions(batch, **options)
    same(found.ptr, np.cumsum([0] + [len(sample.pred) for sample in expected]))
    same(found.batch, np.concatenate([np.full(len(sample.pred), index) for index, sample in enumerate(expected)]))
    for name, check in {"pred": same, "area": same, "box": same, "x": close, "pos": close}.items():
        check(getattr(found, name), np.concatenate([getattr(sample, name) for sample in expected]))
    for nodes, first, sample in zip(found.node_map(), found.ptr.tolist(), expected, strict=False):
        same(nodes, np.where(sample.nodes < 0, -1, sample.nodes + first))
    return found, expected


def check_graphs(batch, relation="minmax", scale=None, radius=None, **options):
    graphs = fr.build_graphs(batch, relation=relation, scale=scale, radius=radius, **options)
    for graph, sample in zip(graphs.to_data_list(), expected_regions(batch, **options), strict=True):
        pairs, values = reference.edges(sample, relation, scale)
        kept = np.linalg.norm(values, axis=1) < (np.inf if radius is None else radius)
        close(graph.x, sample.x)
        same(graph.edge_index, pairs[:, kept])
        close(graph.edge_attr, values[kept])
    return graphs


def assert_same_graphs(actual, expected):
    assert sorted(actual.keys()) == sorted(expected.keys())
    for name, value in expected.items():
        torch.testing.assert_close(
            actual[name], value, check_device=False, msg=lambda text, name=name: f"{name}: {text}"
        )


@st.composite
def instance_maps(draw, samples=None, shape=None):
    """Draw a (B, 1, *spatial) map whose ids are scattered, and not all connected, with its regions by the reference."""
    shape, samples = shape or draw(shapes), samples or draw(st.integers(1, 3))
    ids = torch.tensor(draw(st.lists(st.sampled_from([0, 0, 1, 2, -1, 255, 70_001, 2**40, -(2**53)]), min_size=1)))
    ids = ids[smooth_labels(draw(seeds), samples, len(ids), shape, draw(st.sampled_from([0, 1, 3])))]
    if draw(st.booleans()):  # many small ones
        ids = torch.from_numpy(np.stack([reference.node_map(one.numpy(), skip_classes=[0]) + 1 for one in ids])) % 40
    options = {"min_size": draw(st.sampled_from([1, 1, 4])), "spacing": draw(spacings(samples, len(shape)))}
    expected = [
        reference.instances(one, spacing_of(options["spacing"], at), options["min_size"])
        for at, one in enumerate(ids.numpy())
    ]
    return ids[:, None], options | {"instances": True}, expected
