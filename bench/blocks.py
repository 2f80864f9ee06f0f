"""A U-Net with and without GNN-blocks on street scenes, and the refiner after each: python -m bench.blocks

Each cell of the table is the mean IoU, in percent, of the test cases.
"""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import fastregion as fr
from bench.studies import kept_result, make_parser, print_table, read_folders, scratch
from fastregion.datasets import Cityscapes
from fastregion.metrics.overlap import class_iou
from fastregion.refine.cases import Lazy
from fastregion.training.examples import Example
from fastregion.training.plan import Options, make_plan
from fastregion.training.stages import fit_refiner
from tests.shared import FOLDER

CLASSES, BATCH_SIZE, STEPS = 11, 4, 4000


def load_streets(folder):
    root = FOLDER / "data/streets"
    places = [(root / "images" / part, root / "labels" / part) for part in ("train", "val", "test")]
    return read_folders(places, folder, void=CLASSES).by_place


def load_cityscapes(root, folder):
    """The paper reports on "val", so every 30th training image serves for validation."""

    def store(split):
        for index, (image, labels) in enumerate(Cityscapes(root, split)):
            yield Example.store(
                folder / f"{split}{index}", image.numpy(), labels.clamp(max=CLASSES).byte().numpy(), CLASSES
            )

    training = list(store("train"))
    return [one for at, one in enumerate(training) if at % 30], training[::30], list(store("val"))


def score(model, training, validation, test, seed):
    outputs, truths = Lazy(validation, lambda one: model.logits(one.image)), Lazy(validation, lambda one: one.labels)
    refiners = {
        "refined": fit_refiner(model, training, validation, seed=seed, progress=False),
        "refined, fitted on validation alone": fr.Refiner.fit(
            outputs, truths, logits=True, ignore_index=CLASSES, progress=False
        ),
    }
    methods = {"CNN alone": lambda logits: logits.max(1).indices} | refiners
    confusions = dict.fromkeys(methods, 0)
    for example in test:
        logits = model.logits(example.image)[None]
        for name, method in methods.items():
            confusions[name] += fr.confusion_matrix(
                method(logits), example.labels[None], num_classes=CLASSES, ignore_index=CLASSES
            )
    scores = {name: 100 * float(class_iou(confusion).nanmean()) for name, confusion in confusions.items()}
    return {"choices": [one.summary["choice"] for one in refiners.values()], "scores": scores}


def main(words=None):
    parser = make_parser(__doc__)
    parser.add_argument("--networks", nargs="+", default=["unet", "gnn-unet"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--cityscapes", type=Path, help="the folder of leftImg8bit and gtFine, in place of CamVid")
    arguments, rows = parser.parse_args(words), []
    with scratch(arguments) as folder:
        training, validation, test = (
            load_cityscapes(arguments.cityscapes, folder) if arguments.cityscapes else load_streets(folder)
        )
        for network, seed in product(arguments.networks, arguments.seeds):
            options = Options(network, steps=arguments.steps or STEPS, batch_size=BATCH_SIZE, mirror=True, seed=seed)
            name = f"{'cityscapes' if arguments.cityscapes else 'streets'}-{network}-{seed}"
            scorer = partial(score, training=training, validation=validation, test=test, seed=seed)
            result = kept_result(
                arguments, name, make_plan(options, training, CLASSES, None), training, validation, scorer
            )
            rows.append(
                {"network": network, "seed": seed} | {key: np.round(one, 2) for key, one in result["scores"].items()}
            )
    print_table(rows)


if __name__ == "__main__":
    main()
