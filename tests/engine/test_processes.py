"""The engine in threads, forks, long loops and fresh processes."""

import gc
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import fastregion as fr
from tests.examples import assert_same_graphs, smooth_logits

BATCHES = [smooth_logits(seed, 2, 3, (40, 60), 4).softmax(1) for seed in range(8)]


@pytest.mark.large
def test_calls_from_several_threads(device, threads):
    threads(3)
    batches = [batch.to(device) for batch in BATCHES] * 4
    with ThreadPoolExecutor(4) as pool:
        for graphs, batch in zip(pool.map(fr.build_graphs, batches), batches, strict=True):
            assert_same_graphs(graphs, fr.build_graphs(batch))


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_calls_from_forked_workers(threads):
    threads(3)
    expected = [fr.build_graphs(batch) for batch in BATCHES]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(BATCHES, None, collate_fn=fr.build_graphs, **options)
    for graphs, reference in zip(loader, expected, strict=True):
        assert_same_graphs(graphs, reference)


@pytest.mark.large
def test_nothing_is_kept_from_call_to_call(device):
    batch = BATCHES[0][:1, :, :8].to(device).requires_grad_()

    def held_after(calls):
        for _ in range(calls):
            fr.build_graphs(batch).x.sum().backward()
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + torch.cuda.memory_allocated()

    held_after(1)
    tracemalloc.start()
    try:
        before = held_after(200)
        assert held_after(10_000) - before < 100_000  # less than one small object a call
    finally:
        tracemalloc.stop()


@pytest.fixture
def engine_copy(tmp_path):
    """The CPU engine's folder, in a copy of the package that has never run."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fr.__file__).parent, tmp_path / "fastregion", ignore=ignored) / "engine/cpu"


def printed_by_copy(folder, expression, cache):
    script = f"""
import sys
sys.meta_path = [finder for finder in sys.meta_path if "ScikitBuild" not in type(finder).__name__]
import torch, fastregion as fr
assert fr.__file__.startswith({str(folder)!r})
ones = torch.ones(1, 1, 7, 7)
print({expression}.tolist())
"""
    caches = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(folder / cache))
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=os.environ | caches, text=True)


def test_first_use_under_torch_compile_with_nowhere_to_cache(tmp_path, engine_copy):
    # Files where the cache folders would go block even root, whom permissions do not.
    (engine_copy / "__pycache__").touch()
    (tmp_path / "blocked").touch()
    model = 'torch.compile(lambda ones: fr.find_regions(ones * 1, num_classes=2).area * 2, backend="eager")'
    assert printed_by_copy(tmp_path, f"{model}(ones)", "blocked") == "[98]\n"


def test_an_upgrade_that_renames_a_type_does_not_read_the_old_cache(tmp_path, engine_copy):
    areas = "fr.find_regions(ones, num_classes=2).area"
    assert printed_by_copy(tmp_path, areas, "cache") == "[49]\n"
    for path in engine_copy.glob("*.py"):
        path.write_text(path.read_text().replace("Rows", "Lines"))
    assert printed_by_copy(tmp_path, areas, "cache") == "[49]\n"
