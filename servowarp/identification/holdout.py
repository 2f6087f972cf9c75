"""Which logs a fit may not see."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError, suggest
from servowarp.identification.rollouts.pendulum import pendulum_of
from servowarp.logs import Log

CONDITIONS: dict[str, Callable[[Log], Any]] = {
    "kp": lambda log: log.kp,
    "mass": lambda log: pendulum_of(log).mass,
    "length": lambda log: pendulum_of(log).length,
    "trajectory": lambda log: log.trajectory,
}


def hold_out(logs: Sequence[Log], rule: str, seed: int, kinds: np.ndarray | None = None) -> tuple[np.ndarray, str]:
    """Which logs are held out, and the rule with `auto` resolved.

    `kinds` has a row for each log of a robot: the joints that move in it. A random share is then spread over those,
    and from slow targets to fast ones, so that its error depends less on the draw.
    """
    if rule.lower() == "auto":
        if len(logs) < 2:
            raise ServowarpError("one log leaves nothing to hold out; add logs, or give --holdout none")
        gains = sorted({log.kp or 0.0 for log in logs})
        rule = f"kp={gains[len(gains) // 2]:.10g}" if len(gains) >= 3 else "random=0.25"
    key, _, text = (part.strip() for part in rule.partition("="))
    key = key.lower()
    held = np.zeros(len(logs), dtype=bool)
    if key == "random":
        share = _number(text or "0.25")
        if not 0 < share < 1:
            raise ServowarpError(f"holdout: the random share must lie between 0 and 1, got {text!r}")
        random, count = np.random.default_rng(seed), max(1, round(share * len(logs)))
        if kinds is None:
            held[random.permutation(len(logs))[:count]] = True
        else:  # one from each run of like logs
            speeds = [np.abs(np.diff(log.target, axis=0)).sum() / log.time[-1] for log in logs]
            edges = np.linspace(0, len(logs), count + 1).round().astype(int)
            held[np.lexsort([speeds, *kinds.T])[random.integers(edges[:-1], edges[1:])]] = True
    elif key == "episode":
        for wanted in text.split(","):
            held |= _episodes(logs, wanted.strip())
    elif key in CONDITIONS:
        values = [CONDITIONS[key](log) for log in logs]
        for wanted in text.split(","):
            matches = np.array([_matches(value, wanted.strip()) for value in values])
            if not matches.any():
                choices = ", ".join(v if isinstance(v, str) else f"{v:.10g}" for v in sorted(set(values))[:20])
                raise ServowarpError(f"holdout: no log has {key}={wanted}; they have {choices}")
            held |= matches
    elif key != "none":
        raise ServowarpError(
            f"holdout: unknown rule {key!r}; {suggest(key, [*CONDITIONS, 'episode', 'random', 'none'])}"
        )
    if held.all():
        raise ServowarpError(f"holdout: {rule} leaves no log to fit")
    return held, rule


def _episodes(logs: Sequence[Log], wanted: str) -> np.ndarray:
    """Those of one number, or of `FIRST:LAST` with both ends. An end that is left out is open."""
    ends = re.fullmatch(r"(\d+)|(\d*)\s*:\s*(\d*)", wanted)
    if not ends:
        raise ServowarpError(f"holdout: expected episode=N or episode=FIRST:LAST, got {wanted!r}")
    numbers = np.array([log.episode for log in logs], dtype=float)
    matches = (numbers >= float(ends[1] or ends[2] or "-inf")) & (numbers <= float(ends[1] or ends[3] or "inf"))
    if not matches.any():
        known = numbers[np.isfinite(numbers)]
        have = f"they run from {known.min():.0f} to {known.max():.0f}" if len(known) else "they have no numbers"
        raise ServowarpError(f"holdout: no log is episode {wanted}; {have}")
    return matches


def _matches(value: float | str, wanted: str) -> bool:
    if isinstance(value, str):
        return value.lower() == wanted.lower()
    return math.isclose(value, _number(wanted), rel_tol=1e-6)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
