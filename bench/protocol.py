"""The protocol of Coupeau et al. (2024): three splits, three draws and each of its CNNs. python -m bench.protocol

The whole of it needs a GPU. Each cell of the table is Dice / Hausdorff distance on the test cases, over the draws.
"""

from functools import partial
from itertools import product
from pathlib import Path

import nibabel
import numpy as np

import fastregion as fr
from bench.accuracy import cell
from bench.studies import kept_result, make_parser, print_table, read_folders, scratch
from fastregion.training.examples import Example
from fastregion.training.plan import Options, make_plan
from fastregion.training.stages import fit_refiner
from tests.shared import FOLDER

NETWORKS = {"faces": ["unet", "unet-crf", "efficientnet", "pspnet"], "brains": ["unet", "unet-crf", "unetr"]}
SPLITS = {"faces": {"A": (15, 5), "B": (10, 3), "C": (5, 2)}, "brains": {"A": (8, 4), "B": (6, 3), "C": (4, 2)}}
BRAINS_TO_DRAW_FROM, MARGIN = 12, 8
# The left and then the right thalamus, caudate, putamen, pallidum, hippocampus, amygdala and accumbens.
IBSR_VALUES = 10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58


def convert_ibsr(root, out):
    """Write IBSR's scans and the paper's 14 structures as two folders."""
    paths = sorted(root.rglob("IBSR_??_seg_ana.nii*"))
    if len(paths) <= BRAINS_TO_DRAW_FROM:
        raise SystemExit(f"{root} holds {len(paths)} files named IBSR_NN_seg_ana.nii.gz, but IBSR has 18.")
    for kind in "images", "labels":
        (out / kind).mkdir(parents=True)
    for path in paths:
        scan = nibabel.squeeze_image(nibabel.load(path.with_name(path.name.replace("_seg_ana", "_ana"))))
        values = nibabel.load(path).get_fdata().reshape(scan.shape)
        labels = np.select([values == value for value in IBSR_VALUES], range(1, 15)).astype(np.uint8)
        for kind, array in ("images", scan.get_fdata(dtype=np.float32)), ("labels", labels):
            nibabel.Nifti1Image(array, scan.affine).to_filename(out / kind / f"{path.name[:7]}.nii")
    return out


def cropped(example, classes):
    """Keep the box around the structures, which a CPU slides over ten times as fast."""
    window = tuple(slice(max(axis.min() - MARGIN, 0), axis.max() + MARGIN + 1) for axis in example.labels.nonzero())
    stem = example.stem.with_name(f"cropped{example.stem.name}")
    return Example.store(stem, example.image[(..., *window)], example.labels[window], classes, example.spacing)


def load(name, ibsr, crops, folder):
    """Give the data, the cases to draw from, and the test cases."""
    root = convert_ibsr(ibsr, folder / "ibsr") if ibsr and name == "brains" else FOLDER / "data" / name
    parts = ("train", "test") if name == "faces" else ("",)
    data = read_folders([(root / "images" / part, root / "labels" / part) for part in parts], folder / "cases")
    if name == "faces":
        return data, *data.by_place
    brains = [cropped(one, data.classes) if crops else one for one in data.by_place[0]]
    return data, brains[:BRAINS_TO_DRAW_FROM], brains[BRAINS_TO_DRAW_FROM:]


def score(model, training, validation, test, seed):
    fit = partial(fit_refiner, model, training, validation, seed=seed, progress=False)
    ours = fit(start=model.refiner)
    methods = {
        "CNN alone": lambda logits, spacing: logits.max(1).indices,
        "keep largest": partial(fr.keep_largest, logits=True),
        "paper's refiner": fit(method="paper"),
        "fastregion": ours,
    }
    if model.refiner is not None:
        methods["joint GNN, not fitted again"] = model.refiner
    cases = {name: [] for name in methods}
    for example in test:
        logits, spacing = model.logits(example.image, spacing=example.spacing)[None], example.spacing
        for name, method in methods.items():
            labels = method(logits, spacing=spacing)
            cases[name].append(fr.evaluate(labels, example.labels[None], num_classes=logits.shape[1], spacing=spacing))
    means = {name: fr.Scores.cat(own).mean() for name, own in cases.items()}
    return {"choice": ours.summary["choice"], "scores": {name: (one["dice"], one["hd"]) for name, one in means.items()}}


def study(arguments, name, folder):
    data, pool, test = load(name, arguments.ibsr, arguments.crop, folder)
    networks = [one for one in NETWORKS[name] if one in (arguments.networks or NETWORKS[name])]
    title = name if name == "faces" else ("ibsr" if arguments.ibsr else name) + "-cropped" * arguments.crop
    for split, network in product(arguments.splits, networks):
        results, (count, held_out) = [], SPLITS[name][split]
        for draw in range(arguments.draws):
            drawn = [pool[index] for index in np.random.default_rng(draw).permutation(len(pool))]
            training, validation = drawn[:count], drawn[count : count + held_out]
            options = Options(network, joint=arguments.joint, steps=arguments.steps, seed=draw)
            plan = make_plan(options, training, data.classes, data.orientation)
            run = f"{title}-{split}-{network}{'-joint' * arguments.joint}-{draw}"
            scorer = partial(score, training=training, validation=validation, test=test, seed=draw)
            results.append(kept_result(arguments, run, plan, training, validation, scorer))
        cells = {method: cell([one["scores"][method] for one in results]) for method in results[0]["scores"]}
        yield {"data": title, "split": split, "network": network, "steps": plan.steps} | cells


def main(words=None):
    parser = make_parser(__doc__)
    parser.add_argument("--data", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--splits", nargs="+", choices="ABC", default="ABC")
    parser.add_argument("--networks", nargs="+", choices=sorted({*NETWORKS["faces"], *NETWORKS["brains"]}))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--joint", action="store_true", help="train the refiner's GNN with the CNN")
    parser.add_argument(
        "--ibsr", type=Path, help="a folder of IBSR_NN_ana.nii.gz and IBSR_NN_seg_ana.nii.gz, as brains"
    )
    parser.add_argument("--crop", action="store_true", help="cut each brain down to its structures, for a CPU")
    arguments, rows = parser.parse_args(words), []
    for name in arguments.data:
        with scratch(arguments) as folder:
            rows += study(arguments, name, folder)
    if not rows:
        parser.error("the paper uses none of those networks on that data.")
    print_table(rows)


if __name__ == "__main__":
    main()
