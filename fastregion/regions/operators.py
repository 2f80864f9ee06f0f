"""The two ways between pixels and nodes, reducing and painting, as torch operators with gradients."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..compiling import TAGS
from ..engine import engine_for
from ..engine.contract import Features, Reduction, Runs


def _needs_operator(tensor: Tensor) -> bool:
    """Going through an operator costs more than small work does."""
    return torch.compiler.is_compiling() or (tensor.requires_grad and torch.is_grad_enabled())


def reduce(runs: Runs, nodes: int, features: Tensor, reduction: Reduction, centre: Tensor | None = None) -> Tensor:
    """The engine's `reduce`. The centre gets no gradient, since that of squares about their mean is zero."""
    call = reduce_op if _needs_operator(features) else _reduce
    return call(features, None if centre is None else centre.detach(), *runs, nodes, reduction)


def paint(runs: Runs, values: Tensor, others: Tensor) -> Tensor:
    """The engine's `paint`."""
    return (paint_op if _needs_operator(values) else _paint)(values, others, *runs)


@lru_cache(maxsize=64)
def _cell_edges(cells: tuple[int, ...], pixels: tuple[int, ...]) -> NDArray[np.int32]:
    edges = []
    for count, size in zip((1, *cells)[-3:], pixels, strict=True):
        cell = np.arange(size)
        if count != size:  # in float32, as `interpolate` does it
            cell = (cell.astype(np.float32) * (np.float32(count) / np.float32(size))).astype(np.int64)
        edges.append(np.minimum(cell, count - 1).searchsorted(np.arange(count + 1)))
    return np.concatenate(edges, dtype=np.int32)


def _dense(features: Tensor) -> Tensor:
    return features if features.movedim(1, -1).is_contiguous() else features.contiguous()


def _as_runs(shape: Sequence[int], row_ptr: Tensor, table: Tensor) -> Runs:
    return Runs((shape[0], shape[1], shape[2], shape[3]), row_ptr, table)


def _as_features(features: Tensor, shape: Sequence[int]) -> Features:
    return Features(_dense(features.detach()), _cell_edges(tuple(features.shape[2:]), tuple(shape[1:])))


def _reduce(
    features: Tensor, centre: Tensor | None, shape: Sequence[int], row_ptr: Tensor, table: Tensor, nodes: int, kind: str
) -> Tensor:
    job = _as_runs(shape, row_ptr, table), nodes, _as_features(features, shape), cast(Reduction, kind), centre
    return engine_for(table.device).reduce(*job).contiguous()


def _reduce_backward(
    features: Tensor,
    centre: Tensor | None,
    shape: Sequence[int],
    row_ptr: Tensor,
    table: Tensor,
    factor: Tensor,
    kind: str,
) -> Tensor:
    job = _as_runs(shape, row_ptr, table), _as_features(features, shape), cast(Reduction, kind), centre
    return engine_for(table.device).reduce_backward(*job, factor.detach().contiguous()).to(features.dtype)


def _paint(values: Tensor, others: Tensor, shape: Sequence[int], row_ptr: Tensor, table: Tensor) -> Tensor:
    return engine_for(table.device).paint(_as_runs(shape, row_ptr, table), values.detach(), others)


reduce_op = torch.library.custom_op("fastregion::reduce", _reduce, mutates_args=(), tags=TAGS)
reduce_backward_op = torch.library.custom_op(
    "fastregion::reduce_backward", _reduce_backward, mutates_args=(), tags=TAGS
)
paint_op = torch.library.custom_op("fastregion::paint", _paint, mutates_args=(), tags=TAGS)

reduce_op.register_fake(lambda features, *job: features.new_empty((job[-2], features.shape[1]), dtype=torch.float64))
reduce_backward_op.register_fake(lambda features, *_: torch.empty_like(_dense(features)))
paint_op.register_fake(lambda values, _, shape, *runs: values.new_empty((shape[0], values.shape[1], *shape[1:])))


def _save_reduce(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, centre, ctx.shape, row_ptr, table, _, ctx.kind = inputs
    ctx.save_for_backward(features, output if ctx.kind in ("min", "max") else centre, row_ptr, table)


def _reduce_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    features, centre, row_ptr, table = ctx.saved_tensors
    job, kind = (features, centre, ctx.shape, row_ptr, table), ctx.kind
    if kind in ("min", "max"):  # pixels that tie share the gradient, as in `amax`
        gradient, kind = gradient / reduce_op(*job, gradient.shape[0], "ties"), "ties"
    return reduce_backward_op(*job, 2 * gradient if kind == "squares" else gradient, kind), *[None] * 6


def _save_paint(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.nodes, ctx.shape = inputs[0].shape[0], inputs[2]
    ctx.save_for_backward(*inputs[3:])


def _paint_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    sums = reduce_op(gradient, None, ctx.shape, *ctx.saved_tensors, ctx.nodes, "sum")
    return sums.to(gradient.dtype), *[None] * 4


reduce_op.register_autograd(_reduce_gradient, setup_context=_save_reduce)
paint_op.register_autograd(_paint_gradient, setup_context=_save_paint)
