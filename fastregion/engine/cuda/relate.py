"""Edges. The complete graph needs no read from the device, and a radius needs one."""

import math
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ..contract import MAX_EDGES, EdgeRules, Edges, Nodes, Relation, Runs, Spacing, TooManyEdgesError
from .binding import Gpu, gpu_of
from .structures import Forest, forest_of_runs, grow_forest

BLOCKS = 8192  # a source's targets are shared among blocks until there are this many, which fill a large GPU
FIRST_SLOTS_PER_NODE = 16


class EdgeJob(NamedTuple):
    relation: int
    columns: int
    runs: Forest
    sample: Tensor
    centroid: Tensor
    units: Tensor  # (B, 4): the spacing and the scale


class RadiusJob(NamedTuple):
    nodes: Forest
    radius: float
    slices: int
    max_edges: int
    tried: Tensor
    before: Tensor


def relate(runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing) -> Edges:
    with gpu_of(runs.table) as gpu:
        forest = Forest() if rules.relation == "offset" else forest_of_runs(gpu, runs, len(nodes.sample))[0]
        units = gpu.send(np.column_stack([spacing, rules.scale]))
        job = EdgeJob(
            get_args(Relation).index(rules.relation), rules.columns, forest, nodes.sample, nodes.centroid, units
        )

        def allocate(count: int) -> tuple[Tensor, Tensor]:
            if count > MAX_EDGES:
                raise TooManyEdgesError
            return gpu.empty(2, count), gpu.empty(count, rules.columns, dtype=nodes.mean.dtype)

        node_ptr = nodes.ptr.numpy()
        sizes = np.diff(node_ptr)
        if rules.radius == math.inf:
            edge_ptr = np.concatenate([[0], (sizes * (sizes - 1)).cumsum()])
            edges = allocate(int(edge_ptr[-1]))
            gpu.kernels.relate_all(gpu.stream, job, *gpu.send(np.stack([node_ptr, edge_ptr])), edges)
            return Edges(torch.from_numpy(edge_ptr), *edges)

        count = len(nodes.sample)
        slices, ptr = max(min(BLOCKS // max(count, 1), int(sizes.max(initial=0))), 1), gpu.send(node_ptr)
        trees = _forest_of_nodes(gpu, nodes, ptr, units, rules.relation)
        near = RadiusJob(trees, rules.radius, slices, MAX_EDGES, gpu.zeros(1), gpu.counts(count * slices))
        gpu.kernels.relate_near(gpu.stream, job, near, allocate(0))
        report = torch.cat([near.before.cumsum_(0)[ptr * slices], near.tried]).cpu()
        if int(report[-1]) > MAX_EDGES:
            raise TooManyEdgesError
        edges = allocate(int(report[-2]))
        if len(edges[1]):
            gpu.kernels.relate_near(gpu.stream, job, near, edges)
        return Edges(report[:-1], *edges)


def _forest_of_nodes(gpu: Gpu, nodes: Nodes, ptr: Tensor, units: Tensor, relation: Relation) -> Forest:
    """A relation is no shorter than the way from the source's centroid to the target's centroid or, at least, box."""
    if relation == "hausdorff":
        corners = [nodes.box[:, 0], nodes.box[:, 1] - 1]
    else:
        centroid = nodes.centroid / units[nodes.sample, :3]
        corners = [centroid.floor(), centroid.ceil()]
    return grow_forest(gpu, ptr, torch.cat(corners, 1).int(), nodes.sample.int())


def touch(runs: Runs, nodes: int, ndim: int) -> tuple[Tensor, Tensor]:
    with gpu_of(runs.table) as gpu:
        count = 1 << (FIRST_SLOTS_PER_NODE * nodes).bit_length()
        while True:
            slots, is_full = gpu.zeros(count, 4), gpu.zeros(1)
            gpu.kernels.count_faces(gpu.stream, runs, ndim, slots, is_full)
            if not is_full.item():
                break
            count *= 4
        slots = slots[slots[:, 0] != 0]
        return torch.stack([slots[:, 0] >> 32, (slots[:, 0] & 0xFFFFFFFF) - 1]), slots[:, 1:]
