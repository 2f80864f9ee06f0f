"""Writing results without losing anything, and so that a run can go on where another stopped."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..atomic import atomic
from .folders import Source

RECORDS = ".fastregion"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


class Inputs:
    """The files that a command reads, under any of their names."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.identities = {_identity(path) for source in sources for path in source.all_files} - {None}

    def protect(self, *outputs: Path) -> None:
        for path in outputs:
            if _identity(path) in self.identities or (path.name == "dataset.json" and path.exists()):
                raise ValueError(f"{path} is an input, and is never overwritten. Choose another output.")


class Result:
    """One output, with any data file that its format puts beside it. `recipe` names the model and the options."""

    def __init__(self, path: Path, inputs: Iterable[Path], recipe: str) -> None:
        self.path, self.record = path, path.parent / RECORDS / f"{path.name}.json"
        stats = {file.name: file.stat() for file in inputs if file.exists()}
        self.origin = [recipe, *(f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in stats.items())]

    def _recorded(self) -> tuple[Any, dict[Path, bool | None]]:
        """Give the recorded origin, and for each recorded file whether it is untouched: None if it is gone."""
        try:
            record = json.loads(self.record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None, {}
        files = {self.path.with_name(name): sha256 for name, sha256 in record["files"].items()}
        return record["origin"], {
            path: digest(path) == sha256 if path.exists() else None for path, sha256 in files.items()
        }

    def remove_if_stale(self) -> bool:
        """Remove what another model, or another input, gave. A result that someone has edited since is theirs."""
        origin, files = self._recorded()
        if origin == self.origin or False in files.values():
            return False
        for path in files:
            path.unlink(missing_ok=True)
        return any(files.values())

    def is_done(self, overwrite: bool) -> bool:
        origin, files = self._recorded()
        if not overwrite:
            _check_ours([self.path, *files], files)
        return origin == self.origin and all(files.values())

    def write(self, writer: Callable[[Path], None], inputs: Inputs, overwrite: bool) -> None:
        with atomic(self.path, self.record.with_suffix(".draft")) as draft:
            writer(draft)
            digests = {path.name: digest(path) for path in draft.parent.iterdir()}
            inputs.protect(*(paths := [self.path.with_name(name) for name in digests]))
            if not overwrite:
                _check_ours(paths, self._recorded()[1])
            # The record comes first, so that a result is never without one.
            (record := draft.parent.with_suffix(".new")).write_text(
                json.dumps({"origin": self.origin, "files": digests})
            )
            record.replace(self.record)


def _check_ours(paths: list[Path], is_untouched: dict[Path, bool | None]) -> None:
    for path in paths:
        if path.exists() and not is_untouched.get(path):
            raise ValueError(f"{path} exists, and is not as fastregion left it. Pass --overwrite to replace it.")
