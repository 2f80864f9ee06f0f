"""Which engines work here, and why not."""

import llvmlite.binding
import torch

from .cuda import binding


def engine_status() -> dict[str, str]:
    status = {"CPU engine": f"works ({llvmlite.binding.get_host_cpu_name()}, {torch.get_num_threads()} threads)"}
    try:
        version = binding.load().CUDA_VERSION
    except binding.CudaUnavailableError as error:
        return status | {"CUDA engine": str(error)}
    status["CUDA engine"] = f"built with CUDA {version // 1000}.{version % 1000 // 10}"
    if not torch.cuda.is_available():
        status["CUDA engine"] += ", but " + ("torch sees no GPU" if torch.version.cuda else "this torch has no CUDA")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        try:
            binding.kernels_for(index)
            verdict = "works"
        except binding.CudaUnavailableError as error:
            verdict = str(error)
        status[f"cuda:{index}"] = f"{torch.cuda.get_device_name(index)}: {verdict}"
    return status
