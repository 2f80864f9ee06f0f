"""Overlapping classes. The engine takes each channel as a sample of its own, a layer, with two classes."""

import torch
from torch import Tensor

from ..engine.contract import NO_VOID, Pixels, Rules, Spacing, check_node_count
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, Parts
from .labelling import find_part
from .parts import Part
from .pool import pool, read_features


def find_layers(
    inputs: Parts, rules: Rules, sizes: list[Spacing], skipped: tuple[int, ...], target: ArrayLike, void: int
) -> list[Part]:
    batches = [pixels.upright() for pixels in inputs.pixels]
    parts = [_find(batch, rules, spacing, skipped) for batch, spacing in zip(batches, sizes, strict=True)]
    if target is None:
        return parts
    truths = read_features(target, parts, inputs.ndim, "target")
    return [_with_votes(*job, void) for job in zip(parts, batches, truths, strict=True)]


def _find(batch: Tensor, rules: Rules, spacing: Spacing, skipped: tuple[int, ...]) -> Part:
    channels = batch.shape[1]
    layers = Pixels(batch.flatten(0, 1)[:, None])
    runs, nodes, _ = find_part(rules._replace(has_means=False), layers, spacing.repeat(channels, 0), None)
    check_node_count(len(nodes.area), channels)
    ptr = nodes.ptr[::channels].contiguous()
    part = Part(runs, nodes._replace(sample=nodes.sample // channels, label=nodes.sample % channels, ptr=ptr), spacing)
    if skipped:
        part = part.keep(~torch.isin(part.nodes.label, torch.tensor(skipped, device=part.device)))
    dtype, shares = layers.float_dtype, batch if rules.is_scores else batch == 1
    mean = pool(part, shares.to(dtype).sigmoid() if rules.kind == "logits" else shares, ("mean",))[0].to(dtype)
    if nodes.mean.requires_grad:  # it has no columns, so only an overflow can have given it a gradient
        mean = mean + batch.sum() * torch.nan
    return part._replace(nodes=part.nodes._replace(mean=mean))


def _with_votes(part: Part, batch: Tensor, truth: Tensor, void: int) -> Part:
    if truth.shape != batch.shape:
        raise ValueError(
            f"target has samples of shape {tuple(truth.shape[1:])}, but with multilabel=True it must have a mask for "
            f"each channel, as in {tuple(batch.shape[1:])}."
        )
    truth = truth.detach().double() if void != NO_VOID else truth.detach()  # a narrow dtype would wrap the void label
    is_labelled = truth != void if void != NO_VOID else torch.ones_like(truth, dtype=torch.bool)
    sides = [(truth == value) & is_labelled for value in (0, 1)]
    if not torch.equal(sides[0] | sides[1], is_labelled):
        raise diagnose.bad_labels(2, void, target=truth)
    votes = torch.stack([pool(part, side, ("sum",))[0].long() for side in sides], -1)
    return part._replace(nodes=part.nodes._replace(votes=votes))
