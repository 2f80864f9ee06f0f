"""Steps on a scene's labels that the classical rules and the default refiner share."""

import torch
from torch import Tensor

from .scene import Adjacency, Scene, leaders, total

LAST_LABEL = 2**32 - 1


def find_pieces(scene: Scene, labels: Tensor) -> Tensor:
    """Join touching nodes of one label, and name each piece by one of its nodes."""
    pieces = torch.arange(len(labels), device=labels.device)
    partner = torch.where(labels[scene.source] == labels[scene.target], scene.target, scene.source)
    while not torch.equal(own := pieces.take(scene.source), others := pieces.take(partner)):
        pieces = pieces.scatter_reduce(0, own, others, "amin")
        for _ in range(2):
            pieces = pieces.take(pieces)
    return pieces


def _ranks(sizes: Tensor, groups: Tensor) -> Tensor:
    """Give each item its place in its group, from 0 for the largest. The earlier item wins a tie."""
    # The bits of floats from 0 up are ordered as the floats are, so one sort of integers does for two keys.
    order = ((groups << 32) - (sizes.view(torch.int32) if sizes.is_floating_point() else sizes)).argsort(stable=True)
    positions = torch.arange(len(sizes), device=sizes.device)
    is_first = torch.diff(groups[order], prepend=groups.new_full((1,), -1)) != 0
    return torch.empty_like(order).scatter_(0, order, positions - (positions * is_first).cummax(0).values)


def is_surplus(sizes: Tensor, groups: Tensor, limits: Tensor | int) -> Tensor:
    """Keep-largest: tell which items are not among the `limits` largest of their group.

    A limit of 0 is none. Several rows of limits give as many rows.
    """
    return (_ranks(sizes, groups) >= limits) & (limits > 0)


def fill_from_neighbours(adjacency: Adjacency, labels: Tensor, dropped: Tensor, odds: Tensor | None = None) -> Tensor:
    """Give each dropped node the label with which it shares most border, times the (N, C) `odds`, working inward.

    The lower label wins a tie. A node with no way to a kept one gets 0.
    """
    labels, is_waiting, left = labels.masked_fill(dropped, 0), dropped.clone(), int(dropped.sum())
    if not left:
        return labels
    source, target, border = adjacency
    edges = (dropped.take(source) & ~dropped.take(target)).nonzero()[:, 0]
    takers, givers = source.take(edges), target.take(edges)
    while len(edges):
        # Only the pairs of a node and a label that occur get a score, so memory does not grow with the labels.
        offers, offer = (takers << 32 | LAST_LABEL - labels.take(givers)).unique(return_inverse=True)
        takers, offered = offers >> 32, LAST_LABEL - (offers & LAST_LABEL)
        scores = total(border.take(edges), offer, len(offers))
        filled, rows = takers.unique_consecutive(return_inverse=True)
        labels[filled] = offered.take(
            leaders(scores if odds is None else scores * odds[takers, offered], rows, len(filled))
        )
        if not (left := left - len(filled)):
            break
        # The next round can reach only the neighbours of this one, so each edge is visited once.
        is_waiting[filled] = False
        edges = adjacency.edges_from(filled)
        edges = edges[is_waiting.take(target.take(edges))]
        takers, givers = target.take(edges), source.take(edges)
    return labels
