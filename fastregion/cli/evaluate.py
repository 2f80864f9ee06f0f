"""The command that scores predictions."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from ..atomic import atomic
from . import options as shared
from .options import check_suffix, reading

SURFACES, LESIONS = "Surfaces", "Lesions"


def evaluate(
    pred: shared.Predictions,
    labels: shared.Labels,
    before: Annotated[Path | None, Option(help="Earlier predictions of the same cases, to compare with.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the tables.")] = False,
    outputs: Annotated[
        list[Path] | None, Option("--output", "-o", "--csv", help="Write every score to a .csv or .json file.")
    ] = None,
    summary: Annotated[
        Path | None, Option(help="Write each class's means, intervals and tests to a .csv file.")
    ] = None,
    unions: Annotated[
        list[str] | None, Option("--union", help="Also score labels together, such as core=1,3. It can be repeated.")
    ] = None,
    tolerance: Annotated[
        str | None, Option(help="Adds surface Dice (NSD), such as 2 or 2,liver=5.", rich_help_panel=SURFACES)
    ] = None,
    surface_elements: Annotated[
        bool,
        Option("--surface-elements", help="Weigh NSD by area, as surface-distance does.", rich_help_panel=SURFACES),
    ] = False,
    penalty: Annotated[
        float | None,
        Option(
            help="The distance of a missed or invented class, or nan. By default, the diagonal.",
            rich_help_panel=SURFACES,
        ),
    ] = None,
    match: Annotated[
        str, Option(help="overlap, or the least IoU of a one-to-one match.", rich_help_panel=LESIONS)
    ] = "overlap",
    instances: Annotated[
        bool, Option("--instances", help="The files hold ids, such as those of cells.", rich_help_panel=LESIONS)
    ] = False,
    connectivity: Annotated[
        int | None,
        Option(min=1, max=3, help="1 joins pixels by faces only, 3 by corners too.", rich_help_panel=LESIONS),
    ] = None,
    dilation: Annotated[
        int, Option(min=0, help="Join true lesions that meet after so many steps.", rich_help_panel=LESIONS)
    ] = 0,
    min_volume: Annotated[
        float, Option(min=0, help="Leave out true lesions up to this volume, such as mm³.", rich_help_panel=LESIONS)
    ] = 0,
    preset: Annotated[
        str | None, Option(help="brats-gli, brats-ssa, brats-ped, brats-men or brats-met.", rich_help_panel=LESIONS)
    ] = None,
    matches: Annotated[
        Path | None, Option(help="Write a row for each lesion to a .csv file.", rich_help_panel=LESIONS)
    ] = None,
    report: shared.Report = None,
    device: shared.Device = None,
    logits: shared.Logits = False,
    labels_only: shared.LabelsOnly = False,
    spacing: shared.Spacing = None,
    values: shared.Values = None,
    void: shared.Void = None,
) -> None:
    """Score predictions by case and by class: overlap, surfaces and lesions, with intervals."""
    for output in outputs or ():
        check_suffix(output, ".csv", ".json")
    check_suffix(summary, ".csv")
    check_suffix(matches, ".csv")
    check_suffix(report, ".html", ".htm")
    if report is not None and before is None:
        raise ValueError("a report shows what changed, so it needs --before.")
    if penalty is not None and (penalty < 0 or penalty == float("inf")):
        raise ValueError(f"--penalty is {penalty}, but must be a finite distance, or nan to leave such classes out.")
    from ..io.folders import find_sources
    from ..io.results import Inputs
    from ..jobs.evaluate import score_folders
    from ..jobs.running import Runner, choose_device
    from ..jobs.scoring import Scoring
    from ..report import export
    from ..report.page import write_page
    from ..report.tables import tables_of

    files = [(path, export.as_json if path.suffix.lower() == ".json" else export.as_csv) for path in outputs or ()]
    files += [(path, text) for path, text in ((summary, export.summary_csv), (matches, export.matches_csv)) if path]
    if len({path.resolve() for path, _ in files}) < len(set(files)):
        raise ValueError("--output, --summary and --matches each need a file of their own.")
    inputs = Inputs(source for place in (pred, labels, before) if place for source in find_sources(place))
    inputs.protect(*(path for path, _ in files))
    lesions = _read_match(match), connectivity, dilation, min_volume, preset, instances
    scoring = Scoring(tolerance, surface_elements, penalty, tuple(unions or ()), *lesions)
    how, runner = reading(logits, labels_only, spacing, values, void), Runner()
    sheet, changes = score_folders(
        pred, labels, before, how, scoring, choose_device(device), runner, report is not None
    )
    if as_json:
        typer.echo(export.as_json(sheet))
    for table in () if as_json else tables_of(sheet):
        Console(width=max(Console().width, 120)).print(table.for_terminal(), "")
    for path, text_of in files:
        with atomic(path) as draft:  # spreadsheets need the mark to read UTF-8
            text = text_of(sheet)
            draft.write_text(text, "utf-8" if text.isascii() else "utf-8-sig", "backslashreplace", newline="")
    if report is not None:
        write_page(report, changes, sheet)
    runner.finish()


def _read_match(text: str) -> str | float:
    try:
        return text if text == "overlap" else float(text)
    except ValueError:
        raise ValueError(f"--match is {text!r}, but must be overlap, or an IoU such as 0.5.") from None
