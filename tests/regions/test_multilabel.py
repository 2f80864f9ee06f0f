"""Classes that overlap."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fastregion as fr
from tests import reference
from tests.examples import close, same, seeds, smooth_logits

shapes = st.tuples(st.integers(1, 9), st.integers(1, 20)) | st.tuples(*[st.integers(1, 6)] * 3)


def plain_nodes(logits, min_size=2, skipped=()):
    """Give each node's sample, class and mask."""
    return [
        (at, label, torch.from_numpy(nodes == node))
        for at, sample in enumerate(logits.detach().numpy() > 0)
        for label, mask in enumerate(sample)
        if label not in skipped
        for nodes in [reference.node_map(mask, min_size=min_size, skip_classes=[0])]
        for node in range(nodes.max() + 1)
    ]


@given(shapes, seeds, st.integers(1, 3), st.booleans(), st.sampled_from([(), (0,)]))
def test_nodes_and_gradients_equal_the_reference(device, shape, seed, channels, is_logits, skipped):
    logits, truth = smooth_logits(seed, 2, channels, shape), smooth_logits(seed // 2, 2, channels, shape) > 0
    nodes = plain_nodes(logits, skipped=skipped)
    assume(nodes)
    probs, batch = logits.requires_grad_().sigmoid(), logits if is_logits else logits.sigmoid()
    options = {"logits": is_logits, "multilabel": True, "min_size": 2, "skip_classes": skipped}
    found = fr.find_regions(batch.to(device), target=truth.to(device), **options)
    assert list(zip(found.batch.tolist(), found.pred.tolist(), strict=True)) == [node[:2] for node in nodes]
    maps = torch.full(logits.shape, -1)
    for node, (at, label, mask) in enumerate(nodes):
        maps[at, label, mask] = node
    same(found.node_map(), maps)
    same(found.y, torch.stack([truth[at][:, mask].float().mean(1) > 0.5 for at, _, mask in nodes]))
    x = torch.stack([probs[at][:, mask].mean(1) for at, _, mask in nodes])
    close(found.x, x.detach())
    close(
        found.pool(logits.to(device), "max"),
        torch.stack([logits[at][:, mask].amax(1) for at, _, mask in nodes]).detach(),
    )
    torch.testing.assert_close(*(torch.autograd.grad(one.square().sum(), logits) for one in (found.x, x)))
    same(found[1].area, [int(mask.sum()) for at, _, mask in nodes if at == 1])


@given(shapes, seeds)
def test_edges_between_layers(device, shape, seed):
    logits = smooth_logits(seed, 2, 3, shape)
    nodes, gaps = plain_nodes(logits), {}
    for (one, (at, _, mask)), (other, (other_at, _, other_mask)) in combinations(enumerate(nodes), 2):
        if at == other_at:
            gaps[one, other] = gaps[other, one] = cdist(mask.nonzero(), other_mask.nonzero()).min()
    found = fr.find_regions(logits.to(device), logits=True, multilabel=True, min_size=2)
    for edges, options, reach in ("complete", {}, np.inf), ("touching", {}, 1), ("within", {"distance": 2}, 2):
        graphs, pairs = found.graph(edges, scale=1, **options), sorted(pair for pair in gaps if gaps[pair] <= reach)
        same(graphs.edge_index.T, np.reshape(pairs, (-1, 2)))
        close(graphs.edge_attr[:, 0], [gaps[pair] for pair in pairs])


def test_nested_masks(device):
    masks = torch.tensor([[[[1, 1, 1, 0, 0]], [[0, 1, 0, 1, 0]]]], device=device).bool()
    found = fr.find_regions(masks, multilabel=True, target=masks)
    assert found.overlap(found)[0].T.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [2, 2]]
    assert [one.tolist() for one in found.touching()] == [[[0, 0, 1, 2], [1, 2, 0, 0]], [0, 1, 0, 1]]
    assert found.relabel(torch.tensor([1, 0, 1], device=device)).tolist() == [[[[1, 1, 1, 0, 0]], [[0, 0, 0, 1, 0]]]]
    loss = fr.node_loss(torch.tensor([[9.0, -9], [9, 9], [-9, 9]], device=device), found.graph())
    assert loss.item() == pytest.approx(np.log1p(np.exp(-9)), rel=1e-2)


def test_a_target_needs_a_mask_for_each_channel():
    with pytest.raises(ValueError, match="a mask for each channel"):
        fr.find_regions(torch.rand(1, 2, 4, 4), multilabel=True, target=torch.zeros(1, 1, 4, 4))
