"""One contract for every network."""

import socket

import pytest
import torch

from fastregion import models

EVERY = [(name, ndim) for name, kind in models.NETWORKS.items() for ndim in kind.spatial_dims]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionRefusedError("asked for a download")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr("timm.models._builder.load_pretrained", refuse)


@pytest.mark.parametrize(("name", "ndim"), EVERY)
def test_any_size_gives_logits_and_every_weight_a_gradient(name, ndim):
    network = models.create(name, spatial_dims=ndim, in_channels=2, num_classes=5, pretrained=False, width=4)
    for samples, shape in (1, (3, 37, 21)), (2, (32, 32, 32)):
        logits = network(torch.randn(samples, 2, *shape[-ndim:]))
        assert logits.shape == (samples, 5, *shape[-ndim:])
    logits.square().mean().backward()
    assert logits.min() < 0
    assert [key for key, weights in network.named_parameters() if weights.grad is None] == []


@pytest.mark.parametrize("name", ["pspnet", "efficientnet"])
def test_encoders_are_pretrained_by_default(name):
    with pytest.raises(ConnectionRefusedError):
        models.create(name, spatial_dims=2, in_channels=3, num_classes=2)


def test_gradients_of_the_coarsest_level_under_autocast():
    torch.manual_seed(0)
    network = models.create("unet", spatial_dims=3, in_channels=1, num_classes=2)
    level, x = network.network.down_4.convs.conv_1.conv, torch.randn(8, 256, 2, 2, 2)
    (expected,) = torch.autograd.grad(level(x).square().sum(), level.weight)
    for _ in range(3):
        [torch.full((2**power,), torch.nan) for power in range(8, 23)]  # what memory that is not cleared will hold
        with torch.autocast("cpu"):
            (gradient,) = torch.autograd.grad(level(x).square().sum(), level.weight)
        assert (gradient - expected).norm() < 0.05 * expected.norm()


def test_gnn_unet_has_a_block_in_each_skip():
    network = models.create("gnn-unet", spatial_dims=2, in_channels=1, num_classes=2)
    assert sum(isinstance(module, models.GNNBlock) for module in network.modules()) == 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("segnet", {}, "Choose one of unet"),
        ("unetr", {}, "does not work in 2D"),
        ("pspnet", {"spatial_dims": 3}, "does not work in 3D"),
        ("unet", {"pretrained": True}, "no pretrained weights"),
        ("unet", {"num_classes": 0}, "num_classes is 0"),
        ("unetr", {"spatial_dims": 3, "img_size": 40}, "multiple of 16"),
    ],
)
def test_errors(name, options, message):
    with pytest.raises(ValueError, match=message):
        models.create(name, **{"spatial_dims": 2, "in_channels": 1, "num_classes": 2} | options)
