"""One call to the engine's `label`, and what follows if it refuses the pixels."""

import torch

from ..engine.contract import InvalidPixelsError, InvalidTargetError, Pixels, Rules, Spacing, Target
from ..inputs import diagnose
from .means import label
from .parts import Part


def find_part(rules: Rules, pixels: Pixels, spacing: Spacing, target: Target | None) -> Part:
    batch = pixels.tensor
    try:
        return Part(*label(pixels, rules, spacing, target), spacing)
    except InvalidTargetError:
        assert target is not None
        raise diagnose.bad_labels(target.classes, target.void, target=target.pixels.tensor) from None
    except InvalidPixelsError:
        if rules.kind == "ids":
            raise diagnose.bad_ids(batch=batch) from None
        if rules.kind == "labels":
            raise diagnose.bad_labels(rules.classes, rules.void, batch=batch) from None
        if batch.requires_grad and torch.is_grad_enabled() and not batch.isfinite().all():
            return _find_overflowed(rules, pixels, spacing, target)
        raise diagnose.bad_values(batch, rules.kind == "logits") from None


def _find_overflowed(rules: Rules, pixels: Pixels, spacing: Spacing, target: Target | None) -> Part:
    """Mixed precision overflows now and then. NaN means and gradients let `GradScaler` skip that step."""
    batch, even = pixels.upright(), 1 / rules.classes
    if rules.kind == "logits":
        finite = batch.detach().nan_to_num(0, 1e4, -1e4)
    else:
        finite = batch.detach().where(batch.isfinite().all(1, keepdim=True), even)
    part = find_part(rules, Pixels(finite), spacing, target)
    if not part.size:  # a loss over no node would be 0
        every = rules._replace(min_size=1, skip_classes=())
        part = find_part(every, Pixels(finite.fill_(even)), spacing, target)
    return part._replace(nodes=part.nodes._replace(mean=part.nodes.mean + batch.sum() * torch.nan))
