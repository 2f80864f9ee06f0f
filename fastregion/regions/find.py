"""`find_regions`."""

import warnings
from collections.abc import Iterable

from ..compiling import breaks_graph
from ..engine.contract import MAX_CLASSES, NO_VOID, Pixels, Rules, Target
from ..inputs.arrays import ArrayLike, read_matching_maps
from ..inputs.options import read_classes_first, read_rules, read_skipped, read_void, whole
from ..inputs.spacing import SpacingLike, read_spacing
from .labelling import find_part
from .layers import find_layers
from .parts import Part
from .regions import Regions


@breaks_graph
def find_regions(
    batch: ArrayLike,
    *,
    logits: bool = False,
    num_classes: int | None = None,
    instances: bool = False,
    multilabel: bool = False,
    min_size: int | None = None,
    connectivity: int | None = None,
    spacing: SpacingLike = None,
    skip_classes: Iterable[int] = (),
    median: int | None = None,
    target: ArrayLike = None,
    ignore_index: int | None = None,
    channel_axis: int | None = None,
) -> Regions:
    """Find the regions of each sample. A region is a connected set of pixels with one most probable class.

    Args:
        batch: (B, C, H, W) or (B, C, D, H, W) probabilities, or a list of (C, *spatial) samples of any sizes: tensors,
            or NumPy or DLPack arrays. One channel is the probability of class 1.
        logits: Apply softmax, or for one channel a sigmoid, on the fly.
        num_classes: The batch is a (B, 1, *spatial) label map with this many classes. With `instances`, it counts the
            classes of `target`.
        instances: The batch is a (B, 1, *spatial) map of any integer ids. Each id but 0 is one node, connected or not.
        multilabel: Each channel is its own sigmoid or mask, so a pixel may lie in several regions.
        min_size: A region of fewer pixels gets no node. None is 41 for scores, and 1 for labels, masks and instances.
        connectivity: 1 (faces) to ndim (corners too, the default).
        spacing: The pixel size along each axis, for the batch or for each sample. None is a MetaTensor's own, or 1.
        skip_classes: Classes that get no nodes.
        median: The width of a median filter on the label map, applied before regions are found.
        target: True label maps, or with `multilabel` true masks. Adds `y`, each region's most common true class, or
            -100 if it is all void.
        ignore_index: A void label, which gets no node in `batch` and no vote in `target`. If there is a `target` and
            the value can be a class or an id of `batch`, it is void only in `target`.
        channel_axis: 1 or -1, the axis of the classes. None is 1, and refuses a shape that looks channels-last.

    Returns:
        The nodes, by sample and then in the raster order of their first pixels, on the batch's device.

    >>> import torch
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
    inputs = read_classes_first(batch, channel_axis, logits or multilabel)
    rules = read_rules(inputs, logits, num_classes, instances, multilabel, min_size, connectivity, median)
    sizes = inputs.by_part(read_spacing(spacing, inputs.samples, inputs.ndim, batch))
    channels, void = inputs.pixels[0].tensor.shape[1] if multilabel else 0, read_void(ignore_index)
    skipped = read_skipped(skip_classes, channels or rules.classes)
    if instances and skipped:
        raise ValueError("skip_classes does not go with instances=True. Set the ids that you do not want to 0.")
    is_batch_label = target is not None and (instances or 0 <= void < rules.classes)
    rules = rules._replace(
        skip_classes=(*((0,) if instances or multilabel else skipped), rules.classes),
        void=NO_VOID if rules.is_scores or is_batch_label else void,
        connectivity=0 if instances else rules.connectivity,
    )
    if multilabel:
        parts = find_layers(inputs, rules, sizes, skipped, target, void)
        return Regions(parts, rules, inputs.ndim, inputs.is_list, inputs.device, channels)

    targets: list[Target | None] = [None] * len(inputs.pixels)
    if target is not None:
        if instances and num_classes is None:
            raise ValueError("instances have no classes of their own. Pass num_classes, which counts those of target.")
        classes = whole(num_classes, "num_classes", 1, MAX_CLASSES) if instances else rules.classes
        targets = [Target(truth, classes, void) for truth in read_matching_maps(target, inputs, "target", "batch")]
    parts = [find_part(rules, *part) for part in zip(inputs.pixels, sizes, targets, strict=True)]
    _warn_of_ones(rules, inputs.pixels, parts)
    return Regions(parts, rules, inputs.ndim, inputs.is_list, inputs.device)


def _warn_of_ones(rules: Rules, batch: list[Pixels], parts: list[Part]) -> None:
    if rules.kind == "probabilities" and all(map(_is_all_ones, batch, parts)):
        warnings.warn(
            "batch has one channel of nothing but ones, which is what softmax makes of one channel. "
            "Use a sigmoid, or pass the raw output with logits=True.",
            stacklevel=5,
        )


def _is_all_ones(pixels: Pixels, part: Part) -> bool:
    if pixels.tensor.shape[1] != 1:
        return False
    has_one_run_a_row = 0 < len(part.runs.table) == len(part.runs.row_ptr) - 1
    return has_one_run_a_row and bool(pixels.tensor.detach().min() == 1)
