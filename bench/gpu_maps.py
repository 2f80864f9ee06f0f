"""Maps for the GPU benchmarks. `python -m bench.gpu_maps` packs real ones for a machine that lacks the data.

The kernels' work depends on the regions and not on the values, so only the CNNs' label maps are kept.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from tests.shared import real_maps

PACK = Path(__file__).parents[1] / "build/gpu-maps.npz"
KINDS = {"faces": ("faces_a", 32, 9, (512, 352)), "brains": ("brains_c", 1, 15, (140, 175, 140))}


@cache
def label_maps(kind):
    if PACK.exists():
        return torch.from_numpy(np.load(PACK)[kind])
    _, count, classes, shape = KINDS[kind]
    coarse = torch.randn(count, classes, *[4] * len(shape), generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.interpolate(coarse, shape, mode="bilinear" if len(shape) == 2 else "trilinear").argmax(1)


def probabilities(kind, count, device):
    labels, classes = label_maps(kind).to(device).long(), KINDS[kind][2]
    labels = labels[torch.arange(count) % len(labels), None]
    return torch.rand(count, classes, *labels.shape[2:], device=device).scatter_(1, labels, 5).softmax(1)


if __name__ == "__main__":
    PACK.parent.mkdir(exist_ok=True)
    maps = {kind: real_maps(name, count)[0].argmax(1).byte().numpy() for kind, (name, count, *_) in KINDS.items()}
    np.savez_compressed(PACK, **maps)
