"""Warp runs a CPU launch on one thread and releases the GIL, so long work is split over several launches."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any

Launch = Callable[[], None]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shares(count: int, parts: int) -> list[tuple[int, int]]:
    """(first, end) of nearly equal runs that together cover `count` items."""
    return list(pairwise(count * part // parts for part in range(parts + 1)))


@dataclass(frozen=True)
class Split:
    """Launches that touch nothing in common, and so run at the same time."""

    parts: Sequence[Launch]

    def __call__(self) -> None:
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        for part in self.parts[1:]:
            _jobs(os.getpid()).put((part, outcomes))
        try:
            self.parts[0]()
        finally:  # even on Ctrl-C, nothing may go on writing to arrays that the caller then frees
            errors = [outcomes.get() for _ in self.parts[1:]]
        for error in filter(None, errors):
            raise error


def in_turn(launches: Sequence[Launch]) -> Launch:
    """One after another. Neighbouring `Split`s, which must split alike, wake the threads only once."""
    stages: list[Launch] = []
    run: Any
    for is_split, run in groupby(launches, lambda launch: isinstance(launch, Split)):
        if is_split:
            run = [Split([in_turn(parts) for parts in zip(*(split.parts for split in run), strict=True)])]
        stages += run
    return stages[0] if len(stages) == 1 else partial(_run_each, stages)


def _run_each(launches: Sequence[Launch]) -> None:
    for launch in launches:
        launch()


@cache
def _jobs(process: int) -> SimpleQueue[Any]:
    """A queue that threads serve. One for each process, since a fork inherits the queue without its threads.

    With the caches cold, a `ThreadPoolExecutor`'s futures take about half as long as the launches themselves.
    """
    jobs: SimpleQueue[Any] = SimpleQueue()
    for _ in range(max(1, cores() - 1)):
        Thread(target=_serve, args=[jobs], name="servowarp", daemon=True).start()
    return jobs


def _serve(jobs: SimpleQueue[Any]) -> None:
    while True:
        _attempt(*jobs.get())  # in a call of its own, so that an idle thread keeps no launch's arrays alive


def _attempt(launch: Launch, outcomes: SimpleQueue[BaseException | None]) -> None:
    try:
        launch()
    except BaseException as error:
        outcomes.put(error)
    else:
        outcomes.put(None)
