"""The engine's `label` as a torch operator, so that gradients flow from the means back to the batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..engine import engine_for
from ..engine.contract import NO_VOID, Nodes, Pixels, Rules, Runs, Spacing, Target


def label(pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
    batch = pixels.tensor
    if not (batch.requires_grad and torch.is_grad_enabled() and rules.is_scores and rules.has_means):
        return engine_for(batch.device).label(pixels, rules, spacing, target)
    truth, void = (None, NO_VOID) if target is None else (target.pixels.upright().detach(), target.void)
    options = rules.kind, rules.classes, rules.connectivity, rules.min_size, rules.median, rules.skip_classes, void
    *nodes, row_ptr, table = label_op(batch, torch.from_numpy(spacing), truth, *options)
    return Runs(_as_volumes(batch.shape), row_ptr, table), Nodes(*nodes)


def _as_volumes(shape: Any) -> tuple[int, int, int, int]:
    return shape[0], shape[2] if len(shape) == 5 else 1, shape[-2], shape[-1]


@torch.library.custom_op("fastregion::label", mutates_args=())
def label_op(
    batch: Tensor,
    spacing: Tensor,
    truth: Tensor | None,
    kind: str,
    classes: int,
    connectivity: int,
    min_size: int,
    median: int,
    skip_classes: Sequence[int],
    void: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    rules = Rules(kind, classes, connectivity, min_size, median, tuple(skip_classes))
    target = None if truth is None else Target(Pixels(truth), classes, void)
    runs, nodes = engine_for(batch.device).label(Pixels(batch), rules, spacing.numpy(), target)
    return *nodes, runs.row_ptr, runs.table


@label_op.register_fake
def _label_shapes(
    batch: Tensor, spacing: Tensor, truth: Tensor | None, kind: str, classes: int, *_: Any
) -> tuple[Tensor, ...]:
    samples, depth, height, _width = _as_volumes(batch.shape)
    runs, nodes = (torch.library.get_ctx().new_dynamic_size() for _ in range(2))
    return (
        batch.new_empty((nodes, classes), dtype=Pixels(batch).float_dtype),
        *(batch.new_empty(nodes, dtype=torch.int64) for _ in range(3)),
        batch.new_empty((nodes, 3), dtype=torch.float64),
        batch.new_empty((nodes, 2, 3), dtype=torch.int64),
        batch.new_empty((nodes, 0 if truth is None else classes), dtype=torch.int64),
        spacing.new_empty(samples + 1, dtype=torch.int64),
        batch.new_empty(samples * depth * height + 1, dtype=torch.int64),
        batch.new_empty((runs, 4), dtype=torch.int32),
    )


@torch.library.custom_op("fastregion::label_backward", mutates_args=())
def label_backward_op(
    gradient: Tensor, row_ptr: Tensor, table: Tensor, logits: Tensor | None, shape: list[int], dtype: torch.dtype
) -> Tensor:
    engine, runs = engine_for(table.device), Runs(_as_volumes(shape), row_ptr, table)
    if logits is not None:
        return engine.softmax_backward(runs, Pixels(logits), gradient)
    values = (gradient if shape[1] > 1 else gradient[:, 1:] - gradient[:, :1]).to(dtype)
    return engine.paint(runs, values, values.new_zeros(gradient.shape[1] + 1, shape[1])).view(shape)


@label_backward_op.register_fake
def _label_backward_shape(
    gradient: Tensor, row_ptr: Tensor, table: Tensor, logits: Tensor | None, shape: list[int], dtype: torch.dtype
) -> Tensor:
    return gradient.new_empty(shape, dtype=dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    (batch, _, _, kind), nodes = inputs[:4], Nodes(*output[:-2])
    ctx.mark_non_differentiable(nodes.centroid)
    ctx.save_for_backward(nodes.area, *output[-2:], batch if kind == "logits" else None)
    ctx.batch = list(batch.shape), batch.dtype


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    area, *saved = ctx.saved_tensors
    return label_backward_op(gradients[0] / area[:, None], *saved, *ctx.batch), *[None] * 9


label_op.register_autograd(_backward, setup_context=_save)
