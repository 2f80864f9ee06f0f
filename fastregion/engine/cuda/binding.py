"""Loading the compiled kernels, and launching them on a tensor's device and torch's current stream there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

REINSTALL = "reinstall from the source folder with: FASTREGION_CUDA=ON pip install --force-reinstall --no-deps ."


class CudaUnavailableError(RuntimeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"fastregion cannot work on CUDA tensors: {reason}")


def load() -> ModuleType:
    try:
        return import_module("fastregion._cuda")
    except ModuleNotFoundError:
        raise CudaUnavailableError(f"it was installed without its kernels. On Linux with g++, {REINSTALL}") from None
    except ImportError as error:
        raise CudaUnavailableError(f"its kernels do not load ({error}). To mend that, {REINSTALL}") from None


@cache
def kernels_for(device: int) -> ModuleType:
    """Give the kernels, once they are known to run on this device."""
    kernels = load()
    problem, major = kernels.probe((device, 0)), kernels.CUDA_VERSION // 1000
    if problem in ("cudaErrorInsufficientDriver", "cudaErrorUnsupportedPtxVersion"):
        raise CudaUnavailableError(
            f"its kernels were built with CUDA {major}, and the NVIDIA driver is missing or too old for them. Update "
            f"the driver, or put an nvcc that suits it on PATH and {REINSTALL}"
        )
    if problem == "cudaErrorNoKernelImageForDevice":
        raise CudaUnavailableError("its kernels were not built for this GPU. They need compute capability 7.5 or more.")
    if problem:
        raise CudaUnavailableError(f"CUDA reports {problem}.")
    return kernels


def stream_handle() -> int:
    return torch.cuda.current_stream().cuda_stream


class Gpu(NamedTuple):
    """One call's way to a device. Each of the kernels takes `stream` first."""

    kernels: Any
    stream: tuple[int, int]
    device: torch.device

    def empty(self, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.int64, device=self.device)

    def counts(self, items: int) -> Tensor:
        """Give room for a kernel to write a zero and then each item's count, ready for `cumsum_`."""
        return self.empty(items + 1) if items else self.zeros(1)

    def send(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).contiguous().to(self.device, non_blocking=True)


@contextmanager
def gpu_of(tensor: Tensor) -> Iterator[Gpu]:
    index = tensor.get_device()
    with torch.cuda.device(index):
        yield Gpu(kernels_for(index), (index, stream_handle()), tensor.device)
