"""Shapes and patterns that have broken other labellers."""

import numpy as np
import pytest
import torch

import fastregion as fr
from tests.examples import check_graphs, check_regions, close, same, smooth_labels, smooth_logits

WIDTHS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 513, 1023, 1025]


def label_graphs(labels, device, **options):
    labels = torch.as_tensor(labels, device=device)
    return fr.build_graphs(labels[None, None], **{"num_classes": int(labels.max()) + 1, "min_size": 1} | options)


@pytest.mark.parametrize("width", WIDTHS)
def test_widths_around_vector_and_warp_sizes(device, width):
    logits = smooth_logits(width, 2, 3, (3, width), blur=9).to(device)
    check_regions(logits.softmax(1), min_size=2)
    check_regions(logits.half(), logits=True, min_size=2)
    check_regions(logits.argmax(1, keepdim=True).byte(), num_classes=3, min_size=2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (1, 1, 1), (1, 7, 9), (7, 1, 9), (7, 9, 1), (40, 1, 1)])
def test_thin_shapes(device, shape):
    check_graphs(smooth_logits(0, 2, 3, shape).softmax(1).to(device), min_size=1)


def spiral(size):
    image, (y, x), (dy, dx) = np.zeros((size, size), np.int64), (0, 0), (0, 1)
    for length in [size - 1, *np.arange(size - 1, 0, -2).repeat(2)]:
        for _ in range(length):
            image[y, x] = 1
            y, x = y + dy, x + dx
        dy, dx = dx, -dy
    return image


def comb(size):
    image = np.indices((size, size))[1] % 2
    image[-1] = 1
    return image


PATTERNS = {
    "checkerboard": np.indices((37, 41)).sum(0) % 2,
    "3d checkerboard": np.indices((7, 9, 11)).sum(0) % 2,
    "noise": np.random.default_rng(0).integers(3, size=(40, 50)),
    "3d noise": np.random.default_rng(0).integers(6, size=(9, 11, 13)),
    "spiral": spiral(67),
    "comb": comb(70),
    "corners": np.eye(40, dtype=np.int64)[::-1].copy(),
    "3d corners": np.eye(9, dtype=np.int64)[None] * np.eye(9, dtype=np.int64)[:, :, None],
}


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("count", [1, 4])
def test_patterns(device, threads, name, count):
    threads(count)
    labels = torch.from_numpy(PATTERNS[name]).to(device)
    probs = torch.nn.functional.one_hot(labels).movedim(-1, 0)[None].float().contiguous()
    for connectivity in range(1, labels.ndim + 1):
        check_regions(probs, min_size=1, connectivity=connectivity)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_rows_of_one_class_each(device, threads, count):
    threads(count)
    rows = smooth_labels(count, 2, 2, (11, 13), blur=1.2)
    for connectivity in 1, 2, 3:
        check_regions(
            rows[:, None, ..., None].expand(-1, -1, -1, -1, 3).to(device),
            num_classes=2,
            min_size=1,
            connectivity=connectivity,
        )


def test_samples_never_join(device, threads):
    threads(5)
    found = fr.find_regions(torch.ones(3, 1, 2, 4, 8, device=device), num_classes=2)
    assert found.area.tolist() == [64, 64, 64]


def test_min_size_and_radius_are_exact(device):
    labels = [[1, 1, 1, 0, 2, 2, 0, 0, 3, 3, 3]]
    options = {"min_size": 3, "relation": "offset", "scale": 1}
    assert label_graphs(labels, device, **options).pred.tolist() == [1, 3]
    assert label_graphs(labels, device, radius=8, **options).num_edges == 0
    assert label_graphs(labels, device, radius=8.00001, **options).num_edges == 2
    options = {"skip_classes": [0], "scale": 1}
    assert label_graphs([[1, 0, 0, 2, 2]], device, radius=5, **options).num_edges == 0  # the norm of (3, 4)
    assert label_graphs([[1, 0, 0, 2, 2]], device, radius=5.00001, **options).num_edges == 2


@pytest.mark.parametrize("relation", ["minmax", "offset", "hausdorff"])
def test_no_cap_on_neighbours(device, relation):
    labels = torch.from_numpy(np.indices((12, 12)).sum(0) % 2).to(device)[None, None]
    graphs = check_graphs(labels, relation, scale=1, radius=8.3, num_classes=2, min_size=1, connectivity=1)
    assert graphs.edge_index[0].bincount().max() > 100


@pytest.mark.parametrize("relation", ["minmax", "hausdorff"])
def test_a_region_in_the_hole_of_another(device, relation):
    labels = torch.ones(1, 1, 21, 21, device=device)
    labels[..., 3:18, 3:18], labels[..., 8:12, 9:11] = 0, 2
    check_graphs(labels, relation, num_classes=3, min_size=1)


def test_the_farthest_pixel_may_lie_deep_inside_the_source(device):
    labels = np.pad(np.ones((21, 21), np.int64), 1)
    assert label_graphs(labels, device, relation="hausdorff", scale=1).edge_attr[1].tolist() == [1, 11]


def test_many_classes_of_which_most_never_occur(device):
    labels = smooth_labels(0, 2, 4, (6, 40))[:, None].to(device) * 99
    check_regions(labels, num_classes=300, min_size=3, median=3)
    check_regions(torch.zeros(2, 300, 6, 40, device=device).scatter_(1, labels, 5), logits=True, min_size=3)


@pytest.mark.parametrize("relation", ["minmax", "offset", "hausdorff"])
@pytest.mark.parametrize("radius", [None, 0.5])
@pytest.mark.parametrize("samples", [0, 2])
def test_no_region_and_no_sample(device, relation, radius, samples):
    probs, truth = torch.full((samples, 4, 3, 5), 0.25, device=device), torch.zeros(samples, 3, 5, device=device)
    graphs = fr.build_graphs(probs, relation=relation, radius=radius, target=truth)
    assert (graphs.x.shape, graphs.edge_index.shape, graphs.edge_attr.shape) == ((0, 4), (2, 0), (0, 2))
    assert graphs.num_graphs == len(graphs.to_data_list()) == samples
    found = fr.find_regions(probs, median=3)
    same(found.node_map(), np.full((samples, 3, 5), -1))
    assert found.touching()[0].shape == (2, 0)


def test_an_empty_list():
    assert fr.build_graphs([]).num_graphs == 0


def test_a_complete_graph_that_cannot_fit(device):
    labels = np.indices((110, 110)).sum(0) % 2
    with pytest.raises(ValueError, match=r"12,100 regions.*radius.*min_size"):
        label_graphs(labels, device, connectivity=1)


@pytest.mark.large
def test_a_radius_copes_with_very_many_regions(device):
    labels = np.indices((400, 400)).sum(0) % 2
    assert label_graphs(labels, device, connectivity=1, scale=1, radius=1.5).num_edges == 4 * 400 * 399
    with pytest.raises(ValueError, match="smaller radius"):
        label_graphs(labels, device, connectivity=1, radius=1.4)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_region_of_over_2_to_the_24_pixels(device, dtype):
    probs = torch.full((1, 1, 4100, 4100), 0.9, dtype=dtype, device=device)
    graphs = fr.build_graphs(probs)
    assert graphs.area.tolist() == [4100**2]
    close(graphs.pos, [[2049.5, 2049.5]])
    close(graphs.x[:, 1], [probs[0, 0, 0, 0].item()], 3e-6)


@pytest.mark.large
@pytest.mark.parametrize("axis", range(3))
def test_an_axis_longer_than_65535(device, axis):
    labels = torch.zeros(70_000, 2, 1, dtype=torch.uint8, device=device)
    labels[66_000:66_010], labels[69_990:] = 1, 2
    labels = labels.movedim(0, axis)[None, None]
    found = fr.find_regions(labels, num_classes=3, min_size=1, skip_classes=[0])
    assert found.box[..., axis].tolist() == [[66_000, 66_010], [69_990, 70_000]]
    assert found.pos[:, axis].tolist() == [66_004.5, 69_994.5]
    graphs = fr.build_graphs(labels, num_classes=3, min_size=1, skip_classes=[0], scale=1)
    close(graphs.edge_attr[0], [3981, np.hypot(3999, 1)])


@pytest.mark.large
def test_a_batch_of_over_2_to_the_31_elements(device):
    storage = torch.zeros(9, 1, 2**14, 2**14, dtype=torch.uint8, device=device)
    storage[-1, 0, -3:, -20:] = 1
    found = fr.find_regions(storage, num_classes=2)
    assert found.area.tolist() == [2**28] * 8 + [2**28 - 60, 60]
    assert found.box[-1].tolist() == [[2**14 - 3, 2**14 - 20], [2**14, 2**14]]


def test_a_sample_past_the_limit_is_refused(device):
    with pytest.raises(ValueError, match="2,147,483,647 pixels"):
        fr.build_graphs(torch.zeros(1, device=device).expand(1, 1, 2**16, 2**15))
