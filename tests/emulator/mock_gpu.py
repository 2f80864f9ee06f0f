"""Host tensors that claim to lie on a GPU, and keep its rules. It finds what mixing up host and device would break."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__int__", "__index__", "__float__", "cpu", "numpy"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "masked_select", "repeat_interleave", "unique_consecutive"}


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_mock_gpu")


def placed(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.untyped_storage().is_on_mock_gpu = True
    return result


class MockGpu(TorchFunctionMode):
    """`reads` gets the number of values of each read that would make the host wait for the device."""

    def __init__(self, has_engine=True):
        super().__init__()
        self.reads, self.has_engine = [], has_engine

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        on_gpu = [tensor for tensor in tensors if is_on_gpu(tensor)]
        if name == "__get__" and function.__self__.__name__ == "device" and on_gpu:
            return GPU
        if name == "to":
            return self.move(*arguments, **options)
        if name in ("_parse_to", "_has_compatible_shallow_copy_type", "__set__"):  # from Module.to
            return function(*arguments, **options)
        assert name != "data_ptr" or bool(on_gpu) == self.has_engine, "a kernel got the other side's memory"
        assert not on_gpu or name != "numpy" or options.get("force"), "NumPy got device memory"
        assert not on_gpu or all(is_on_gpu(one) or not one.ndim for one in tensors), f"{name} mixes host and device"
        is_masked = name == "__getitem__" and any(index.dtype == torch.bool for index in tensors[1:])
        if on_gpu and (name in READS | SIZED_BY_VALUES or is_masked):
            self.reads.append(on_gpu[0].numel() if name in READS else 1)
        if name == "cpu":
            return tensors[0].clone()
        if options.get("device") is not None:
            on_gpu, options["device"] = torch.device(options["device"]).type == "cuda", "cpu"
        result = function(*arguments, **options)
        return placed(result) if on_gpu else result

    def move(self, tensor, *arguments, copy=False, **options):
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        was, will_be = is_on_gpu(tensor), is_on_gpu(tensor) if device is None else device.type == "cuda"
        if was and not will_be:
            self.reads.append(tensor.numel())
        result = tensor.to(dtype or tensor.dtype, copy=copy or was != will_be)
        return placed(result) if will_be else result
