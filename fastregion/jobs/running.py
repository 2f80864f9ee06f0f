"""Working through cases: a few at a time, so that reading, computing and writing overlap, and past any that is bad."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

from ..atomic import atomic
from ..engine.cuda.binding import kernels_for
from ..io.folders import Source
from ..io.formats import suffix_of
from ..io.image import NotACaseError
from ..progress import in_command_terms, note, track
from ..refine import storage

Outcome = TypeVar("Outcome")
MAX_WORKERS = 4  # each holds one case in memory
USER_ERRORS = ValueError, OSError, MemoryError, torch.OutOfMemoryError


def choose_device(name: str | None) -> torch.device:
    """Under torchrun, each rank takes its own GPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None and torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.zeros(1, device=device).cpu()
        if device.type == "cuda":
            kernels_for(device.index)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"the device {name or 'cuda'} cannot be used: {reason}. Pass --device cpu.") from None
    return device


def check_model_path(path: Path, kind: storage.Format) -> None:
    """Only a file of the same kind may be replaced. A bad path fails now, not after the work."""
    if suffix_of(path) or (path.exists() and not storage.has_format(path, kind)):
        raise ValueError(f"{path} cannot be the model's file. Name a new one, such as {kind.noun}.safetensors.")
    path.absolute().parent.mkdir(parents=True, exist_ok=True)


def save_model(save: Callable[[Path], None], path: Path) -> None:
    with atomic(path, path.with_name(f".{path.name}.draft")) as draft:  # a rerun clears what a killed run left there
        save(draft)
    note(f"Saved {path}")


class Runner:
    def __init__(self) -> None:
        self.failures: list[str] = []

    def each(
        self, work: Callable[[Source], Outcome], sources: Sequence[Source], doing: str
    ) -> Iterator[tuple[Source, Outcome]]:
        """Give the outcome of each case that has one, in order, and report the others."""
        threads, successes = torch.get_num_threads(), 0
        workers = min(threads + 1, MAX_WORKERS, len(sources) or 1)
        torch.set_num_threads(max(threads // workers, 1))
        pool, waiting = ThreadPoolExecutor(workers), iter(sources)
        started: deque[Future[Outcome]] = deque()
        try:
            for source in track(sources, doing, show=len(sources) > 1):
                while len(started) < 2 * workers and (following := next(waiting, None)):
                    started.append(pool.submit(work, following))
                try:
                    outcome = started.popleft().result()
                except NotACaseError as error:
                    note(f"Left out: {error}")
                except USER_ERRORS as error:
                    self.failures.append(source.name)
                    note(f"Error in {source.name}: {in_command_terms(error)}")
                else:
                    successes += 1
                    yield source, outcome
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
        if sources and not successes:
            raise ValueError("no case could be used.")

    def finish(self) -> None:
        if self.failures:
            raise ValueError(f"the rest is done, but these cases failed: {', '.join(self.failures)}.")
