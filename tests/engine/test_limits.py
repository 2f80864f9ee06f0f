"""Input past a limit is refused before the memory for it is asked for."""

import sys
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import torch

import fastregion as fr
from tests.refine.test_auto import swapped_cases

resource = pytest.importorskip("resource")


@contextmanager
def memory_cap(megabytes):
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + megabytes * 10**6, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def squares(side):
    """Each pixel is a region."""
    return torch.tensor([[0, 1], [2, 3]], dtype=torch.uint8).repeat(1, 1, side // 2, side // 2)


CALLS = {
    "2,147,483,647 pixels": lambda: fr.build_graphs(torch.zeros(1).expand(1, 2, 2**16, 2**15)),
    "from 1 to 65535": lambda: fr.build_graphs(squares(2), num_classes=10**9),
    "360,000 regions, but with 3000 classes": lambda: fr.find_regions(squares(600), num_classes=3000, min_size=1),
    "over 100,000,000 edges. Pass a radius": lambda: fr.build_graphs(squares(600), num_classes=4, min_size=1),
    "smaller radius": lambda: fr.build_graphs(squares(600), num_classes=4, min_size=1, radius=0.5),
    "from 1 to 15": lambda: fr.build_graphs(squares(600), num_classes=4, median=1001),
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mapped memory against the cap")


@on_linux
@pytest.mark.parametrize("cause", CALLS)
def test_under_a_memory_cap(cause):
    fr.build_graphs(squares(2), num_classes=4, min_size=1, radius=1)  # compiling takes memory too
    with memory_cap(300):
        with pytest.raises(MemoryError):
            np.empty(10**9, np.uint8)
        with pytest.raises(ValueError, match=cause):
            CALLS[cause]()


def test_the_count_of_regions(device, monkeypatch):
    monkeypatch.setattr("fastregion.engine.contract.MAX_NODES", 16)
    assert len(fr.find_regions(squares(4).to(device), num_classes=4, min_size=1)) == 16
    with pytest.raises(ValueError, match=r"36 regions.*limit is 16"):
        fr.find_regions(squares(6).to(device), num_classes=4, min_size=1)


@on_linux
def test_noise_past_what_the_gnn_takes():
    refiner = fr.Refiner.untrained(swapped_cases(0, 2)[1], num_classes=4)
    logits = torch.zeros(1, 4, 1720, 1720).scatter_(1, squares(1720).long(), 1)
    refiner(logits[..., :4, :4])
    with memory_cap(1200), pytest.raises(ValueError, match=r"2,958,400 regions.*GNN takes 2,941,176"):
        refiner(logits)
