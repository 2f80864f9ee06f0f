"""`build_graphs` beside the best assembled peer and a bare read. Each group's table gives the ratios."""

import cv2
import pytest
import torch

import fastregion as fr
from tests.shared import needs_shared, peers, real_maps

cv2.setNumThreads(1)
pytestmark = [
    needs_shared,
    pytest.mark.parametrize(("maps", "count"), [("faces_a", 8), ("faces_c", 8), ("brains_a", 1), ("brains_c", 1)]),
]
WAYS = {
    "fastregion": lambda probs, relation: fr.build_graphs(probs, relation=relation),
    "peer": lambda probs, relation: [peers().build_graph(sample, relation) for sample in probs.numpy()],
    "read": lambda probs, relation: probs.sum(),
}


@pytest.mark.parametrize("relation", ["minmax", "offset"])
@pytest.mark.parametrize(
    ("way", "threads"), [("fastregion", 1), ("fastregion", 2), ("peer", 1), ("read", 1), ("read", 2)]
)
def test_build(benchmark, maps, count, relation, way, threads):
    probs, _ = real_maps(maps, count)
    torch.set_num_threads(threads)
    WAYS[way](probs, relation)
    benchmark.group = f"{maps} x {count}, {relation}"
    benchmark(WAYS[way], probs, relation)
