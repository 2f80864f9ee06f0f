import numpy as np
import pytest
import torch
from scipy.special import softmax

from fastregion.models import CRF


@pytest.mark.parametrize("shape", [(7, 13), (3, 4, 8)])
def test_it_is_mean_field_over_all_pairs(shape):
    torch.manual_seed(0)
    crf, logits = CRF(len(shape), size=5).double(), torch.randn(1, 3, *shape, dtype=torch.float64)
    crf.log_widths.data.uniform_(-0.5, 1)
    crf.weight.data.fill_(2.5)

    def kernel(offsets):
        gaussian = np.exp(-np.square(offsets / crf.log_widths.detach().exp().numpy()).sum(-1) / 2)
        return gaussian * (np.abs(offsets) <= 2).all(-1) * offsets.any(-1)

    points, window = np.argwhere(np.ones(shape)), np.argwhere(np.ones([5] * len(shape))) - 2
    scores = unary = logits.numpy().reshape(3, -1)
    for _ in range(5):
        scores = unary + 2.5 * softmax(scores, 0) @ kernel(points[:, None] - points) / kernel(window).sum()
    np.testing.assert_allclose(crf(logits).detach().reshape(3, -1), scores)


def test_one_channel_is_the_difference_of_two():
    logits = torch.randn(2, 1, 9, 9)
    both = CRF(2)(torch.cat([torch.zeros_like(logits), logits], 1))
    torch.testing.assert_close(CRF(2)(logits), both[:, 1:] - both[:, :1])


def test_gradients():
    assert torch.autograd.gradcheck(CRF(2, 3, 2).double(), torch.randn(1, 2, 4, 3).double().requires_grad_())
