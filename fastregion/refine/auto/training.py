"""Training the network on graphs that are held in memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...progress import track
from ..scene import Scene
from .features import Features, describe
from .network import Network
from .prior import Prior

STEPS, LEARNING_RATE, WEIGHT_DECAY = 1000, 0.01, 0.5
NODES_PER_STEP, GRAPHS_PER_STEP = 1500, 24
MAX_NODES = 600  # of one graph; of a noisier one, a sample that favours the large regions
SIZE_POWER, RARITY_POWER = 0.33, 0.2


class Lesson(NamedTuple):
    features: Features
    targets: Tensor  # (N, K) the weight of each candidate's log-probability in the loss
    fold: int  # the member that must not see it, or -1


def make_lesson(scene: Scene, votes: Tensor, prior: Prior, fold: int) -> Lesson:
    features = describe(scene, prior)
    volumes = torch.cat([prior.volume.amax(0, keepdim=True), prior.volume[1:]])
    shares = votes * volumes**-RARITY_POWER
    shares = (shares / shares.sum(1, keepdim=True).clamp(min=1e-30)).gather(1, features.candidates)
    weights = (scene.volume / prior.volume.log().mean().exp()).clamp(max=10) ** SIZE_POWER * ~scene.is_outside
    lesson = Lesson(features, shares * weights[:, None], fold)
    if len(weights) <= MAX_NODES:
        return lesson
    is_kept = torch.zeros_like(scene.is_outside).index_fill_(0, (weights + 1e-9).multinomial(MAX_NODES), True)
    is_edge_kept = is_kept[scene.source] & is_kept[scene.target]
    neighbours = (is_kept.cumsum(0) - 1)[scene.target[is_edge_kept]]
    degrees = scene.source[is_edge_kept].bincount(minlength=len(is_kept))[is_kept]
    rows = [table[is_kept] for table in features[:3]]
    return Lesson(
        Features._make([*rows, neighbours, degrees, features.shares[is_edge_kept]]), lesson.targets[is_kept], fold
    )


def _draw(lessons: list[Lesson], members: int) -> tuple[Features, Tensor]:
    """Join some lessons into one graph, with (members, N, K) targets."""
    parts, targets, count = [], [], 0
    for index in torch.randint(len(lessons), (GRAPHS_PER_STEP,)).tolist():
        features, target, fold = lessons[index]
        parts.append(features._replace(neighbours=features.neighbours + count))
        targets.append(target * (torch.arange(members) != fold)[:, None, None])
        count += len(target)
        if count >= NODES_PER_STEP:
            break
    return Features(*map(torch.cat, zip(*parts, strict=True))), torch.cat(targets, 1)


def train(network: Network, lessons: list[Lesson], progress: bool) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, STEPS, pct_start=0.1)
    for _ in track(range(STEPS), "Training the GNN", progress):
        features, targets = _draw(lessons, network.members)
        optimizer.zero_grad()
        (-(network(features) * targets).sum() / targets.sum().clamp(min=1e-9)).backward()
        optimizer.step()
        schedule.step()
