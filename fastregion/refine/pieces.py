"""Steps on a scene's labels that the classical rules and the default refiner share."""

import torch
from torch import Tensor

from .scene import Scene, total


def find_pieces(scene: Scene, labels: Tensor) -> Tensor:
    """Join touching nodes of one label, and give each node the first node of its piece."""
    pieces = torch.arange(len(labels), device=labels.device)
    partner = torch.where(labels[scene.source] == labels[scene.target], scene.target, scene.source)
    while True:
        joined = pieces.scatter_reduce(0, pieces[scene.source], pieces[partner], "amin")
        joined = joined[joined[pieces]]
        if torch.equal(joined, pieces):
            return pieces
        pieces = joined


def ranks(sizes: Tensor, groups: Tensor) -> Tensor:
    """Give each item its place in its group, from 0 for the largest. The earlier item wins a tie."""
    order = sizes.argsort(descending=True, stable=True)
    sorted_groups, regrouped = groups[order].sort(stable=True)
    places = torch.arange(len(sizes), device=sizes.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return torch.empty_like(places).scatter_(0, order[regrouped], places)


def surplus(scene: Scene, labels: Tensor, pieces: Tensor, weights: Tensor, limits: Tensor) -> Tensor:
    """Mark the nodes of all but the heaviest pieces of each class. A limit of 0 is none."""
    places = ranks(total(weights, pieces, len(pieces)), scene.groups(labels))[pieces]
    return (limits[labels] > 0) & (places >= limits[labels])


def fill_from_neighbours(
    scene: Scene, labels: Tensor, dropped: Tensor, frame: bool = False, odds: Tensor | None = None
) -> Tensor:
    """Give each dropped node the class with which it shares most border, times `odds`, working inward.

    With `frame`, background lies beyond the edge. A node with no way to a kept one becomes background.
    """
    is_frame = scene.source == scene.target
    while dropped.any():
        borders = scene.border * (~dropped[scene.target] | (is_frame & frame))
        scores = scene.borders_by_class(labels[scene.target].masked_fill(is_frame, 0), borders)
        best, winner = (scores if odds is None else scores * odds).max(1)
        is_filled = dropped & (best > 0)
        if not is_filled.any():
            return labels.masked_fill(dropped, 0)
        labels, dropped = torch.where(is_filled, winner, labels), dropped & ~is_filled
    return labels
