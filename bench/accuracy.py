"""Dice and Hausdorff distance on the real test maps, as the tables of docs/accuracy.md: python -m bench.accuracy

Everything is fitted and chosen on the training and validation maps.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch

import fastregion as fr
from fastregion.refine import paper
from fastregion.refine.cases import Cases
from tests.shared import networks, peers

MAPS = ["faces_a", "faces_c", "faces_patch", "brains_a", "brains_c", "brains_c_merged"]
METHODS = ["classical", "paper", "auto"]


def load(name, split):
    _, probs, truths = zip(*networks().maps(name.removesuffix("_merged"), split), strict=True)
    if name.endswith("_merged"):  # left and right as one class
        probs = [torch.cat([sample[:1], sample[1:8] + sample[8:]]) for sample in probs]
        truths = [torch.where(labels > 7, labels - 7, labels) for labels in truths]
    return list(probs), list(truths)


def score(method, probs, truths):
    means = fr.evaluate(method(probs), truths, num_classes=len(probs[0])).mean()
    return means["dice"], means["hd"]


def argmax(probs):
    return [peers().argmax(sample.numpy()) for sample in probs]


def nnunet_rule(validation):
    """Keep the largest region of all foreground, and then of each class, only where validation Dice rises."""
    classes = len(validation[0][0])

    def dice(maps):
        return fr.evaluate(maps, validation[1], num_classes=classes).dice.nanmean(0)[1:]

    def whole(labels):
        return labels * peers().keep_largest((labels > 0).astype(np.uint8), [1], fill=False)

    maps, kept = argmax(validation[0]), []
    for step in [whole, *(partial(peers().keep_largest, classes=[label], fill=False) for label in range(1, classes))]:
        tried = [step(labels) for labels in maps]
        if dice(tried).nanmean() > dice(maps).nanmean() and not (dice(tried) < dice(maps)).any():
            maps, kept = tried, [*kept, step]

    def apply(probs):
        maps = argmax(probs)
        for step in kept:
            maps = [step(labels) for labels in maps]
        return maps

    return apply


def classical_rows(training, validation, test, seeds):
    classes = len(test[0][0])
    methods = {
        "CNN alone": argmax,
        "keep largest": partial(fr.keep_largest, fill=False),
        "keep largest, fill": fr.keep_largest,
        "remove under 41 pixels, fill": partial(fr.remove_small, min_size=41),
        "fill holes": fr.fill_holes,
        "nnU-Net's rule": nnunet_rule(validation),
        "relabel by the truth": lambda probs: [
            peers().relabel_by_truth(labels, truth.numpy(), classes)
            for labels, truth in zip(argmax(probs), test[1], strict=True)
        ],
    }
    return {name: [score(method, *test)] for name, method in methods.items()}


def paper_rows(training, validation, test, seeds):
    cases = Cases(training, validation, None, False, None, None)
    graphs, held_out = paper.read_graphs(cases, progress=False)
    rows = {}
    for conv in paper.CONVOLUTIONS:
        for seed in seeds:
            torch.manual_seed(seed)
            classifiers = [paper.train(graphs, conv, radius) for radius in paper.radii(graphs)]
            scores = [score(fr.Refiner("paper", cases.task, classifier, {}), *test) for classifier in classifiers]
            chosen = np.argmax([paper.accuracy(classifier, held_out) for classifier in classifiers])
            names = ["complete" if below is None else f"mean - {below} sd" for below in paper.DEVIATIONS]
            for name, result in zip(["chosen radius", *names], [scores[chosen], *scores], strict=True):
                rows.setdefault(f"paper, {conv}, {name}", []).append(result)
    return rows


def auto_rows(training, validation, test, seeds):
    results = []
    for seed in seeds:
        start = time.perf_counter()
        refiner = fr.Refiner.fit(*training, validation=validation, seed=seed, progress=False)
        print(f"  fitted in {time.perf_counter() - start:.0f} s. {refiner.summary['text']}", flush=True)
        results.append(score(refiner, *test))
    return {"fastregion": results}


def cell(results):
    (dice, hd), (dice_spread, hd_spread) = np.mean(results, 0), np.std(results, 0)
    if len(results) == 1:
        return f"{dice:.3f} / {hd:.2f}"
    return f"{dice:.3f} ± {dice_spread:.3f} / {hd:.2f} ± {hd_spread:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=MAPS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments, table = parser.parse_args(), {}
    for name in arguments.maps:
        print(name, flush=True)
        splits = [load(name, split) for split in ("train", "val", "test")]
        for method in arguments.methods:
            rows = {"classical": classical_rows, "paper": paper_rows, "auto": auto_rows}[method]
            for row, results in rows(*splits, range(arguments.seeds)).items():
                table.setdefault(row, []).append(cell(results))
    print(f"\n| method | {' | '.join(arguments.maps)} |\n|{' --- |' * (len(arguments.maps) + 1)}")
    for row, cells in table.items():
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
