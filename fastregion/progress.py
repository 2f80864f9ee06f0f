"""Progress bars, on stderr so that a command's results can be piped."""

from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, show: bool = True, total: int | None = None) -> Iterable[Item]:
    return rich.progress.track(items, description, total, console=Console(stderr=True)) if show else items
