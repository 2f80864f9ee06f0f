"""Which nodes touch or overlap, and which is nearest to each pixel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compiling import as_tuple, operator
from ..engine import engine_for
from ..engine.contract import NO_NODE, Pixels, Rules
from .operators import paint
from .parts import Part, sort_pairs


def _node_map(part: Part, classes: int) -> Tensor:
    nodes = torch.arange(part.size, dtype=torch.int32, device=part.device)[:, None]
    return paint(part.runs, nodes, nodes.new_full((classes + 1, 1), NO_NODE))[:, 0]


def _empty_pairs(part: Part, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return part.nodes.area.new_empty((2, count)), part.nodes.area.new_empty(count, dtype=dtype)


@operator(lambda part, *_: _empty_pairs(part, torch.float64), as_tuple)
def touching(part: Part, ndim: int, frame: bool) -> Any:
    """Give the sorted pairs of nodes that touch, and their float64 borders."""
    pairs, faces = engine_for(part.device).touch(part.runs, part.size, ndim)
    sizes = part.spacing[:, 3 - ndim :]
    areas = torch.from_numpy(sizes.prod(1, keepdims=True) / sizes).to(part.device, non_blocking=True)
    areas = areas.index_select(0, part.nodes.sample.take(pairs[0]))
    border = torch.stack([faces[:, axis] * areas[:, axis] for axis in range(-ndim, 0)]).sum(0)
    if part.layers > 1:
        across, lengths = _touching_across_layers(part, ndim)
        pairs, border = torch.cat([pairs, across], 1), torch.cat([border, lengths])
    is_between = pairs[0] != pairs[1]
    kept = torch.cat([is_between, is_between | frame]).nonzero()[:, 0]
    pairs = torch.cat([pairs, pairs.flip(0)], 1).gather(1, kept.expand(2, -1))
    return sort_pairs(pairs, torch.cat([border, border]).take(kept))


def _touching_across_layers(part: Part, ndim: int) -> tuple[Tensor, Tensor]:
    """Give each pair that overlaps or shares a face once, with the border between what only one of the two covers.

    The layers are cut into atoms, whose pixels all lie in the same nodes. Atoms do not overlap, so the engine finds
    their borders.
    """
    engine, shape = engine_for(part.device), (part.samples, part.layers, *part.runs.shape[-ndim:])
    codes = torch.zeros((), dtype=torch.int64, device=part.device)
    for is_covered in (_node_map(part, 2).view(shape) != NO_NODE).split(1, 1):
        codes = engine.components(Pixels(2 * codes + is_covered), 1).long()[:, None]
    rules = Rules("ids", 2, connectivity=0, min_size=1, median=1, skip_classes=(0,), has_means=False)
    atoms = Part(*engine.label(Pixels(codes), rules, part.spacing, None), part.spacing)
    (atom, node), _ = overlap(atoms, part)
    owners = node.new_full((atoms.size, part.layers), NO_NODE).index_put_((atom, part.nodes.label[node]), node)

    (one, other), border = touching(atoms, ndim, False)
    here, beyond = owners[one], owners[other]
    edge, layer = ((here != NO_NODE) & (beyond == NO_NODE)).nonzero().T
    row, other_layer = ((beyond != NO_NODE) & (here == NO_NODE))[edge].nonzero().T
    edge, shared = edge[row], overlap(part, part)[0]
    sources = torch.cat([here[edge, layer[row]], shared[0]])
    targets = torch.cat([beyond[edge, other_layer], shared[1]])
    lengths, is_forward = torch.cat([border[edge], border.new_zeros(shared.shape[1])]), sources < targets
    keys, pair = (sources << 32 | targets)[is_forward].unique(return_inverse=True)
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF]), border.new_zeros(len(keys)).index_add_(
        0, pair, lengths[is_forward]
    )


@operator(lambda part, _: _empty_pairs(part, torch.int64), as_tuple)
def overlap(part: Part, other: Part) -> Any:
    return sort_pairs(*engine_for(part.device).overlap(part.runs, other.runs, part.samples, part.size, other.size))


@operator(lambda part, _: part.runs.table.new_empty(part.runs.shape), lambda results, *_: results[0])
def nearest(part: Part, classes: int) -> Tensor:
    """Give each pixel's nearest node, as int32 in the shape of the runs."""
    nodes = _node_map(part, classes)
    if part.size:
        spacing = np.repeat(part.spacing, part.layers, 0)
        engine_for(part.device).distance_transform(nodes == NO_NODE, spacing, torch.float32, nodes)
    return nodes
