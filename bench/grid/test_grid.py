"""Every way of every cell, a cell to a group."""

from functools import lru_cache

import pytest

from bench.grid.cells import CELLS
from bench.grid.ways import BARE, CHECK, OURS, PEER
from tests.shared import needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")]


@lru_cache(maxsize=1)
def ways_of(name):
    return CELLS[name].make()


@pytest.mark.benchmark(min_rounds=3, max_time=0.5)
@pytest.mark.parametrize(
    ("name", "way"),
    [(name, way) for name in CELLS for way in (OURS, PEER, BARE) if way != PEER or not name.startswith("backward")],
)
def test_cell(benchmark, name, way):
    ways = ways_of(name)
    result = (call := ways[way])()
    if way == PEER and CHECK in ways:
        ways[CHECK](ways[OURS](), result)
    del result
    benchmark.group = name
    benchmark(call)
