"""Which logs a fit may not see."""

import math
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


def hold_out(logs: Sequence[Log], rule: str, seed: int) -> tuple[np.ndarray, str]:
    """Which logs are held out, and the rule with `auto` resolved."""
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
        held[np.random.default_rng(seed).permutation(len(logs))[: max(1, round(share * len(logs)))]] = True
    elif key in CONDITIONS:
        values = [CONDITIONS[key](log) for log in logs]
        for wanted in text.split(","):
            matches = np.array([_matches(value, wanted.strip()) for value in values])
            if not matches.any():
                choices = ", ".join(v if isinstance(v, str) else f"{v:.10g}" for v in sorted(set(values))[:20])
                raise ServowarpError(f"holdout: no log has {key}={wanted}; they have {choices}")
            held |= matches
    elif key != "none":
        raise ServowarpError(f"holdout: unknown rule {key!r}; {suggest(key, [*CONDITIONS, 'random', 'none'])}")
    if held.all():
        raise ServowarpError(f"holdout: {rule} leaves no log to fit")
    return held, rule


def _matches(value: float | str, wanted: str) -> bool:
    if isinstance(value, str):
        return value.lower() == wanted.lower()
    return math.isclose(value, _number(wanted), rel_tol=1e-6)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
