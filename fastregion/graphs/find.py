"""`find_regions`."""

import warnings
from collections.abc import Iterable

import torch

from ..engine.contract import InvalidPixelsError, InvalidTargetError, Pixels, Rules, Spacing, Target
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, read_batch, read_matching_maps
from ..inputs.options import read_rules, read_void
from ..inputs.spacing import SpacingLike, read_spacing
from .autograd import label
from .regions import Part, Regions


@torch.compiler.disable  # sizes depend on the pixels' values, so a compiled model breaks its graph here
def find_regions(
    batch: ArrayLike,
    *,
    logits: bool = False,
    num_classes: int | None = None,
    min_size: int = 41,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    skip_classes: Iterable[int] = (),
    median: int | None = None,
    target: ArrayLike = None,
    ignore_index: int | None = None,
) -> Regions:
    """Find the connected regions of each class: the first half of `build_graphs`, which explains the arguments.

    >>> labels = torch.tensor([[[[0, 0, 1],
    ...                          [1, 0, 1]]]])
    >>> regions = find_regions(labels, num_classes=2, min_size=2)
    >>> regions.node_map()
    tensor([[[ 0,  0,  1],
             [-1,  0,  1]]])
    >>> regions.paint(regions.area)
    tensor([[[3, 3, 2],
             [0, 3, 2]]])
    """
    inputs = read_batch(batch)
    rules = read_rules(inputs, logits, num_classes, min_size, connectivity, skip_classes, median)
    sizes = read_spacing(spacing, inputs.samples, inputs.ndim, batch)
    void = read_void(ignore_index)
    targets: list[Target | None] = [None] * len(inputs.pixels)
    if target is not None:
        targets = [Target(truth, void) for truth in read_matching_maps(target, inputs, "target", "batch")]

    parts = [_label(rules, *part) for part in zip(inputs.pixels, inputs.by_part(sizes), targets, strict=True)]
    if rules.kind == "probabilities" and all(map(_is_all_ones, inputs.pixels, parts)):
        warnings.warn(
            "batch has one channel of nothing but ones, which is what softmax makes of one channel. "
            "Use a sigmoid, or pass the raw output with logits=True.",
            stacklevel=3,
        )
    return Regions(parts, inputs.ndim, inputs.is_list, inputs.device)


def _label(rules: Rules, pixels: Pixels, spacing: Spacing, target: Target | None) -> Part:
    try:
        return Part(*label(pixels, rules, spacing, target), spacing)
    except InvalidTargetError:
        assert target is not None
        raise diagnose.bad_labels(rules.classes, target.void, target=target.pixels.tensor) from None
    except InvalidPixelsError:
        if rules.kind == "labels":
            raise diagnose.bad_labels(rules.classes, None, batch=pixels.tensor) from None
        raise diagnose.bad_values(pixels.tensor, rules.kind == "logits") from None


def _is_all_ones(pixels: Pixels, part: Part) -> bool:
    if pixels.tensor.shape[1] != 1:
        return False
    has_one_run_a_row = 0 < len(part.runs.table) == len(part.runs.row_ptr) - 1
    return has_one_run_a_row and bool(pixels.tensor.detach().min() == 1)
