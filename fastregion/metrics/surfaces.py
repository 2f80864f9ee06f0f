"""Scores of surfaces. `ptr` and `distances` are those of the engine's `Comparison`, with two groups for each score."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..extras import need
from .pairs import Pair
from .transform import distance_transform


def distance_scores(ptr: Tensor, distances: Tensor) -> Tensor:
    """Give hd, hd95 and assd; anything where the groups are empty."""
    if not len(distances):
        return distances.new_zeros(3, len(ptr) // 2)
    sizes = ptr.diff()

    def quantile(share: float) -> Tensor:
        rank = (sizes - 1).double() * share
        below, above = (
            distances[(ptr[:-1] + whole.long()).clamp(0, len(distances) - 1)] for whole in (rank, rank.ceil())
        )
        return below.lerp(above, rank.frac()).view(-1, 2).amax(1)

    means = torch.segment_reduce(distances, "mean", offsets=ptr[::2].contiguous(), unsafe=True)
    return torch.stack([quantile(1), quantile(0.95), means])


def nsd_of_pixels(ptr: Tensor, distances: Tensor, tolerances: Tensor) -> Tensor:
    """Give the share of border pixels within each tolerance. They are compared in float32, as in MONAI."""
    ends, limits = ptr[:-1], tolerances.float().repeat_interleave(2)
    for bit in reversed(range(len(distances).bit_length())):  # a binary search in every group at once
        further = (ends + (1 << bit)).minimum(ptr[1:])
        ends = further.where(distances[further - 1].float() <= limits, ends)
    return (ends - ptr[:-1]).view(-1, 2).sum(1).double() / ptr[::2].diff()


def nsd_of_elements(pair: Pair, tolerances: list[float], first_class: int) -> Tensor:
    """Give (B, classes): the share of the marching-cubes surfaces within each tolerance, for classes in both maps."""
    pred, truth, steps = pair.pred.upright(), pair.truth.upright(), pair.spacing[:, -pair.ndim :]
    sides = [pair.regions(maps) for maps in (pred, truth)]
    owners = [(side.batch * len(tolerances) + side.pred).numpy(force=True) for side in sides]
    boxes, owner = np.concatenate([side.box.numpy(force=True) for side in sides]), np.concatenate(owners)
    nsd = pred.new_zeros((len(pred), len(tolerances)), dtype=torch.float64)
    for key in np.intersect1d(owners[0], owners[1]).tolist():
        (sample, label), own = divmod(key, len(tolerances)), boxes[owner == key]
        if label >= first_class:
            window = sample, 0, *map(slice, own[:, 0].min(0), own[:, 1].max(0))
            ours, theirs = pred[window].long(), truth[window].long()
            masks = torch.stack([(ours == label) & (theirs != pair.void), theirs == label])
            if pair.is_reversed:  # the triangles of marching cubes depend on the order of the axes
                masks = masks.transpose(1, -1)
            nsd[sample, label] = _share_within(
                masks, steps[sample, :: -1 if pair.is_reversed else 1], tolerances[label]
            )
    return nsd


def _share_within(masks: Tensor, steps: np.ndarray, tolerance: float) -> Tensor:
    """An element lies at each corner of pixels whose 4 or 8 pixels differ, and their pattern gives its area."""
    table, bits = need("monai.metrics.utils", "monai").get_code_to_measure_table(tuple(steps.tolist()))
    padded = functional.pad(masks.byte(), (1, 1) * len(steps))
    codes = padded.new_zeros((2, *(size + 1 for size in masks.shape[1:])))
    for corner in product((0, 1), repeat=len(steps)):
        codes.add_(padded[:, *(slice(1, None) if at else slice(-1) for at in corner)], alpha=int(bits[0, 0][corner]))
    is_element = (codes > 0) & (codes < len(table) - 1)
    areas = table.to(masks.device, torch.float64)[codes[is_element].long()]
    distances = distance_transform((~is_element).flip(0).double(), steps.copy())[is_element]
    return areas.where(distances <= tolerance, 0).sum() / areas.sum()
