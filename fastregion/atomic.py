"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike, drafts: Path | None = None) -> Iterator[Path]:
    """Give a path of the same name in a hidden folder. What is written there moves into place if the block ends well.

    A caller that names the folder `drafts` clears away what a killed run left in it.
    """
    path = Path(path).resolve()
    drafts = drafts or path.with_name(f".draft-{uuid.uuid4().hex[:12]}")
    shutil.rmtree(drafts, ignore_errors=True)
    drafts.mkdir(parents=True)
    try:
        yield drafts / path.name
        for draft in sorted(drafts.iterdir(), key=lambda draft: draft.name == path.name):  # a header follows its data
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path.with_name(draft.name))
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
