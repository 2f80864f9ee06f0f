"""The whole story on generated scenes: train a CNN, fit a refiner to it, and score both on scenes that neither saw."""

from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..atomic import PathLike, atomic
from ..metrics import Scores, evaluate
from ..refine import Refiner, keep_largest
from ..regions import find_regions
from ..report.picture import draw_graph, draw_labels
from .network import train_network
from .scenes import CLASSES, make_scenes

CNN_SCENES, REFINER_SCENES, TEST_SCENES, CNN_STEPS = 8, 16, 40, 300
SHOWN = 3  # scenes in the picture


class Outcome(NamedTuple):
    images: Tensor
    logits: Tensor
    refined: Tensor
    truth: Tensor
    scores: dict[str, Scores]


def run_demo(seed: int = 0) -> Outcome:
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    cnn = train_network(*make_scenes(CNN_SCENES, rng), CNN_STEPS)
    with torch.no_grad():
        images, truth = make_scenes(REFINER_SCENES, rng)
        refiner = Refiner.fit(cnn(images), truth, logits=True, seed=seed)
        images, truth = make_scenes(TEST_SCENES, rng)
        logits = cnn(images)
    refined = refiner(logits)
    maps = {"CNN alone": logits.argmax(1), "Keep largest": keep_largest(logits, logits=True), "Refined": refined}
    scores = {name: evaluate(labels, truth, num_classes=CLASSES) for name, labels in maps.items()}
    return Outcome(images, logits, refined, truth, scores)


def save_picture(outcome: Outcome, path: PathLike) -> None:
    """Draw the test scenes on which the CNN did worst, whatever the refiner made of them."""
    worst = outcome.scores["CNN alone"].hd[:, 1:].nanmean(1).topk(SHOWN).indices.tolist()
    figure = Figure((11, 2.3 * SHOWN), layout="constrained")
    for at, row in zip(worst, figure.subplots(SHOWN, 5), strict=True):
        regions = find_regions(outcome.logits[at : at + 1], logits=True, min_size=1)
        labels = outcome.logits[at].argmax(0).numpy()
        row[0].imshow(outcome.images[at, 0].numpy(), cmap="gray")
        row[0].set_axis_off()
        draw_labels(row[1], labels)
        pairs = regions.touching()[0].numpy()
        draw_graph(row[2], labels, regions, regions.pos.numpy(), pairs[:, pairs[0] < pairs[1]])
        draw_labels(row[3], outcome.refined[at].numpy())
        draw_labels(row[4], outcome.truth[at].numpy())
    figure.suptitle(f"The {SHOWN} of {len(outcome.truth)} unseen scenes on which the CNN did worst")
    for axes, title in zip(figure.axes, ["Image", "CNN output", "Region graph", "Refined", "Truth"], strict=False):
        axes.set_title(title)
    with atomic(path) as draft:
        figure.savefig(draft)
