"""The CUDA kernels, their launch code and their binding, built for the host."""

import os
import subprocess
import sys
import sysconfig
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

HERE = Path(__file__).parent
OUT = HERE.parents[1] / "build" / f"emulator-{sys.implementation.cache_tag}"


def build():
    import pybind11

    OUT.mkdir(parents=True, exist_ok=True)
    includes = f"-I'{pybind11.get_include()}' -I'{sysconfig.get_path('include')}'"
    out = os.path.relpath(OUT, HERE)
    subprocess.run(["make", "-sC", HERE, f"-j{os.cpu_count()}", f"OUT={out}", f"INCLUDES={includes}"], check=True)


def is_sanitized():
    return "libasan" in os.environ.get("LD_PRELOAD", "")


def sanitized_environment():
    """AddressSanitizer must be loaded before Python, so that it guards the memory that torch allocates."""
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # Fresh memory is filled with rubbish, as a GPU's is.
    options = "detect_leaks=0:detect_stack_use_after_return=0:max_malloc_fill_size=16777216:malloc_context_size=0"
    return os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}


@cache
def load():
    spec = spec_from_file_location("emulated._cuda", OUT / "_cuda.so")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
