"""What a second thread gains, beside what it gains a bare read."""

import pytest
import torch

import fastregion as fr
from tests.shared import needs_shared, real_maps


@needs_shared
@pytest.mark.parametrize(("maps", "count"), [("faces_c", 8), ("brains_c", 1)])
@pytest.mark.parametrize("call", [fr.build_graphs, torch.sum], ids=["build_graphs", "read"])
@pytest.mark.parametrize("threads", [1, 2])
def test_threads(benchmark, maps, count, call, threads):
    probs, _ = real_maps(maps, count)
    torch.set_num_threads(threads)
    call(probs)
    benchmark.group = f"{maps} x {count}"
    benchmark(call, probs)
