"""The time of the first call, and extra memory as a share of the float32 input. Linux only: python -m bench.costs"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fastregion as fr
from tests.shared import real_maps

FIRST_CALL = """
import time, numba, torch, torch_geometric
probs = torch.randn(1, 9, 64, 64).softmax(1)
start = time.perf_counter()
import fastregion
fastregion.build_graphs(probs, min_size=3)
print(f"{time.perf_counter() - start:.2f} s")
"""


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def extra_bytes(function, *arguments, **options):
    function(*arguments, **options)
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse memory that is already counted
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    function(*arguments, **options)
    return peak_bytes() - before


def main():
    with tempfile.TemporaryDirectory() as cache:
        for name in "first call ever", "first call in a later process":
            print(name, end=": ", flush=True)
            subprocess.run([sys.executable, "-c", FIRST_CALL], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    for name, count in ("faces_c", 8), ("brains_c", 1):
        probs, _ = real_maps(name, count)
        forms = {
            "float32": (probs, {}),
            "float16": (probs.half(), {}),
            "channels last": (probs.movedim(1, -1).contiguous().movedim(-1, 1), {}),
            "logits": (probs.log(), {"logits": True}),
            "median 3": (probs, {"median": 3}),
        }
        for form, (batch, options) in forms.items():
            print(f"{name} x {count}, {form}: {extra_bytes(fr.build_graphs, batch, **options) / probs.nbytes:.1%}")


if __name__ == "__main__":
    main()
