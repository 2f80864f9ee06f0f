"""From the network's beliefs to labels that keep to the prior."""

import torch
from torch import Tensor

from ..pieces import fill_from_neighbours, find_pieces, is_surplus
from ..scene import Scene, leaders, total
from .prior import Prior

ALWAYS = 0.9  # a class in this share of the cases is taken to be in all
# Any but a class's first piece must be believed to stay: a small one firmly, since losing it costs little.
LARGE_PIECE, SURE_OF_LARGE, SURE_OF_SMALL = 0.05, 0.5, 0.75  # large is this share of the class's typical volume
LEAST_HOPE = 0.002  # a missing class costs so much that even an unlikely region is worth trying


def decide(scene: Scene, beliefs: Tensor, prior: Prior) -> Tensor:
    """Turn (N, C) probabilities into labels."""
    labels = beliefs.argmax(1).masked_fill_(scene.is_outside, 0)
    labels = _restore_missing(scene, labels, beliefs, prior)
    pieces, weights = find_pieces(scene, labels), scene.volume * beliefs.gather(1, labels[:, None])[:, 0]
    mass, volume = (total(values, pieces, len(pieces)) for values in (weights, scene.volume))
    limits, belief = torch.stack([prior.limit[labels], torch.ones_like(labels)]), mass[pieces] / volume[pieces]
    is_over, is_lesser = is_surplus(mass, scene.groups(labels), limits)[:, pieces]
    needed = torch.where(volume[pieces] < LARGE_PIECE * prior.volume[labels], SURE_OF_SMALL, SURE_OF_LARGE)
    dropped = is_over | ((belief < needed) & is_lesser & (labels > 0))
    return fill_from_neighbours(scene.adjacency, labels, dropped, odds=beliefs + 1e-3)


def _restore_missing(scene: Scene, labels: Tensor, beliefs: Tensor, prior: Prior) -> Tensor:
    """Give a structure that should be there its likeliest region, unless another class cannot spare that.

    A class with any number of pieces, such as cars or lesions, may also have none, whatever the cases showed.
    """
    count = scene.samples * scene.classes
    for _ in range(3):
        main = leaders(scene.volume, scene.groups(labels), count)
        is_missing = (main < 0).view(scene.samples, -1) & (prior.presence >= ALWAYS) & (prior.limit > 0)
        if not is_missing.any():
            break
        is_spare = (main[scene.groups(labels)] != torch.arange(len(labels), device=labels.device)) | (labels == 0)
        hopes = beliefs * is_missing[scene.sample] * (is_spare & ~scene.is_outside)[:, None]
        hope, wish = hopes.max(1)
        worth = hope * (scene.volume / prior.volume[wish]).clamp(max=1) ** 0.15 * (hope > LEAST_HOPE)
        is_chosen = leaders(worth, scene.groups(wish), count)[scene.groups(wish)] == torch.arange(
            len(labels), device=labels.device
        )
        labels = torch.where(is_chosen & (worth > 0), wish, labels)
    return labels
