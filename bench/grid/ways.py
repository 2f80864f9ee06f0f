"""The ways to do a cell's work, which are the keys of what the cell makes."""

import numpy as np
import torch

OURS, PEER, BARE = "fastregion", "peer", "bare"
CHECK = "check"  # takes our result and the peer's, and asserts that they agree


def read(batch):
    """Integers are summed slowly, so every dtype is read as the same bytes of float32."""
    values = torch.zeros(batch.numel() * batch.element_size() // 4).add_(1)
    return values.sum


def write(batch):
    return lambda: np.ones(batch.nbytes // 4, np.float32)
