"""What ten times the pixels, regions or cases cost in time and in extra memory. Linux only: python -m bench.scaling"""

import timeit
from functools import partial

import torch

import fastregion as fr
from bench.costs import extra_bytes
from bench.grid import cells, maps
from bench.studies import print_table
from tests.shared import real_maps


def tiled(batch, times):
    return batch.repeat(1, 1, times, 1)


def jobs():
    """Each job makes its call for a given multiple. The smaller size is already too large for the processor's cache."""
    probs, truth = real_maps("faces_c", 8)
    pred, truth, specks = maps.labels_of(probs), truth[:, None], maps.labels_of(maps.noise(1, 9, 300, 300))
    refiner = fr.Refiner.fit(probs, truth[:, 0], progress=False)
    near = {"num_classes": 9, "min_size": 1, "scale": 1, "radius": 3}
    cell_graph = partial(fr.build_graphs, instances=True)
    return {
        "build_graphs, pixels": lambda n: partial(fr.build_graphs, probs.repeat_interleave(n, 2)),
        "build_graphs, samples": lambda n: partial(fr.build_graphs, probs.repeat(n, 1, 1, 1)),
        "build_graphs with a radius, regions": lambda n: partial(fr.build_graphs, tiled(specks, n), **near),
        'build_graphs, cells by "knn"': lambda n: partial(cell_graph, maps.cells(20_000 * n)[None], edges="knn"),
        'build_graphs, cells by "within"': lambda n: partial(
            cell_graph, maps.cells(20_000 * n)[None], edges="within", distance=12
        ),
        "keep_largest, cells": lambda n: partial(fr.keep_largest, maps.cells(20_000 * n)[None], instances=True),
        "distance_transform, pixels": lambda n: partial(fr.distance_transform, tiled(pred, n)[:, 0]),
        "evaluate, pixels and regions": lambda n: partial(fr.evaluate, tiled(pred, n), tiled(truth, n), num_classes=9),
        "evaluate_instances, pixels and regions": lambda n: partial(
            fr.evaluate_instances, tiled(pred, n), tiled(truth, n), num_classes=9
        ),
        "keep_largest, regions": lambda n: partial(fr.keep_largest, tiled(specks, n), num_classes=9),
        "Refiner, pixels and regions": lambda n: partial(refiner, tiled(probs, n)),
        "Refiner, samples": lambda n: partial(refiner, probs.repeat(n, 1, 1, 1)),
        "Refiner.fit, cases": lambda n: partial(fr.Refiner.fit, [*probs] * n, [*truth[:, 0]] * n, progress=False),
    }


def cost(call):
    megabytes = extra_bytes(call) / 1e6
    seconds = timeit.timeit(call, number=1)
    return min(timeit.repeat(call, number=1, repeat=5)) if seconds < 1 else seconds, megabytes


def main():
    torch.set_num_threads(1)
    rows = []
    for name, job in jobs().items():
        (seconds, megabytes), (more_seconds, more_megabytes) = cost(job(1)), cost(job(10))
        time, memory = f"{more_seconds / seconds:.1f}", f"{megabytes:.1f} to {more_megabytes:.1f}"
        rows.append({"ten times the input": name, "times the time": time, "extra megabytes": memory})
    print_table(rows)
    seconds, megabytes = cost(partial(cells.body_refiner(), cells.body()))
    print(f"\nRefining 300 x 512 x 512 labels of 117 classes: {seconds:.2f} s and {megabytes:.0f} MB, with the result")


if __name__ == "__main__":
    main()
