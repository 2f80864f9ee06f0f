"""Edges. Given pairs and the complete graph need no read from the device, and a radius needs one."""

import math
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ..contract import MAX_EDGES, EdgeRules, Edges, Nodes, Relation, Runs, Spacing, TooManyEdgesError
from .binding import Gpu, gpu_of
from .structures import Forest, forest_of_runs, grow_forest

BLOCKS = 8192  # a source's targets are shared among blocks until there are this many, which fill a large GPU


class EdgeJob(NamedTuple):
    relation: int
    columns: int
    may_overlap: bool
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
        job = _edge_job(gpu, runs, nodes, rules, spacing)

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
        trees = _forest_of_nodes(gpu, nodes, ptr, job.units, rules)
        near = RadiusJob(trees, rules.radius, slices, MAX_EDGES, gpu.zeros(1), gpu.counts(count * slices))
        gpu.kernels.relate_near(gpu.stream, job, near, allocate(0))
        report = torch.cat([near.before.cumsum_(0)[ptr * slices], near.tried]).cpu()
        if int(report[-1]) > MAX_EDGES:
            raise TooManyEdgesError
        edges = allocate(int(report[-2]))
        if len(edges[1]):
            gpu.kernels.relate_near(gpu.stream, job, near, edges)
        return Edges(report[:-1], *edges)


def relate_pairs(
    runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing, pairs: Tensor, dtype: torch.dtype
) -> Tensor:
    with gpu_of(runs.table) as gpu:
        out = gpu.empty(pairs.shape[1], rules.columns, dtype=torch.promote_types(dtype, torch.float32))
        gpu.kernels.relate_pairs(gpu.stream, _edge_job(gpu, runs, nodes, rules, spacing), (pairs.contiguous(), out))
        return out.to(dtype)


def _edge_job(gpu: Gpu, runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing) -> EdgeJob:
    forest = Forest() if rules.relation == "offset" else forest_of_runs(gpu, runs, len(nodes.sample))[0]
    relation, units = get_args(Relation).index(rules.relation), gpu.send(np.column_stack([spacing, rules.scale]))
    return EdgeJob(relation, rules.columns, rules.may_overlap, forest, nodes.sample, nodes.centroid, units)


def _forest_of_nodes(gpu: Gpu, nodes: Nodes, ptr: Tensor, units: Tensor, rules: EdgeRules) -> Forest:
    """A relation is no shorter than the way between the centroids, or for some relations the way to a box."""
    if rules.relation == "hausdorff" or (rules.relation == "minmax" and rules.columns == 1):
        corners = [nodes.box[:, 0], nodes.box[:, 1] - 1]
    else:
        centroid = nodes.centroid / units[nodes.sample, :3]
        corners = [centroid.floor(), centroid.ceil()]
    return grow_forest(gpu, ptr, torch.cat(corners, 1).int(), nodes.sample.int())
