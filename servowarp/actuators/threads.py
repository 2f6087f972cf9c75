"""Warp runs a CPU launch on one thread and releases the GIL, so long work is split over several launches."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shares(count: int, parts: int) -> list[tuple[int, int]]:
    """(first, end) of nearly equal runs that together cover `count` items."""
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def run_together(launches: Sequence[Callable[[], None]]) -> None:
    others = [_pool(os.getpid()).submit(launch) for launch in launches[1:]]
    try:
        launches[0]()
    finally:  # even on Ctrl-C, nothing may go on writing to arrays that the caller then frees
        for other in others:
            other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits the pool without its threads."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="servowarp")
