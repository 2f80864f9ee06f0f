"""The `fastregion` command. Commands import what they need when they run, so that `--help` answers at once."""

import os
import platform
import warnings
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from ..progress import in_command_terms, note
from . import networks
from . import options as shared
from .evaluate import evaluate
from .options import check_suffix, listed, reading

app = typer.Typer(
    help="Mend the regions that a segmentation CNN gets wrong.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(networks.app)
RULES = "Classical rules"


class RuleName(StrEnum):
    KEEP_LARGEST = "keep-largest"
    REMOVE_SMALL = "remove-small"
    FILL_HOLES = "fill-holes"


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The picture to save.")] = Path("fastregion-demo.png"),
    seed: shared.Seed = 0,
) -> None:
    """Train a small CNN on generated scenes, fit a refiner, and score both on new scenes."""
    check_suffix(output, ".png", ".jpg", ".pdf", ".svg")
    from ..demo import run_demo, save_picture

    outcome = run_demo(seed)
    table = Table("", "Dice", "Hausdorff distance (pixels)", title=f"{len(outcome.truth)} unseen scenes")
    for name, scores in outcome.scores.items():
        table.add_row(name, f"{scores.mean()['dice']:.3f}", f"{scores.mean()['hd']:.1f}")
    Console().print(table)
    save_picture(outcome, output)
    note(f"Saved {output}")


@app.command()
def fit(
    probs: shared.Predictions,
    labels: shared.Labels,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    validation: Annotated[
        tuple[Path, Path] | None, Option(metavar="PROBS LABELS", help="Cases to choose on. By default, all take turns.")
    ] = None,
    method: Annotated[str, Option(help="auto, or paper for that of Coupeau et al. (2024).")] = "auto",
    conv: Annotated[str | None, Option(help="The paper's convolution: ec, gcn, graph or gat.")] = None,
    seed: shared.Seed = 0,
    device: shared.Device = None,
    logits: shared.Logits = False,
    labels_only: shared.LabelsOnly = False,
    spacing: shared.Spacing = None,
    values: shared.Values = None,
    void: shared.Void = None,
) -> None:
    """Learn from a few labelled cases what a CNN gets wrong. PROBS may be an nnU-Net model folder."""
    from ..jobs.fit import fit
    from ..jobs.running import choose_device

    how = reading(logits, labels_only, spacing, values, void)
    fit((probs, labels), validation, output, how, choose_device(device), method=method, conv=conv, seed=seed)


@app.command()
def refine(
    paths: Annotated[list[Path], Argument(metavar="[MODEL] PROBS", help="A fitted model, and a file or a folder.")],
    output: shared.Results,
    report: shared.Report = None,
    truth: Annotated[Path | None, Option(help="True label maps, for the scores in the report.")] = None,
    overwrite: shared.Overwrite = False,
    device: shared.Device = None,
    rule: Annotated[RuleName | None, Option(help="Use a rule, and no model.", rich_help_panel=RULES)] = None,
    classes: Annotated[
        str | None, Option(help="Labels or names, such as 1,liver. By default, all but 0.", rich_help_panel=RULES)
    ] = None,
    pieces: Annotated[int, Option(min=1, help="The regions that keep-largest keeps.", rich_help_panel=RULES)] = 1,
    min_size: Annotated[
        int | None,
        Option(min=0, help="The pixels that remove-small asks for: 41, unless --min-volume.", rich_help_panel=RULES),
    ] = None,
    min_volume: Annotated[
        float | None, Option(min=0, help="The same in the spacing's unit, such as mm³.", rich_help_panel=RULES)
    ] = None,
    max_size: Annotated[
        int | None, Option(min=0, help="The most pixels of a hole that fill-holes fills.", rich_help_panel=RULES)
    ] = None,
    max_volume: Annotated[
        float | None, Option(min=0, help="The same in the spacing's unit.", rich_help_panel=RULES)
    ] = None,
    connectivity: Annotated[
        int | None, Option(min=1, max=3, help="1 joins pixels by faces only, 3 by corners too.", rich_help_panel=RULES)
    ] = None,
    fill: Annotated[
        bool, Option(help="Fill dropped regions from neighbours, or with 0.", rich_help_panel=RULES)
    ] = True,
    logits: shared.Logits = False,
    labels_only: shared.LabelsOnly = False,
    spacing: shared.Spacing = None,
    values: shared.Values = None,
    void: shared.Void = None,
) -> None:
    """Write mended label maps. Run it again to go on after an interruption."""
    if len(paths) != (1 if rule else 2):
        raise ValueError("give a MODEL and PROBS, or --rule and PROBS.")
    if classes is not None and rule in (None, RuleName.FILL_HOLES):
        raise ValueError("--classes goes with --rule keep-largest or --rule remove-small.")
    if min_volume is not None and rule != RuleName.REMOVE_SMALL:
        raise ValueError("--min-volume goes with --rule remove-small.")
    if (max_size, max_volume) != (None, None) and rule != RuleName.FILL_HOLES:
        raise ValueError("--max-size and --max-volume go with --rule fill-holes.")
    if connectivity is not None and rule is None:
        raise ValueError("--connectivity goes with --rule.")
    if truth is not None and report is None:
        raise ValueError("--truth goes with --report. For scores alone, use fastregion evaluate.")
    if report is not None and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("a report needs every case. Run once more without torchrun: finished cases are skipped.")
    check_suffix(report, ".html", ".htm")
    from ..jobs.refine import Rule, refine
    from ..jobs.running import Runner, choose_device

    how, where, runner = reading(logits, labels_only, spacing, values, void), choose_device(device), Runner()
    limits = 41 if min_size is None and min_volume is None else min_size, min_volume, max_size, max_volume
    chosen = listed(classes, str, "--classes")
    method = Rule(rule.value, chosen, pieces, *limits, connectivity, fill) if rule else paths[0]
    mender, results = refine(method, paths[-1], output, how, where, overwrite, runner, truth)
    if report is not None:
        from ..jobs.evaluate import changes_of, score_folders
        from ..jobs.scoring import Scoring
        from ..report.page import write_page

        if truth is None:
            write_page(report, changes_of(mender, results, runner), None)
        else:
            sheet, changes = score_folders(output, truth, paths[-1], how, Scoring(), where, runner, draws=True)
            write_page(report, changes, sheet)
        note(f"Saved {report}")
    runner.finish()


app.command()(evaluate)


@app.command()
def graph(
    probs: shared.Predictions,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .svg, .pdf, .json or .npz file, or a folder.")],
    form: Annotated[str, Option("--format", help="The suffix of the files in a folder.")] = "png",
    edges: Annotated[str, Option(help="complete, touching, within, knn or delaunay.")] = "complete",
    k: Annotated[int | None, Option(min=1, help="The neighbours of each node, for knn. By default 8.")] = None,
    distance: Annotated[float | None, Option(min=0, help="The widest gap, for within, in the spacing's unit.")] = None,
    relation: Annotated[str, Option(help="minmax, offset or hausdorff.")] = "minmax",
    radius: Annotated[float | None, Option(help="Keep only shorter edges, as a share of the diagonal.")] = None,
    min_size: Annotated[int, Option(min=0, help="A region of fewer pixels gets no node.")] = 41,
    device: shared.Device = None,
    logits: shared.Logits = False,
    labels_only: shared.LabelsOnly = False,
    spacing: shared.Spacing = None,
    values: shared.Values = None,
) -> None:
    """Write the region graph, as a picture or as data."""
    from ..jobs.graph import graph
    from ..jobs.running import choose_device

    options = {"edges": edges, "k": k, "distance": distance, "relation": relation, "radius": radius}
    how = reading(logits, labels_only, spacing, values)
    graph(probs, output, form, how, choose_device(device), min_size=min_size, **options)


@app.command()
def info() -> None:
    """Show versions, and which engines work here."""
    from ..engine.status import engine_status

    versions = {name: version(name) for name in ("fastregion", "torch", "torch-geometric", "numba", "numpy")}
    for name, value in ({"Python": platform.python_version()} | versions | engine_status()).items():
        typer.echo(f"{name:<16} {value}")


def main() -> None:
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # meant for the makers of PyG and MONAI
    try:
        app()
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        note(f"Error: {in_command_terms(error)}")
        raise SystemExit(1) from None
