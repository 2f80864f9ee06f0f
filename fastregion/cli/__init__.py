"""The `fastregion` command. Commands import what they need when they run, so that `--help` answers at once."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def fastregion() -> None:
    """Mend the regions that a segmentation CNN gets wrong."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The picture to save.")] = Path(
        "fastregion-demo.png"
    ),
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a small CNN on generated scenes, fit a refiner, and score both on new scenes."""
    if output.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise ValueError(f"{output} must end in .png, .jpg, .pdf or .svg.")
    from ..demo import run_demo, save_picture

    outcome = run_demo(seed)
    table = Table("", "Dice", "Hausdorff distance (pixels)", title=f"{len(outcome.truth)} unseen scenes")
    for name, scores in ("CNN alone", outcome.before.mean()), ("Refined", outcome.after.mean()):
        table.add_row(name, f"{scores['dice']:.3f}", f"{scores['hd']:.1f}")
    Console().print(table)
    save_picture(outcome, output)
    typer.echo(f"Saved {output}")


@app.command()
def info() -> None:
    """Show versions, and which engines work here."""
    from ..engine.status import engine_status

    versions = {name: version(name) for name in ("fastregion", "torch", "torch-geometric", "numba", "numpy")}
    for name, value in ({"Python": platform.python_version()} | versions | engine_status()).items():
        typer.echo(f"{name:<16} {value}")


def main() -> None:
    try:
        app()
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
