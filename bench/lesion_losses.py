"""Does a component loss find more of the small nuclei? python -m bench.lesion_losses

A U-Net learns the binary foreground, with each loss and each seed. Nuclei that touch are one object.
"""

from functools import partial

import numpy as np

import fastregion as fr
from bench.studies import kept_result, make_parser, print_table, read_folders, scratch
from fastregion.training.examples import Example
from fastregion.training.plan import Options, make_plan
from tests.shared import FOLDER

STEPS, PATCH, BATCH_SIZE, WIDTH, SEEDS = 800, 96, 4, 8, 3
SMALL = 30  # pixels


def load(folder):
    """The 14 test tiles come first by name. Every ninth training tile is for validation."""
    root = FOLDER / "data/nuclei"
    examples = [
        Example.store(folder / f"mask{at}", one.image, (one.labels > 0).view(np.uint8), 2)
        for at, one in enumerate(read_folders([(root / "images", root / "labels")], folder).by_place[0])
    ]
    return [one for at, one in enumerate(examples[14:]) if at % 9], examples[14::9], examples[:14]


def score(model, test):
    pred, truth = [model.logits(one.image).max(0).indices for one in test], [one.labels for one in test]
    table, means = (
        fr.match_instances(pred, truth, num_classes=2),
        fr.evaluate_instances(pred, truth, num_classes=2).mean(),
    )
    is_found, is_true = table["status"] == "found", table["status"] != "false"
    is_small = is_true & (table["true_volume"] <= SMALL)
    return {
        "small": int(is_small.sum()),
        "true": int(is_true.sum()),
        "scores": {
            "small found, %": 100 * is_found[is_small].mean(),
            "others found, %": 100 * is_found[is_true & ~is_small].mean(),
            "false objects": means["fp"],
            "F1, %": 100 * means["pooled_f1"],
            "Dice, %": 100 * fr.evaluate(pred, truth, num_classes=2).mean()["dice"],
        },
    }


def main(words=None):
    parser = make_parser(__doc__)
    parser.add_argument("--losses", nargs="+", default=["dice-ce", "blob", "component-dice", "hausdorff"])
    parser.add_argument("--loss-weight", type=float)
    arguments, rows = parser.parse_args(words), []
    with scratch(arguments) as folder:
        training, validation, test = load(folder)
        for loss in arguments.losses:
            runs = []
            for seed in range(SEEDS):
                sizes = {"width": WIDTH, "steps": arguments.steps or STEPS, "batch_size": BATCH_SIZE, "patch": (PATCH,)}
                options = Options(mirror=True, seed=seed, loss=loss, loss_weight=arguments.loss_weight, **sizes)
                plan, name = make_plan(options, training, 2, None), f"nuclei-{loss}-{options.loss_weight}-{seed}"
                scorer = partial(score, test=test)
                runs.append(kept_result(arguments, name, plan, training, validation, scorer))
            columns = {name: [run["scores"][name] for run in runs] for name in runs[0]["scores"]}
            rows.append(
                {"loss": loss} | {name: f"{np.mean(own):.1f} ± {np.std(own):.1f}" for name, own in columns.items()}
            )
    print_table(rows)
    print(f"\n{runs[0]['small']} of the {runs[0]['true']} true objects have at most {SMALL} pixels")


if __name__ == "__main__":
    main()
