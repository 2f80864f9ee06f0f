"""The nodes near each node. Near boxes need one read from the device, and nearest centroids none."""

import torch
from torch import Tensor

from ..contract import MAX_EDGES, NodeTree, Spacing, TooManyEdgesError
from .binding import Gpu, gpu_of
from .structures import Forest, grow_forest


def near_boxes(tree: NodeTree, spacing: Spacing, distance: float) -> Tensor:
    with gpu_of(tree.node) as gpu:
        most, before = MAX_EDGES // 2, gpu.counts(len(tree.node))
        job = _grow(gpu, tree, spacing), distance, most, gpu.zeros(1), before
        gpu.kernels.near_boxes(gpu.stream, *job, None)
        if (count := int(before.cumsum_(0)[-1])) > most:  # as it is if the kernel gave up
            raise TooManyEdgesError
        pairs = gpu.empty(2, count)
        if count:
            gpu.kernels.near_boxes(gpu.stream, *job, pairs)
        return pairs


def nearest_centroids(tree: NodeTree, spacing: Spacing, centroid: Tensor, count: int) -> Tensor:
    with gpu_of(tree.node) as gpu:
        scores, nearest = gpu.empty(len(centroid), count, dtype=torch.float64), gpu.empty(len(centroid), count)
        gpu.kernels.nearest_centroids(gpu.stream, _grow(gpu, tree, spacing), centroid.contiguous(), scores, nearest)
        return nearest


def _grow(gpu: Gpu, tree: NodeTree, spacing: Spacing) -> tuple[Forest, Tensor, Tensor, Tensor]:
    forest = grow_forest(gpu, gpu.send(tree.ptr.numpy()), tree.box.contiguous(), tree.sample.int())
    return forest, tree.node.contiguous(), tree.sample.contiguous(), gpu.send(spacing)
