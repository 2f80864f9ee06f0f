"""A folder of results that knows how each was made, so that a run can go on where another stopped."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..atomic import atomic

RECORDS = ".fastregion"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write over an input, under any of its names."""
    taken = {(stat.st_dev, stat.st_ino) for path in inputs if path.exists() and (stat := path.stat())}
    for path in outputs:
        if path.exists() and (path.stat().st_dev, path.stat().st_ino) in taken:
            raise ValueError(f"{path} is an input, and is never overwritten. Choose another output.")


class Result:
    """One output file. `recipe` names the model and the options."""

    def __init__(self, path: Path, inputs: Iterable[Path], recipe: str) -> None:
        self.path, self.record = path, path.parent / RECORDS / f"{path.name}.json"
        stats = {file.name: file.stat() for file in inputs if file.exists()}
        self.origin = [recipe, *(f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in stats.items())]

    def _recorded(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(self.record.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return record

    def remove_if_stale(self) -> None:
        """Remove what another model, or another input, gave. A file that someone has edited since is theirs."""
        record = self._recorded()
        if record and record["origin"] != self.origin and self.path.exists() and record["sha256"] == digest(self.path):
            self.path.unlink()

    def is_done(self, overwrite: bool) -> bool:
        if not self.path.exists():
            return False
        is_ours = self._recorded() == {"origin": self.origin, "sha256": digest(self.path)}
        if not is_ours and not overwrite:
            raise ValueError(f"{self.path} exists, and is not as fastregion left it. Pass --overwrite to replace it.")
        return is_ours

    def write(self, writer: Callable[[Path], None]) -> None:
        with atomic(self.path, self.record.with_suffix(".draft")) as draft:
            writer(draft)
            # The record comes first, so that a result is never without one.
            (record := draft.parent.with_suffix(".new")).write_text(
                json.dumps({"origin": self.origin, "sha256": digest(draft)})
            )
            record.replace(self.record)
