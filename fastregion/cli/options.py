"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

if TYPE_CHECKING:
    from ..jobs.reading import Reading

Item = TypeVar("Item")
READING = "Reading files"

Predictions = Annotated[Path, Argument(help="Probabilities, logits or label maps: a file or a folder.")]
Labels = Annotated[Path, Argument(help="True label maps, paired with them by case name.")]
Results = Annotated[Path, Option("--output", "-o", help="The folder, or for one case the file, to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that fastregion did not write.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. By default, a GPU if there is one.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Report = Annotated[Path | None, Option(dir_okay=False, help="Write an HTML page of the scores and the changes.")]
Logits = Annotated[
    bool, Option("--logits", help="The files hold logits. Needed only for one channel.", rich_help_panel=READING)
]
LabelsOnly = Annotated[
    bool, Option("--labels-only", help="Leave out CASE.npz beside a label file.", rich_help_panel=READING)
]
Spacing = Annotated[
    str | None, Option(help="Pixel sizes such as 5,0.7,0.7, for files with none of their own.", rich_help_panel=READING)
]
Values = Annotated[
    str | None, Option(help="The label of each channel or class, such as 0,17,53.", rich_help_panel=READING)
]
Void = Annotated[int | None, Option("--ignore-index", help="A void label in the truth.", rich_help_panel=READING)]


def listed(text: str | None, kind: Callable[[str], Item], option: str) -> tuple[Item, ...] | None:
    try:
        return None if text is None else tuple(kind(item.strip()) for item in text.split(","))
    except ValueError:
        raise ValueError(f"{option} is {text!r}, but must be numbers with commas between them.") from None


def reading(
    logits: bool, labels_only: bool, spacing: str | None, values: str | None, void: int | None = None
) -> "Reading":
    from ..jobs.reading import Reading

    labels = listed(values, int, "--values")
    if labels is not None and len(set(labels)) < max(len(labels), 2):
        raise ValueError(f"--values is {values}, but must list two or more different labels, background first.")
    return Reading(logits, labels_only, listed(spacing, float, "--spacing"), labels, void)


def check_suffix(path: Path | None, *suffixes: str) -> None:
    if path is not None and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}.")
