"""The default refiner's classifier: the GNN, or a simpler choice where that serves as well."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...regions import Regions
from ..pieces import fill_from_neighbours, is_surplus
from ..scene import Scene, read_scene
from .decide import ALWAYS, decide
from .features import describe
from .network import Network
from .prior import Prior
from .training import loss_of, weigh_targets

MEMBERS = 3
MAX_FEATURES = 200_000_000  # regions times (classes + 64), which the GNN's memory follows
NO_CHANGE, GNN = "no change", "GNN"
SMALL = 0.25  # of the smallest true piece of the class


class Rule(NamedTuple):
    limits_pieces: bool = False
    removes_small: bool = False
    fills_holes: bool = False
    fills: bool = True  # dropped regions take their neighbours' class, not 0

    def drops(self, scene: Scene, prior: Prior) -> Tensor:
        dropped, limits = torch.zeros_like(scene.is_outside), prior.limit[scene.pred]
        is_over, is_lesser = is_surplus(
            scene.volume, scene.groups(scene.pred), torch.stack([limits, torch.ones_like(limits)])
        )
        if self.limits_pieces:
            dropped |= is_over
        if self.removes_small:
            is_small = (scene.volume < SMALL * prior.least_volume[scene.pred]) & (scene.pred > 0)
            dropped |= is_small & ((prior.presence[scene.pred] < ALWAYS) | is_lesser)
        if self.fills_holes:
            dropped |= (scene.pred == 0) & ~scene.is_outside
        return dropped

    def apply(self, scene: Scene, prior: Prior) -> Tensor:
        if self.fills:
            return fill_from_neighbours(scene.adjacency, scene.pred, self.drops(scene, prior))
        return scene.pred.masked_fill(self.drops(scene, prior), 0)


RULES = {  # from the simplest
    NO_CHANGE: Rule(),
    "keep largest, fill": Rule(limits_pieces=True),
    "keep largest": Rule(limits_pieces=True, fills=False),
    "remove small, fill": Rule(removes_small=True),
    "keep largest, remove small, fill": Rule(limits_pieces=True, removes_small=True),
    "keep largest, remove small, fill holes": Rule(limits_pieces=True, removes_small=True, fills_holes=True),
}


class AutoClassifier(nn.Module):
    """`reliability` is the share of the choice's changes that were right on held-out cases."""

    most_in_loss = 1000  # regions for each sample

    def __init__(self, classes: int, ndim: int, choice: str, reliability: float) -> None:
        super().__init__()
        self.choice, self.reliability = choice, reliability
        self.find_options = {"min_size": 1}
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

    def loss(self, regions: Regions) -> Tensor:
        if self.network is None:
            raise ValueError(f"this refiner chose {self.choice!r}, and has no GNN to train. Use Refiner.untrained.")
        if not len(regions):
            return regions.x.sum() + 0 * sum(weights.sum() for weights in self.network.parameters())
        assert regions.votes is not None
        scene = read_scene(regions)
        features = describe(scene, self.prior)
        shares, weights = weigh_targets(scene, regions.votes, self.prior, features.candidates)
        return loss_of(self.network, features, (shares * weights).expand(MEMBERS, -1, -1))

    def decide(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Give each node's class, and the confidence that a changed node's old class was wrong."""
        if self.choice == NO_CHANGE or not len(regions):
            return regions.pred, torch.ones_like(regions.x[:, 0])
        if self.choice != GNN:
            rule, scene = RULES[self.choice], read_scene(regions, with_edges=False)
            is_needed = rule.drops(scene, self.prior).any()  # a good CNN often leaves nothing to do
            labels = rule.apply(read_scene(regions), self.prior) if is_needed else scene.pred
            return labels, torch.full_like(scene.volume, self.reliability)
        if len(regions) > (most := MAX_FEATURES // (regions.x.shape[1] + 64)):
            raise ValueError(
                f"the batch has {len(regions):,} regions, but the refiner's GNN takes {most:,} with this many classes. "
                "Pass fewer samples at a time, and check that they are not noise."
            )
        scene = read_scene(regions)
        beliefs = self.beliefs(scene)
        return decide(scene, beliefs, self.prior), 1 - beliefs.gather(1, scene.pred[:, None])[:, 0]
