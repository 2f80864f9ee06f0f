"""The real data, trained CNNs and peers, which lie outside the project in `../shared` or `$FASTREGION_SHARED`."""

import os
import runpy
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

FOLDER = Path(os.environ.get("FASTREGION_SHARED", Path(__file__).parents[2] / "shared"))
needs_shared = pytest.mark.skipif(not (FOLDER / "peers.py").exists(), reason=f"the real data is not in {FOLDER}")


@cache
def peers():
    return SimpleNamespace(**runpy.run_path(str(FOLDER / "peers.py")))


@cache
def networks():
    return SimpleNamespace(**runpy.run_path(str(FOLDER / "cnn/networks.py")))


@cache
def real_maps(name, count, split="test"):
    """Give the first probability maps of a trained CNN, as one batch, and their true labels."""
    _, probs, labels = zip(*islice(networks().maps(name, split), count), strict=True)
    return torch.stack(probs), torch.stack(labels)
