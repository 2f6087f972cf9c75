"""Timings as medians with their spread. Contenders take turns, so that a busy spell slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Measured = TypeVar("Measured")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(contenders: Mapping[str, Callable[[], Measured]], rounds: int) -> dict[str, list[Measured]]:
    """What each contender returns in each round, after one round to warm up."""
    rows = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds + 1)]
    return {name: [row[name] for row in rows[1:]] for name in contenders}


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def spread(values: Sequence[float], style: str = ".3g", scale: float = 1.0) -> str:
    """The median, then the least and the most."""
    middle, low, high = (scale * pick(values) for pick in (statistics.median, min, max))
    return f"{middle:{style}} ({low:{style}} to {high:{style}})"
