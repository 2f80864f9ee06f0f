"""How calls behave under `torch.compile` and `torch.export`, which can trace neither Numba nor the CUDA kernels.

A call that gives plain tensors becomes one operator in the graph. Any other call breaks the graph.
"""

import ast
from collections.abc import Callable, Iterator
from functools import wraps
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Function = TypeVar("Function", bound=Callable[..., Any])

TAGS = (torch.Tag.cudagraph_unsafe,)  # the engines wait for the device and copy from the host
_CALLS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}
_RECORDS: dict[str, Callable[..., Any]] = {}


def refuse_export(name: str, reason: str) -> None:
    if torch.compiler.is_exporting():
        raise NotImplementedError(
            f"torch.export cannot hold fastregion's {name}, {reason}. Export the network alone, and call {name} on "
            "its output."
        )


def breaks_graph(function: Function) -> Function:
    """Mark a call that a compiled model runs as ordinary Python."""

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        refuse_export(function.__name__, "whose result is not a plain tensor")
        return function(*arguments, **options)

    return cast(Function, torch.compiler.disable(checked, reason=f"{function.__name__} gives no plain tensor"))


def allow_records(*kinds: type) -> None:
    """Let named tuples of these types be arguments of operators."""
    _RECORDS.update({kind.__name__: kind for kind in kinds})


def like_first(results: list[Tensor], first: Any, *_: Any, **__: Any) -> Any:
    return results if isinstance(first, list | tuple) else results[0]


def as_tuple(results: list[Tensor], *_: Any, **__: Any) -> Any:
    return tuple(results)


def operator(empty: Callable[..., Any], pack: Callable[..., Any] = like_first) -> Callable[[Function], Function]:
    """Mark a call that gives tensors with no gradient, and that a compiled model holds as one operator.

    Args:
        empty: Takes the same arguments, and gives empty tensors like the results.
        pack: Takes the flat list of results and then the arguments, and gives what the call does.
    """

    def decorate(function: Function) -> Function:
        name, untraced = f"{function.__module__}.{function.__name__}", torch.compiler.disable(function)
        _CALLS[name] = function, empty

        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            if torch.compiler.is_compiling():
                leaves = _Leaves([], [], [], [])
                template = _flatten((arguments, options), leaves)
                if not leaves.others:
                    results = _call(name, template, leaves.tensors, leaves.integers, leaves.floats)
                    return pack(results, *arguments, **options)
                refuse_export(function.__name__, "unless its arguments are plain tensors and constants")
            return untraced(*arguments, **options)

        own = cast(FunctionType, call)  # recompilations are counted by code object, so each call gets its own
        own.__code__ = own.__code__.replace(co_name=function.__name__)
        return cast(Function, call)

    return decorate


class _Leaves(NamedTuple):
    tensors: list[Tensor]
    integers: list[int]
    floats: list[float]
    others: list[Any]  # which no operator can take


def _flatten(value: Any, leaves: _Leaves) -> str:
    """Move tensors and numbers into `leaves`, and give the rest as a Python literal of (tag, contents...) tuples."""
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray) and not hasattr(value, "affine"):  # an operator would lose the spacing
        leaves.tensors.append(torch.as_tensor(value).detach())
        return "('tensor',)" if isinstance(value, Tensor) else "('array',)"
    if isinstance(value, int | torch.SymInt):
        leaves.integers.append(cast(int, value))
        return "('integer',)"
    if isinstance(value, float):
        leaves.floats.append(value)
        return "('float',)"
    if isinstance(value, torch.dtype):
        return f"('dtype', '{str(value).removeprefix('torch.')}')"
    if isinstance(value, dict):
        return "{" + "".join([f"'{key}': {_flatten(item, leaves)}," for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple | range | set):
        return f"('{type(value).__name__}'," + "".join([f"{_flatten(item, leaves)}," for item in value]) + ")"
    leaves.others.append(value)
    return ""


def _unflatten(template: Any, sources: dict[str, Iterator[Any]]) -> Any:
    if isinstance(template, dict):
        return {key: _unflatten(item, sources) for key, item in template.items()}
    if not isinstance(template, tuple):
        return template
    tag, *contents = template
    if tag in sources:
        return next(sources[tag])
    if tag == "dtype":
        return getattr(torch, contents[0])
    items = [_unflatten(item, sources) for item in contents]
    return _RECORDS[tag](*items) if tag in _RECORDS else tuple(items)


def _run(name: str, template: str, tensors: list[Tensor], integers: list[int], floats: list[float], real: bool) -> Any:
    queue = iter(tensors)
    arrays = (tensor.numpy() for tensor in queue) if real else queue
    sources: dict[str, Iterator[Any]] = {"tensor": queue, "array": arrays}
    sources |= {"integer": iter(integers), "float": iter(floats)}
    arguments, options = _unflatten(ast.literal_eval(template), sources)
    return [leaf for leaf in tree_leaves(_CALLS[name][not real](*arguments, **options)) if isinstance(leaf, Tensor)]


@torch.library.custom_op("fastregion::call", mutates_args=(), tags=TAGS)
def _call(name: str, template: str, tensors: list[Tensor], integers: list[int], floats: list[float]) -> list[Tensor]:
    results = _run(name, template, tensors, integers, floats, real=True)
    # An operator's results may share no memory, and must have the strides that `empty` gave.
    return [
        one.clone(memory_format=torch.contiguous_format) if len(results) > 1 else one.contiguous() for one in results
    ]


@_call.register_fake
def _call_empty(
    name: str, template: str, tensors: list[Tensor], integers: list[int], floats: list[float]
) -> list[Tensor]:
    return cast(list[Tensor], _run(name, template, tensors, integers, floats, real=False))
