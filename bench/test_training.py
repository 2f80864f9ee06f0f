"""A U-Net's training step: alone, with GNN-blocks, and with the graphs and the refiner's GNN."""

import pytest
import torch

import fastregion as fr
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

    benchmark.pedantic(step, rounds=15, warmup_rounds=2)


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


@pytest.mark.parametrize("maps", ["faces_a", "faces_patch", "untrained"])
@pytest.mark.parametrize("way", ["alone", "auto", "paper"])
def test_joint(benchmark, way, maps):
    """A trained CNN's logits are added to the U-Net's, so that the regions are real ones."""
    probs, truth = real_maps("faces_a" if maps == "untrained" else maps, 2)
    torch.manual_seed(0)
    unet, logits = make_network("unet", 9), probs.log().contiguous(memory_format=torch.channels_last)
    images = torch.nn.functional.conv2d(probs, torch.randn(3, 9, 1, 1)) + torch.randn(2, 3, *truth.shape[1:]) / 20
    images = images.contiguous(memory_format=torch.channels_last)
    if maps != "untrained":
        unet.register_forward_hook(lambda module, inputs, output: logits.add(output, alpha=1e-4))
    benchmark.group = f"a step on 2 faces, {maps}"
    if way == "alone":
        time_steps(benchmark, unet, lambda: fr.models.pixel_loss(unet(images), truth), False)
    else:
        model = fr.models.EndToEnd(unet, fr.Refiner.untrained(truth, num_classes=9, method=way))
        time_steps(benchmark, model, lambda: model(images, truth).total, False)
