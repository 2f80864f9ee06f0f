"""Steps on a scene's labels that the classical rules and the default refiner share."""

import torch
from torch import Tensor

from .scene import Scene, total


def find_pieces(scene: Scene, labels: Tensor) -> Tensor:
    """Join touching nodes of one label, and name each piece by one of its nodes."""
    pieces = torch.arange(len(labels), device=labels.device)
    partner = torch.where(labels[scene.source] == labels[scene.target], scene.target, scene.source)
    while not torch.equal(own := pieces.take(scene.source), others := pieces.take(partner)):
        pieces = pieces.scatter_reduce(0, own, others, "amin")
        for _ in range(2):
            pieces = pieces.take(pieces)
    return pieces


def ranks(sizes: Tensor, groups: Tensor) -> Tensor:
    """Give each item its place in its group, from 0 for the largest. The earlier item wins a tie."""
    # The bits of floats from 0 up are ordered as the floats are, so one sort of integers does for two keys.
    order = ((groups << 32) - (sizes.view(torch.int32) if sizes.is_floating_point() else sizes)).argsort(stable=True)
    positions = torch.arange(len(sizes), device=sizes.device)
    is_first = torch.diff(groups[order], prepend=groups.new_full((1,), -1)) != 0
    return torch.empty_like(order).scatter_(0, order, positions - (positions * is_first).cummax(0).values)


def is_surplus(places: Tensor, limits: Tensor) -> Tensor:
    """A limit of 0 is none."""
    return (limits > 0) & (places >= limits)


def fill_from_neighbours(
    scene: Scene, labels: Tensor, dropped: Tensor, frame: bool = False, odds: Tensor | None = None
) -> Tensor:
    """Give each dropped node the class with which it shares most border, times `odds`, working inward.

    With `frame`, background lies beyond the edge. A node with no way to a kept one becomes background.
    """
    labels, is_waiting, left = labels.masked_fill(dropped, 0), dropped.clone(), int(dropped.sum())
    if not left:
        return labels
    is_open = ~dropped.take(scene.target) | (scene.source == scene.target) & frame  # the node's own 0 is the frame's
    edges = (dropped.take(scene.source) & is_open).nonzero()[:, 0]
    takers, givers = scene.source.take(edges), scene.target.take(edges)
    while len(edges):
        filled, rows = takers.unique(return_inverse=True)
        cells = rows * scene.classes + labels.take(givers)
        scores = total(scene.border.take(edges), cells, len(filled) * scene.classes).view(-1, scene.classes)
        labels[filled] = (scores if odds is None else scores * odds[filled]).max(1).indices
        if not (left := left - len(filled)):
            break
        # The next round can reach only the neighbours of this one, so each edge is visited once.
        is_waiting[filled] = False
        edges = scene.edges_from(filled)
        edges = edges[is_waiting.take(scene.target.take(edges))]
        takers, givers = scene.target.take(edges), scene.source.take(edges)
    return labels
