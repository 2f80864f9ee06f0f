"""Training the network on graphs that are held in memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...progress import track
from ..scene import Scene
from ..threads import one_thread
from .features import Features, Neighbours, describe
from .network import Network
from .prior import Prior

STEPS, LEARNING_RATE, WEIGHT_DECAY = 1500, 0.01, 0.5
NODES_PER_STEP, GRAPHS_PER_STEP = 1500, 24
MAX_NODES = 600  # of one graph; of a noisier one, a sample that favours the large regions
SIZE_POWER = 0.33  # of a region's volume, its weight: Dice cares for large regions, and distances for all
RARITY_POWER = 0.2  # a region that is half of a small class should go to it, since Dice is by class


class Lesson(NamedTuple):
    features: Features
    targets: Tensor  # (K, N) the weight of each candidate's log-probability in the loss
    fold: int  # the member that must not see it, or -1


def weigh_targets(scene: Scene, votes: Tensor, prior: Prior, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Give each candidate's (K, N) share of its region, and each region's (N,) weight in the loss."""
    volumes = torch.cat([prior.volume.amax(0, keepdim=True), prior.volume[1:]])
    shares = votes * volumes**-RARITY_POWER
    shares = (shares / shares.sum(1, keepdim=True).clamp(min=1e-30)).T.gather(0, candidates)
    return shares, (scene.volume / prior.volume.log().mean().exp()).clamp(max=10) ** SIZE_POWER * ~scene.is_outside


def loss_of(network: Network, features: Features, targets: Tensor) -> Tensor:
    """`targets` is (members, K, N)."""
    return -(network(features) * targets).sum() / targets.sum().clamp(min=1e-9)


def make_lesson(scene: Scene, votes: Tensor, prior: Prior, fold: int) -> Lesson:
    features = describe(scene, prior)
    shares, weights = weigh_targets(scene, votes, prior, features.candidates)
    if len(weights) <= MAX_NODES:
        return Lesson(features, shares * weights, fold)
    is_kept = torch.zeros_like(scene.is_outside).index_fill_(0, (weights + 1e-9).multinomial(MAX_NODES), True)
    is_edge_kept = is_kept[scene.source] & is_kept[scene.target]
    neighbours = Neighbours(
        (is_kept.cumsum(0) - 1)[scene.target[is_edge_kept]],
        scene.source[is_edge_kept].bincount(minlength=len(is_kept))[is_kept],
        features.neighbours.shares[is_edge_kept],
    )
    nodes, candidates, evidence, targets = (table[..., is_kept] for table in (*features[:3], shares * weights))
    return Lesson(Features(nodes, candidates, evidence, neighbours), targets, fold)


def _draw(lessons: list[Lesson], members: int) -> tuple[Features, Tensor]:
    """Join some lessons into one graph, with (members, K, N) targets."""
    parts, count = [], 0
    for index in torch.randint(len(lessons), (GRAPHS_PER_STEP,)).tolist():
        features, targets, fold = lessons[index]
        neighbours = features.neighbours
        targets = targets * (torch.arange(members) != fold)[:, None, None]
        parts.append((*features[:3], targets, neighbours.targets + count, *neighbours[1:]))
        count += len(neighbours.degrees)
        if count >= NODES_PER_STEP:
            break
    nodes, candidates, evidence, targets, *edges = (torch.cat(column, -1) for column in zip(*parts, strict=True))
    return Features(nodes, candidates, evidence, Neighbours(*edges)), targets


@one_thread()
def train(network: Network, lessons: list[Lesson], progress: bool) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, STEPS, pct_start=0.1)
    for _ in track(range(STEPS), "Training the GNN", progress):
        optimizer.zero_grad()
        loss_of(network, *_draw(lessons, network.members)).backward()
        optimizer.step()
        schedule.step()
