"""The CUDA engine against the CPU engine, method by method of the contract."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from torch.utils._pytree import tree_leaves, tree_map_only

from fastregion.engine import cpu, cuda
from fastregion.engine.contract import (
    NO_VOID,
    EdgeRules,
    Features,
    InvalidPixelsError,
    InvalidTargetError,
    Nodes,
    NodeTree,
    Pixels,
    Rules,
    Target,
    TooManyEdgesError,
)
from tests.conftest import ENGINES, EXAMPLES
from tests.emulator.mock_gpu import GPU, MockGpu
from tests.examples import FLOATS, seeds, shapes, smooth_labels

on_cuda = pytest.mark.parametrize("device", ENGINES[1:], indirect=True)
briefly = settings(max_examples=EXAMPLES // 5 + 1)
any_shapes = shapes | st.sampled_from([(40, 70), (7, 9, 33), (2, 700), (300, 3)])  # the last take many blocks
INTEGERS = [torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.uint64, torch.int64]


def moved(value, device):
    if isinstance(value, Nodes | NodeTree):
        return type(value)(*moved(tuple(value), device))._replace(ptr=value.ptr)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), value)


def on_both(device, method, *arguments):
    ours = getattr(cuda, method)(*(moved(argument, device) for argument in arguments))
    return moved(ours, "cpu"), getattr(cpu, method)(*arguments)


def assert_agree(device, method, *arguments, **tolerances):
    ours, expected = on_both(device, method, *arguments)
    torch.testing.assert_close(ours, expected, equal_nan=True, **tolerances)
    return expected


def sorted_columns(*tables):
    table = np.vstack(tables)
    return table[:, np.lexsort(table)]


def random_labels(rng, samples, shape, classes=4):
    return smooth_labels(rng.integers(2**32), samples, classes, shape, rng.choice([0, 1, 4]))[:, None]


def random_spacing(rng, samples):
    return rng.choice([0.25, 0.7, 1, 1, 3], (samples, 3))


def id_rules(connectivity, min_size=1):
    return Rules("ids", 2, connectivity, min_size, 1, (0, 2), has_means=False)


def random_regions(rng, samples, shape, layers=1):
    """Give runs, nodes and spacing, with the nodes of all layers of a sample in one graph."""
    spacing, ids = random_spacing(rng, samples), Pixels(random_labels(rng, samples * layers, shape))
    rules = id_rules(int(rng.integers(3)), max(math.prod(shape) // 150, 1))
    runs, nodes = cpu.label(ids, rules, spacing.repeat(layers, 0), None)
    return runs, nodes._replace(sample=nodes.sample // layers, ptr=nodes.ptr[::layers].contiguous()), spacing


def random_features(rng, samples, shape, channels, dtype):
    cells = [size if rng.random() < 0.5 else int(rng.integers(1, size + 1)) for size in shape]
    values = torch.from_numpy(rng.integers(-3, 4, (samples, channels, *cells)) * rng.choice([1, 0.37, 1e4])).to(dtype)
    axes = [-(-np.arange(count + 1) * size // count) for size, count in zip(shape, cells, strict=True)]
    edges = np.concatenate([[0, 1]] * (3 - len(shape)) + axes).astype(np.int32)
    return Features(values.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.5 else values, edges)


def tree_of(nodes, rng):
    node = torch.from_numpy(np.lexsort([rng.random(len(nodes.sample)), nodes.box[:, 0, 2] // 8, nodes.sample]))
    boxes = torch.cat([nodes.box[:, 0], nodes.box[:, 1] - 1], 1).int()
    return NodeTree(nodes.ptr, node, nodes.sample[node], boxes[node])


@on_cuda
@briefly
@given(seed=seeds, shape=any_shapes, classes=st.sampled_from([3, 65535]), median=st.sampled_from([1, 2, 3]))
def test_void_and_a_target_with_its_own_classes(device, seed, shape, classes, median):
    rng = np.random.default_rng(seed)
    labels = torch.tensor([0, 1, classes - 1, -7])[random_labels(rng, 2, shape)]
    target = Target(Pixels(random_labels(rng, 2, shape, 6)), 5, 5)
    has_means = classes == 3 and bool(rng.integers(2))
    rules = Rules("labels", classes, int(rng.integers(1, 3)), 2, median, (classes,), -7, has_means)
    runs, nodes = assert_agree(device, "label", Pixels(labels), rules, random_spacing(rng, 2), target)
    assert_agree(device, "paint", runs, nodes.area[:, None], -torch.arange(classes + 1)[:, None])


@on_cuda
@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_scores_without_means(device, kind):
    scores = Pixels(torch.rand(2, 3, 9, 40, generator=torch.manual_seed(0)).softmax(1))
    assert_agree(device, "label", scores, Rules(kind, 3, 1, 1, 1, (3,), has_means=False), np.ones((2, 3)), None)


@on_cuda
@given(seed=seeds, shape=any_shapes, dtype=st.sampled_from([*FLOATS, *INTEGERS, torch.bool]), data=st.data())
@settings(max_examples=EXAMPLES // 3 + 1)
def test_ids(device, seed, shape, dtype, data):
    rng, connectivity = np.random.default_rng(seed), data.draw(st.integers(0, len(shape)))
    if dtype.is_floating_point:
        palette = torch.tensor([0.0, -0.0, 1, -5, 2048, 2.0 ** (15 if dtype == torch.float16 else 62)])
    else:
        palette = torch.tensor([0, 1, -5, 2**32 + 1, 2**63 - 1, -(2**63), 2**63 - 2])
    ids = Pixels(palette[random_labels(rng, 3, shape, len(palette))].to(dtype), data.draw(st.sampled_from([(), (3,)])))
    rules = id_rules(connectivity, int(rng.choice([1, 4])))._replace(
        void=int(rng.choice([NO_VOID, -5, 0])), skip_classes=(2,) if rng.integers(2) else (0, 2)
    )
    assert_agree(device, "label", ids, rules, random_spacing(rng, 3), None)
    assert_agree(device, "components", ids, max(connectivity, 1))


@on_cuda
def test_an_id_for_every_other_pixel(device):
    ids = Pixels(torch.randint(1500, (2, 1, 50, 60), generator=torch.manual_seed(0)) << 40)
    assert_agree(device, "label", ids, id_rules(0), np.ones((2, 3)), None)


@on_cuda
@pytest.mark.parametrize("value", [0.5, math.nan, math.inf, 2.0**63])
def test_ids_and_targets_must_be_whole(device, value):
    good, bad = (Pixels(torch.tensor([[[[1, 0, last]]]], device=device)) for last in (1.0, value))
    with pytest.raises(InvalidPixelsError):
        cuda.label(bad, id_rules(0), np.ones((1, 3)), None)
    with pytest.raises(InvalidPixelsError):
        cuda.components(bad, 1)
    with pytest.raises(InvalidTargetError):
        cuda.label(good, id_rules(1), np.ones((1, 3)), Target(bad, 2, NO_VOID))


@on_cuda
@briefly
@given(seed=seeds, shape=any_shapes, channels=st.sampled_from([1, 3, 6, 20]), dtype=st.sampled_from(FLOATS))
def test_reduce(device, seed, shape, channels, dtype):
    rng = np.random.default_rng(seed)
    runs, nodes, _ = random_regions(rng, 2, shape, layers=int(rng.integers(1, 3)))
    features, count = random_features(rng, 2, shape, channels, dtype), len(nodes.area)
    for value in (math.nan, math.inf) if rng.integers(2) else ():
        features.tensor[tuple(rng.integers(features.tensor.shape))] = value
    factor = torch.from_numpy(rng.random((count, channels)))
    centre = assert_agree(device, "reduce", runs, count, features, rng.choice(["min", "max"]), None)
    reduction = rng.choice(["sum", "squares", "ties"])
    job = features, reduction, None if reduction == "sum" else centre
    assert_agree(device, "reduce", runs, count, *job)
    ours, expected = on_both(device, "reduce_backward", runs, *job, factor)
    torch.testing.assert_close(ours, expected, equal_nan=True, check_stride=True, rtol=1e-4, atol=1e-5)


@on_cuda
@pytest.mark.parametrize("channels", [1, 133])
def test_reduce_tall_regions_bit_for_bit(device, channels):
    """The first region takes two levels of folding, and the background is poisoned."""
    ids = torch.ones(1, 1, 1200, 3, dtype=torch.int64)
    ids[..., 1], ids[..., 2] = 0, torch.arange(1200) // 96 + 2
    runs, nodes = cpu.label(Pixels(ids), id_rules(1), np.ones((1, 3)), None)
    values = torch.randn(1, 1200, 3, channels, generator=torch.manual_seed(0), dtype=torch.float64) * 1e200
    values[:, :, 1] = math.nan
    features = Features(values.movedim(-1, 1), np.r_[0:2, 0:1201, 0:4].astype(np.int32))
    first, second = (on_both(device, "reduce", runs, len(nodes.area), features, "sum", None)[0] for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, torch.stack([values[ids[0] == label].sum(0) for label in nodes.label]))
    assert_agree(device, "moments", runs, nodes.centroid)


@on_cuda
@briefly
@given(seed=seeds, shape=any_shapes, layers=st.integers(1, 2), other_layers=st.integers(1, 3))
def test_moments_and_overlap(device, seed, shape, layers, other_layers):
    rng = np.random.default_rng(seed)
    (runs, nodes, _), (other, other_nodes, _) = (random_regions(rng, 2, shape, each) for each in (layers, other_layers))
    assert_agree(device, "moments", runs, nodes.centroid)
    ours, expected = on_both(device, "overlap", runs, other, 2, len(nodes.area), len(other_nodes.area))
    np.testing.assert_array_equal(sorted_columns(*ours), sorted_columns(*expected))


@on_cuda
def test_overlap_outgrows_its_table(device):
    stripes = torch.arange(1, 101).expand(1, 1, 100, 100)
    across, down = (cpu.label(Pixels(ids), id_rules(0), np.ones((1, 3)), None)[0] for ids in (stripes, stripes.mT))
    ours, expected = on_both(device, "overlap", across, down, 1, 100, 100)
    np.testing.assert_array_equal(sorted_columns(*ours), sorted_columns(*expected))


@on_cuda
@briefly
@given(
    seed=seeds,
    shape=any_shapes,
    layers=st.integers(1, 2),
    relation=st.sampled_from([("minmax", 1), ("minmax", 2), ("hausdorff", 2), ("offset", 2), ("offset", 3)]),
    dtype=st.sampled_from(FLOATS[:2]),
)
def test_relate_pairs(device, seed, shape, layers, relation, dtype):
    rng = np.random.default_rng(seed)
    runs, nodes, spacing = random_regions(rng, 2, shape, layers)
    is_pair = (nodes.sample == nodes.sample[:, None]).fill_diagonal_(False)
    is_drawn = torch.from_numpy(rng.random(is_pair.shape) < 60 / is_pair.sum().clamp(1).item())
    pairs = (is_pair & (is_drawn | is_drawn.tril().T)).nonzero().T
    rules = EdgeRules(*relation, np.array([1, 2.5]), math.inf, may_overlap=layers > 1)
    assert_agree(device, "relate_pairs", runs, nodes, rules, spacing, pairs, dtype)


@on_cuda
@pytest.mark.parametrize("relation", [("minmax", 1), ("minmax", 2), ("hausdorff", 2)])
def test_a_radius_keeps_the_short_edges_of_the_complete_graph(device, relation):
    ids = Pixels(smooth_labels(0, 2, 4, (14, 30))[:, None])
    runs, nodes = cpu.label(ids, id_rules(1, 10), np.ones((2, 3)), None)
    nodes = nodes._replace(sample=nodes.sample * 0, ptr=nodes.ptr[::2].contiguous())
    rules, spacing = EdgeRules(*relation, np.ones(1), math.inf, may_overlap=True), np.ones((1, 3))
    _, pairs, relations = assert_agree(device, "relate", runs, nodes, rules, spacing)
    radius = relations.norm(dim=1).median().item() + 1e-3
    near = cuda.relate(moved(runs, device), moved(nodes, device), rules._replace(radius=radius), spacing)
    assert relations.min() == 0
    assert torch.equal(near.edge_index.cpu(), pairs[:, relations.norm(dim=1) < radius])


@on_cuda
@briefly
@given(seed=seeds, shape=any_shapes, distance=st.sampled_from([0, 1, 2.1, 5]), count=st.sampled_from([1, 3, 8]))
def test_neighbours(device, seed, shape, distance, count):
    rng = np.random.default_rng(seed)
    spacing = random_spacing(rng, 2)
    _, nodes = cpu.label(Pixels(random_labels(rng, 2, shape)), id_rules(1), spacing, None)
    tree = tree_of(nodes, rng)
    ours, expected = (pairs.sort(0).values for pairs in on_both(device, "near_boxes", tree, spacing, distance))
    np.testing.assert_array_equal(sorted_columns(ours), sorted_columns(expected))
    ours, expected = on_both(device, "nearest_centroids", tree, spacing, nodes.centroid, count)
    assert torch.equal(ours.sort(1).values, expected.sort(1).values)


@on_cuda
def test_too_many_near_boxes(device, monkeypatch):
    _, nodes = cpu.label(Pixels(torch.arange(1, 601).view(1, 1, 20, 30)), id_rules(1), np.ones((1, 3)), None)
    job = moved(tree_of(nodes, np.random.default_rng(0)), device), np.ones((1, 3)), math.inf
    monkeypatch.setattr(cuda.neighbours, "MAX_EDGES", 600 * 599)
    assert cuda.near_boxes(*job).shape == (2, 300 * 599)
    for most in 600 * 599 - 1, 1000:
        monkeypatch.setattr(cuda.neighbours, "MAX_EDGES", most)
        with pytest.raises(TooManyEdgesError):
            cuda.near_boxes(*job)


@on_cuda
@briefly
@given(seed=seeds, shape=any_shapes, share=st.sampled_from([0.003, 0.05, 0.5]), dtype=st.sampled_from(FLOATS[:2]))
def test_tags_come_from_the_nearest_false_pixel(device, seed, shape, share, dtype):
    rng = np.random.default_rng(seed)
    mask = torch.from_numpy(rng.random((2, *[1] * (3 - len(shape)), *shape)) > share)
    spacing = rng.choice([0.5, 1, 1, 2], (2, 3))  # exact in floats, so that ties are ties
    tags = torch.arange(mask.numel(), dtype=torch.int32).view(mask.shape)
    ours, expected = tags.to(device, copy=True), tags.clone()
    distances = cuda.distance_transform(mask.to(device), spacing, dtype, ours)
    torch.testing.assert_close(distances.cpu(), cpu.distance_transform(mask, spacing, dtype, expected))
    assert torch.equal(ours.cpu(), expected)
    for sample, steps in enumerate(spacing):
        nearest = ndimage.distance_transform_edt(mask[sample], steps, return_indices=True)[1]
        assert torch.equal(expected[sample], tags[sample] if mask[sample].all() else tags[sample][tuple(nearest)])


@pytest.mark.emulated
@pytest.mark.parametrize(("samples", "filling"), [(2, 1), (2, 0), (0, 0)])
def test_each_method_stays_on_the_device(emulated_kernels, samples, filling):
    """Batches with no nodes or no samples take the same ways."""
    rng, shape, spacing = np.random.default_rng(0), (9, 40), np.ones((samples, 3))
    ids = Pixels(smooth_labels(0, 2, 4, shape)[:samples, None] * filling)
    runs, nodes = cpu.label(ids, id_rules(1), spacing, None)
    features, tree, count = random_features(rng, samples, shape, 3, torch.float32), tree_of(nodes, rng), len(nodes.area)
    pairs, rules = torch.tensor([[0], [1]])[:, :count], EdgeRules("minmax", 1, np.ones(samples), math.inf)
    calls = [
        (1, "label", ids, id_rules(1), spacing, None),
        (2, "label", ids, id_rules(0), spacing, None),
        (1, "components", ids, 1),
        (0, "reduce", runs, count, features, "squares", nodes.centroid),
        (0, "reduce_backward", runs, features, "ties", nodes.centroid, nodes.centroid),
        (0, "moments", runs, nodes.centroid),
        (2, "overlap", runs, runs, samples, count, count),
        (0, "relate_pairs", runs, nodes, rules, spacing, pairs, torch.float32),
        (1, "near_boxes", tree, spacing, 3.0),
        (0, "nearest_centroids", tree, spacing, nodes.centroid, 2),
        (0, "distance_transform", ids.tensor == 0, spacing, torch.float32, ids.tensor.int()),
    ]
    for reads, method, *arguments in calls:
        with MockGpu() as mode:
            result = getattr(cuda, method)(*(moved(argument, GPU) for argument in arguments))
            assert tree_leaves(result)[4 * (method == "label")].device == GPU, method
        assert len(mode.reads) == reads, method
        assert max(mode.reads, default=0) < 10, method
