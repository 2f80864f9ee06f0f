"""Progress bars and notes, on stderr so that a command's results can be piped."""

from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")
_console = Console(stderr=True)


def track(items: Iterable[Item], description: str, show: bool = True, total: int | None = None) -> Iterable[Item]:
    """Loop over this directly. Kept in a variable, a bar outlives an error, and can deadlock the next one."""
    return rich.progress.track(items, description, total, console=_console) if show else items


def printable(text: str) -> str:
    """A name from a file may hold characters that would steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def note(text: str) -> None:
    _console.out(printable(text), highlight=False)


def in_command_terms(error: BaseException) -> str:
    """The library's errors name keywords, where a command has options."""
    text = " ".join(str(error).split()) or type(error).__name__
    for keyword, option in (
        ("logits=True", "--logits"),
        ("ignore_index=", "--ignore-index "),
        ("Pass spacing", "Pass --spacing"),
        ("larger min_size", "larger --min-size"),
    ):
        text = text.replace(keyword, option)
    return text
