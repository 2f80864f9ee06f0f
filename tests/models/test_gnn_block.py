import pytest
import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import dense_to_sparse

from fastregion.models import GNNBlock

SHAPES = pytest.mark.parametrize("shape", [(1, 1), (7, 9), (131, 77), (3, 5, 4), (1, 90, 90), (21, 19, 33)])


@SHAPES
def test_each_output_sees_all_of_its_own_image_and_no_other(shape):
    torch.manual_seed(0)
    x = torch.randn(2, 3, *shape, requires_grad=True)
    output = GNNBlock(3, 5)(x)
    assert output.shape == (2, 5, *shape)
    for corner in 0, -1:
        (gradient,) = torch.autograd.grad(output[0, 0].flatten()[corner], x, retain_graph=True)
        assert gradient[0].any(0).all()
        assert not gradient[1].any()


def test_the_step_is_a_gcn_on_a_symmetric_graph():
    block, reference = GNNBlock(3, 5), GCNConv(64, 64, bias=False)
    reference.lin.weight = block.weight.weight
    features, shares = block.to_nodes(torch.randn(1, 3, 6, 7))
    adjacency = block.adjacency(features)
    torch.testing.assert_close(shares.sum(1), torch.ones(1, 42))
    torch.testing.assert_close(adjacency, adjacency.mT)
    assert ((adjacency > 0) & (adjacency <= 1))[0].equal(~torch.eye(32, dtype=torch.bool))
    torch.testing.assert_close(
        block.convolve(features, adjacency)[0], reference(features[0], *dense_to_sparse(adjacency[0]))
    )


@SHAPES
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(shape, dtype):
    torch.manual_seed(0)
    block, x = GNNBlock(3, 5), torch.randn(2, 3, *shape).to(dtype)
    with torch.autocast("cpu", dtype):
        mixed = block(x)
    torch.testing.assert_close(mixed.float(), block(x.float()), atol=0.02, rtol=0)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(2, 4, 8, 8\)"):
        GNNBlock(3, 5)(torch.zeros(2, 4, 8, 8))
