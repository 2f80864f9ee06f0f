"""A thread pool that follows `torch.get_num_threads()`.

Numba's own threading layers can hang after a fork, or abort when called from several threads.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")

# Waking a thread takes about as long as reading this many values.
MIN_WORK = 500_000


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastregion")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has the pool but none of its threads


def split(count: int, work: int) -> list[range]:
    """Cut `count` items, which together cost as much as reading `work` values, into a range for each thread."""
    parts = max(1, min(torch.get_num_threads(), count, work // MIN_WORK))
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def each(task: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Run a task on all parts at once, the first of them on the calling thread."""
    if len(parts) == 1:
        return [task(parts[0])]
    others = [_pool().submit(task, part) for part in parts[1:]]
    try:
        return [task(parts[0]), *(future.result() for future in others)]
    except BaseException:
        wait(others)  # they read the caller's memory by address
        raise
