"""The default refiner's classifier: the GNN, or a simpler choice where that serves as well."""

import torch
from torch import Tensor, nn

from ...graphs import Regions
from ..pieces import fill_from_neighbours, is_surplus, ranks
from ..scene import Scene, read_scene
from .decide import ALWAYS, decide
from .features import describe
from .network import Network
from .prior import Prior

MEMBERS = 3
NO_CHANGE, GNN = "no change", "GNN"
# From the simplest. Each rule: whether it keeps to the piece limits, removes small regions, fills holes, and gives
# dropped regions their neighbours' class rather than 0.
RULES = {
    NO_CHANGE: (False, False, False, False),
    "keep largest, fill": (True, False, False, True),
    "keep largest": (True, False, False, False),
    "remove small, fill": (False, True, False, True),
    "keep largest, remove small, fill": (True, True, False, True),
    "keep largest, remove small, fill holes": (True, True, True, True),
}
SMALL = 0.25  # of the smallest true piece of the class


def apply_rule(scene: Scene, prior: Prior, rule: str) -> Tensor:
    limits_pieces, removes_small, fills_holes, fills = RULES[rule]
    dropped, places = torch.zeros_like(scene.is_outside), ranks(scene.volume, scene.groups(scene.pred))
    if limits_pieces:
        dropped |= is_surplus(places, prior.limit[scene.pred])
    if removes_small:
        is_small = (scene.volume < SMALL * prior.least_volume[scene.pred]) & (scene.pred > 0)
        is_needed = (prior.presence[scene.pred] >= ALWAYS) & (places == 0)
        dropped |= is_small & ~is_needed
    if fills_holes:
        dropped |= (scene.pred == 0) & ~scene.is_outside
    return fill_from_neighbours(scene, scene.pred, dropped, frame=True) if fills else scene.pred.masked_fill(dropped, 0)


class AutoClassifier(nn.Module):
    """`reliability` is the share of the choice's changes that were right on held-out cases."""

    def __init__(self, classes: int, ndim: int, choice: str, reliability: float) -> None:
        super().__init__()
        self.choice, self.reliability = choice, reliability
        self.rules = {"min_size": 1}
        self.prior = Prior(classes, ndim)
        self.network = Network(classes, ndim, MEMBERS) if choice == GNN else None

    @property
    def settings(self) -> dict[str, str | float]:
        return {"choice": self.choice, "reliability": self.reliability}

    def beliefs(self, scene: Scene, members: slice = slice(None)) -> Tensor:
        """Give (N, C) probabilities, averaged over the members."""
        assert self.network is not None
        features = describe(scene, self.prior)
        return torch.zeros_like(scene.x).scatter_(
            1, features.candidates.T, self.network(features)[members].exp().mean(0).T
        )

    def decide(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Give each node's class, and the confidence that a changed node's old class was wrong."""
        if self.choice == NO_CHANGE or not len(regions):
            return regions.pred, torch.ones_like(regions.x[:, 0])
        scene = read_scene(regions)
        if self.choice != GNN:
            return apply_rule(scene, self.prior, self.choice), torch.full_like(scene.volume, self.reliability)
        beliefs = self.beliefs(scene)
        return decide(scene, beliefs, self.prior), 1 - beliefs.gather(1, scene.pred[:, None])[:, 0]
