"""Writing a label map for each case, so that a rerun goes on where this one stops."""

import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ..io.folders import Source
from ..io.formats import suffix_of
from ..io.image import Array
from ..io.maps import Map
from ..io.results import Inputs, Result
from ..progress import note
from .running import Runner


def output_paths(names: dict[Source, str], place: Path, output: Path) -> dict[Source, Path]:
    """`output` is a folder, or where the input `place` is one file, it may be one too."""
    if suffix_of(output) and not output.is_dir():
        if place.is_dir():
            raise ValueError(f"{place} is a folder, so the output must be one too, but is {output}.")
        return {next(iter(names)): output}
    output.mkdir(parents=True, exist_ok=True)
    return {source: output / name for source, name in names.items()}


def write_results(
    labels_of: Callable[[Source], tuple[Map, Array]],
    paths: dict[Source, Path],
    inputs: Inputs,
    recipe: str,
    overwrite: bool,
    runner: Runner,
    verb: str,
) -> dict[Source, Path]:
    """Give the results of this process's share of the cases. `labels_of` gives labels, and the map that they lie as."""
    share = list(paths)[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]
    lock = threading.Lock()

    def result_of(source: Source) -> Result:
        return Result(paths[source], source.all_files, recipe)

    @cache
    def remove_stale() -> None:
        if removed := sum(result_of(source).remove_if_stale() for source in share):
            note(f"Removed {removed} results of another model or input, to make them anew")

    def work(source: Source) -> bool:
        result = result_of(source)
        if result.is_done(overwrite):
            return False
        template, labels = labels_of(source)
        with lock:  # not before one case has worked, so a mistake costs nothing, and an interruption leaves no mix
            remove_stale()
        result.write(lambda draft: template.write(draft, labels), inputs, overwrite)
        return True

    is_new = dict(runner.each(work, share, "Working"))
    made, folder = sum(is_new.values()), next(iter(paths.values())).parent
    note(f"{verb} {made} cases into {folder}" + f", and {len(is_new) - made} were done already" * (made < len(is_new)))
    return {source: paths[source] for source in is_new}
