"""scikit-build-core, with nvcc from PyPI on a Linux machine that has no usable one."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import distribution
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"
OLDEST_NVCC = (11, 8)  # the first with sm_90


def _is_wanted() -> bool:
    is_supported = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
    return is_supported and os.environ.get("FASTREGION_CUDA") != "OFF"


def _has_system_nvcc() -> bool:
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc"))
    release = nvcc and re.search(r"release (\d+)\.(\d+)", subprocess.check_output([nvcc, "--version"], text=True))
    return tuple(map(int, release.groups())) >= OLDEST_NVCC if release else False


def _with_toolkit(hook: Callable[..., list[str]]) -> Callable[..., list[str]]:
    return lambda config_settings=None: hook(config_settings) + [TOOLKIT] * (_is_wanted() and not _has_system_nvcc())


def _with_nvcc(hook: Callable[..., str]) -> Callable[..., str]:
    def run(*arguments: Any, **options: Any) -> str:
        if not _is_wanted():
            os.environ["FASTREGION_CUDA"] = "OFF"
        elif not _has_system_nvcc():
            toolkit = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")
            os.environ["CUDACXX"] = f"{toolkit}/bin/nvcc"
            # That nvcc looks for its libraries in lib64, but the wheels put them in lib.
            os.environ["CUDAFLAGS"] = f"-L{toolkit}/lib {os.environ.get('CUDAFLAGS', '')}"
        return hook(*arguments, **options)

    return run


get_requires_for_build_wheel = _with_toolkit(build.get_requires_for_build_wheel)
get_requires_for_build_editable = _with_toolkit(build.get_requires_for_build_editable)
build_wheel = _with_nvcc(build.build_wheel)
build_editable = _with_nvcc(build.build_editable)
