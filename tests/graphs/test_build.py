import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import fastregion as fr
from tests.examples import assert_same_graphs, batches, check_graphs, close, same, smooth_logits
from tests.shared import needs_shared, peers, real_maps

RELATIONS = ["minmax", "offset", "hausdorff"]


@pytest.mark.parametrize("relation", RELATIONS)
@given(batches(blurs=(1, 2, 4)), st.sampled_from([None, 1, 7.5]), st.sampled_from([None, 0, 0.1237, 0.4519, 0.8131]))
def test_edges_equal_the_reference(device, threads, relation, drawn, scale, radius):
    batch, options = drawn
    assume(len(fr.find_regions(batch.to(device), **options)) < 60)
    threads(2)
    check_graphs(batch.to(device), relation, scale, radius and radius * (7.5 if scale else 1), **options)


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("shape", [(90, 70), (14, 18, 20)])
def test_edges_of_regions_with_many_runs(device, relation, shape):
    logits = smooth_logits(3, 1, 4, shape, blur=8 if len(shape) == 2 else 2.5).to(device)
    graphs = check_graphs(logits, relation, logits=True, min_size=5, spacing=(2.5, 0.7, 1.1)[: len(shape)])
    assert graphs.num_edges >= 20


@pytest.mark.parametrize("relation", RELATIONS)
def test_a_list_of_different_sizes(device, relation):
    samples = [smooth_logits(seed, 1, 3, (8 + seed, 30 - seed))[0].to(device) for seed in range(3)]
    check_graphs(samples, relation, logits=True, min_size=3)


def test_the_batch_is_what_pyg_would_make(device):
    logits = smooth_logits(0, 4, 3, (12, 20)).to(device)
    logits[1::2] = smooth_logits(0, 2, 3, (12, 20), blur=0).to(device)
    graphs = fr.build_graphs(logits, logits=True, min_size=30, connectivity=1, target=logits.argmax(1))
    samples = graphs.to_data_list()
    assert [sample.num_nodes > 0 for sample in samples] == [True, False, True, False]
    expected = Batch.from_data_list([Data(**sample.to_dict()) for sample in samples])
    assert_same_graphs(graphs, expected)
    assert type(graphs) is type(expected)
    assert len(graphs) == graphs.num_graphs == 4
    for private in "_slice_dict", "_inc_dict":
        torch.testing.assert_close(getattr(graphs, private), getattr(expected, private), check_device=False)
    assert_same_graphs(graphs[2], expected[2])
    assert_same_graphs(next(iter(DataLoader(samples, batch_size=4))), expected)
    assert_same_graphs(copy.deepcopy(graphs).to("cpu")[2], expected[2])
    torch.save(graphs, file := io.BytesIO())
    file.seek(0)
    assert_same_graphs(torch.load(file, weights_only=False)[2], expected[2])


@needs_shared
@pytest.mark.large
@pytest.mark.parametrize("relation", ["minmax", "offset"])
@pytest.mark.parametrize(("name", "count"), [("faces_a", 4), ("faces_c", 4), ("brains_c", 1)])
def test_real_maps_equal_the_peers(device, relation, name, count):
    probs, _ = real_maps(name, count)
    for graph, sample in zip(fr.build_graphs(probs.to(device), relation=relation).to_data_list(), probs, strict=True):
        expected = peers().build_graph(sample.numpy(), relation)
        for field in "pred", "area", "edge_index":
            same(graph[field], getattr(expected, field))
        for field in "x", "pos", "edge_attr":
            close(graph[field], getattr(expected, field), 1e-5)


def test_node_loss_is_cross_entropy_over_labelled_nodes():
    graphs, scores = Data(y=torch.tensor([1, -100, 0])), torch.tensor([[0.0, 1], [9, 0], [0, 0]])
    close(fr.node_loss(scores, graphs), np.float32((np.log1p(np.exp(-1)) + np.log(2)) / 2))
    close(fr.node_loss(scores.log_softmax(1).half(), graphs), fr.node_loss(scores, graphs), 1e-3)


@pytest.mark.parametrize("min_size", [1, 1000])
def test_a_step_with_no_labelled_region_has_a_loss_of_zero(device, min_size):
    logits = smooth_logits(0, 2, 3, (8, 8)).to(device).requires_grad_()
    void = torch.full((2, 8, 8), 255, device=device)
    graphs = fr.build_graphs(logits, logits=True, min_size=min_size, target=void, ignore_index=255)
    loss = fr.node_loss(graphs.x, graphs)
    loss.backward()
    assert loss.item() == 0
    assert not logits.grad.any()


@pytest.mark.large
@pytest.mark.parametrize("unit", [1e-30, 1e-8, 0.7, 1e8, 1e30])
@pytest.mark.parametrize("relation", ["minmax", "hausdorff"])
def test_distances_keep_their_precision_on_long_rows_in_any_unit(device, unit, relation):
    labels = torch.zeros(1, 1, 3, 100_000, dtype=torch.uint8)
    labels[..., 0, 70_001:70_004], labels[..., 2, 70_007:99_999] = 1, 2
    options = {"num_classes": 3, "min_size": 1, "skip_classes": [0], "spacing": (3 * unit, unit), "scale": unit}
    farthest = [np.hypot(6, 29_997)] * 2 if relation == "minmax" else [np.hypot(6, 6), np.hypot(6, 29_995)]
    found = fr.build_graphs(labels.to(device), relation=relation, **options).edge_attr.cpu()
    np.testing.assert_allclose(found, [[np.hypot(6, 4), far] for far in farthest], rtol=3e-7)
