"""Build offline, test and benchmark on a GPU, and write one JSON file, within ten minutes: `make gpu-check`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch

from bench.gpu_maps import PACK

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# These need none of the extras, which a machine with a GPU may lack.
PARTS = "engine", "graphs", "inputs", "metrics", "refine", "regions", "test_losses.py", "models/test_end_to_end.py"
TESTS = [f"tests/{part}" for part in PARTS]


def run(name, seconds, command, **environment):
    """Each step has its own share of the ten minutes, so that one that hangs does not cost the others."""
    start = time.monotonic()
    limited = ["timeout", "--signal=INT", "--kill-after=5", str(seconds), *command]
    done = subprocess.run(
        limited, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(f"{name}: exit status {done.returncode}\n{done.stdout[-1500:]}", flush=True)
    return {"status": done.returncode, "seconds": round(time.monotonic() - start), "output": done.stdout[-30_000:]}


def medians(path):
    """Give each group's times in milliseconds, and each as a multiple of fastregion's."""
    groups = defaultdict(dict)
    for benchmark in json.loads(path.read_text())["benchmarks"]:
        groups[benchmark["group"]][benchmark["params"]["way"]] = benchmark["stats"]["median"] * 1000
    return {
        group: {way: {"ms": ms, "ratio": ms / times.get("fastregion", float("nan"))} for way, ms in times.items()}
        for group, times in groups.items()
    }


def check(folder, rehearse, result):
    steps = result["steps"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    steps["build"] = run("build", 100, [*pip, "--target", folder / "site", "."], FASTREGION_CUDA="ON")
    if steps["build"]["status"]:
        return
    shutil.copy(next(folder.glob("site/fastregion/_cuda*")), "fastregion")
    steps["tests"] = run("tests", 150, [*PYTEST, *TESTS, "-m", "emulated" if rehearse else "gpu"])
    for tool in ("memcheck", "synccheck") if shutil.which("compute-sanitizer") and not rehearse else ():
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=fastregion"]
        # Torch's cache would hide an overrun inside a larger block.
        options = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "FASTREGION_EXAMPLES": "10"}
        steps[tool] = run(
            tool, 90, [*sanitizer, *PYTEST, *TESTS, "-m", "gpu and not large", "-k", "not waits"], **options
        )
    timing = ["bench/test_gpu.py", "--benchmark-max-time=0.3", f"--benchmark-json={folder / 'times.json'}"]
    steps["benchmarks"] = run("benchmarks", 130, [*PYTEST, *timing], FASTREGION_REHEARSE="1" * rehearse)
    if (folder / "times.json").stat().st_size:
        result["times"] = medians(folder / "times.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="use the emulator and the CPU in place of a GPU")
    arguments = parser.parse_args()
    if not arguments.rehearse and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. To try the script without one, run make gpu-rehearsal.")
    result = {
        "device": "none: a rehearsal" if arguments.rehearse else torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "maps": "real" if PACK.exists() else "generated",
        "steps": {},
    }
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder), arguments.rehearse, result)
    finally:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(result, indent=1))
    sys.exit(any(step["status"] for step in result["steps"].values()))


if __name__ == "__main__":
    main()
