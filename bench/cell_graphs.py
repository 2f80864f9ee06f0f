"""The guide to cell graphs, run as it is written on the real nuclei: python -m bench.cell_graphs"""

import contextlib

import numpy as np
import torch

from bench.studies import print_table
from tests.shared import FOLDER
from tests.test_docs import blocks

SEEDS = 3


def main():
    (*preparation, training), names, runs = blocks("docs/guide-cell-graphs.md", "python"), {}, []
    with contextlib.chdir(FOLDER / "data"):
        exec("".join(preparation), names)
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        exec(training, names)
        runs.append(names["accuracy"])
    commonest = torch.cat([graph.y for graph in names["training"]]).mode().values
    rows = [{"model": "always the commonest type", "accuracy": f"{(names['test'].y == commonest).float().mean():.3f}"}]
    for name in runs[0]:
        scores = [run[name] for run in runs]
        rows.append({"model": name, "accuracy": f"{np.mean(scores):.3f} ± {np.std(scores):.3f}"})
    print_table(rows)
    print(f"\n{names['test'].num_nodes:,} test cells")


if __name__ == "__main__":
    main()
