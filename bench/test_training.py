"""A U-Net's training step: alone, with GNN-blocks, and with the graphs and the refiner's GNN."""

import pytest
import torch

import fastregion as fr
from bench.grid.maps import untrained
from tests.shared import needs_shared, real_maps

pytestmark = needs_shared


def make_network(name, classes):
    return fr.models.create(name, spatial_dims=2, in_channels=3, num_classes=classes).to(
        memory_format=torch.channels_last
    )


def time_steps(benchmark, model, loss_of, is_mixed):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-9, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=is_mixed):
            loss = loss_of()
        loss.backward()
        optimizer.step()

    benchmark.pedantic(step, rounds=7, warmup_rounds=1)


@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize("name", ["unet", "gnn-unet"])
def test_blocks(benchmark, name, precision):
    network, images, truth = (
        make_network(name, 11),
        torch.randn(4, 192, 240, 3).movedim(-1, 1),
        torch.randint(11, (4, 192, 240)),
    )
    benchmark.group = f"a step on 4 street scenes, precision {precision}"
    time_steps(benchmark, network, lambda: fr.models.pixel_loss(network(images), truth), precision == "bf16")


@pytest.mark.benchmark(group="a step on 2 faces, and what the graphs and the GNN add to it")
def test_step(benchmark):
    unet, images, truth = (
        make_network("unet", 9),
        torch.randn(2, 512, 352, 3).movedim(-1, 1),
        real_maps("faces_a", 2)[1],
    )
    time_steps(benchmark, unet, lambda: fr.models.pixel_loss(unet(images), truth), False)


@pytest.mark.benchmark(group="a step on 2 faces, and what the graphs and the GNN add to it")
@pytest.mark.parametrize("maps", ["faces_a", "faces_patch", "untrained"])
@pytest.mark.parametrize("method", ["auto", "paper"])
def test_node_loss(benchmark, method, maps):
    """Timed apart, since it is less than a whole step varies by."""
    probs, truth = real_maps("faces_a" if maps == "untrained" else maps, 2)
    logits = (untrained(2) if maps == "untrained" else probs).log().requires_grad_()
    refiner = fr.Refiner.untrained(truth, num_classes=9, method=method)
    time_steps(benchmark, refiner, lambda: refiner.loss(logits, truth), False)
