"""The CUDA engine beside CuPy, the CPU engine, a bare read and a U-Net's step. `make gpu-check` runs it.

With FASTREGION_REHEARSE=1 it runs small on the CPU, which proves the script and says nothing of a GPU.
"""

import os
from itertools import pairwise

import pytest
import torch
from torch import nn

import fastregion as fr
from bench import gpu_peer
from bench.gpu_maps import probabilities

REHEARSE = bool(os.environ.get("FASTREGION_REHEARSE"))
DEVICE = torch.device("cpu" if REHEARSE else "cuda")
pytestmark = pytest.mark.skipif(not REHEARSE and not torch.cuda.is_available(), reason="there is no GPU")


def maps(kind, count):
    if REHEARSE:
        return probabilities(kind, 1, DEVICE)[(..., *[slice(None, None, 4)] * (2 if kind == "faces" else 3))]
    return probabilities(kind, count, DEVICE)


def peer(probs, relation):
    xp, _ = gpu_peer.libraries(probs.is_cuda)
    return [gpu_peer.build_graph(xp.from_dlpack(sample), relation) for sample in probs]


def measure(benchmark, group, function, *arguments):
    def run():
        function(*arguments)
        getattr(torch, DEVICE.type).synchronize()

    run()
    benchmark.group = group
    benchmark(run)


WAYS = {
    "fastregion": lambda probs, relation: fr.build_graphs(probs, relation=relation),
    "peer": peer,
    "host": lambda probs, relation: fr.build_graphs(probs.cpu(), relation=relation).to(DEVICE),
    "read": lambda probs, relation: probs.sum(),
}
BATCHES = [(*batch, way) for batch in [("faces", 1), ("faces", 32), ("brains", 2)] for way in WAYS]
BATCHES += [(*batch, way) for batch in [("faces", 160), ("brains", 5)] for way in ("fastregion", "read")]  # 1 GB


@pytest.mark.parametrize("relation", ["minmax", "offset"])
@pytest.mark.parametrize(("kind", "count", "way"), BATCHES)
def test_build(benchmark, kind, count, way, relation):
    torch.set_num_threads(os.cpu_count())
    measure(benchmark, f"{kind} x {count}, {relation}", WAYS[way], maps(kind, count), relation)


@pytest.mark.parametrize("relation", ["minmax", "offset"])
@pytest.mark.parametrize("kind", ["faces", "brains"])
def test_the_peer_does_the_same_job(kind, relation):
    probs = maps(kind, 1)
    graphs = fr.build_graphs(probs, relation=relation)
    for ours, theirs in zip((graphs.x, graphs.area, graphs.edge_attr), peer(probs, relation)[0], strict=True):
        theirs = torch.from_dlpack(theirs).to(ours.dtype)
        torch.testing.assert_close(ours.sort(0).values, theirs.sort(0).values, rtol=1e-4, atol=1e-4)


class UNet(nn.Module):
    """The usual U-Net of width 32, as the paper uses on faces."""

    def __init__(self, classes, widths=(32, 64, 128, 256, 512)):
        super().__init__()

        def block(inputs, outputs):
            layers = [
                (nn.Conv2d(size, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())
                for size in (inputs, outputs)
            ]
            return nn.Sequential(*layers[0], *layers[1])

        self.down = nn.ModuleList(block(*sizes) for sizes in pairwise((3, *widths)))
        self.up = nn.ModuleList(block(deep + skip, skip) for deep, skip in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([nn.functional.interpolate(x, skip.shape[2:]), skip], 1))
        return self.head(x)


@pytest.mark.parametrize("way", ["fastregion", "unet"])
def test_training_step(benchmark, way):
    logits = maps("faces", 8).log().requires_grad_()
    truth, images = logits.argmax(1), torch.rand_like(logits[:, :3])
    unet = UNet(logits.shape[1]).to(DEVICE)
    optimizer = torch.optim.AdamW(unet.parameters())

    def graphs_step():
        graphs = fr.build_graphs(logits, logits=True, target=truth)
        torch.autograd.grad(fr.node_loss(graphs.x, graphs), logits)

    def unet_step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(unet(images), truth).backward()
        optimizer.step()

    measure(benchmark, "training step, faces x 8", unet_step if way == "unet" else graphs_step)
