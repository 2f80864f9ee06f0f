"""Filling a PyG batch directly, which is many times quicker than `Batch.from_data_list`.

This is the only place that uses PyG's private names; a test compares it with `from_data_list`.
"""

import torch
from torch import Tensor
from torch_geometric.data import Batch

from ..regions import Regions

_DataBatch = type(Batch())  # `Batch()` makes a class on each call


def collate(
    regions: Regions, node_fields: dict[str, Tensor], edge_fields: dict[str, Tensor], edge_ptr: Tensor
) -> Batch:
    """Join fields with a row for each node, and for each edge. `edge_ptr` is each sample's first edge, on the host."""
    graphs, node_ptr = type.__call__(_DataBatch), regions.host_ptr
    graphs._store._mapping.update(node_fields, **edge_fields, batch=regions.batch, ptr=regions.ptr)
    count = node_ptr.shape[0] - 1
    slices = dict.fromkeys(node_fields, node_ptr) | dict.fromkeys(edge_fields, edge_ptr)
    increments = dict.fromkeys(slices, torch.zeros(count, dtype=torch.int64)) | {"edge_index": node_ptr[:-1]}
    graphs._store.__dict__.update(_num_graphs=count, _slice_dict=slices, _inc_dict=increments)
    return graphs
