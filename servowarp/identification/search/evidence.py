"""What a term or a richer model is worth, and whether that is enough to keep it."""

from dataclasses import dataclass

import numpy as np

from servowarp.identification.search.trials import Fit

LEAST_GAIN = 0.01  # of the error. Two descents to one minimum differ by about half of this
_STANDARD_ERRORS = 1.5
_FEW_TRACKS = 18  # so many ask for one standard error more: of twenty terms, some will be lucky
PLAIN_GAIN = 0.2  # of the error. A limit may show in only a few logs: then it must gain this much,
_HARMLESS = 0.1  # and lose no more than this share of that on the others
_OVERWHELMING = 0.5  # of the fitted error. No few parameters gain that by chance, even if only one log shows it


@dataclass(frozen=True)
class Worth:
    """How much a term lowers the mean error, in rad."""

    fitted: float
    unseen: float | None = None
    """None if it gained too little on the fitted logs to be tried on the folds."""
    standard_error: float | None = None
    losses: float = 0.0
    """On the tracks that it makes worse."""


def worth_of(richer: Fit, simpler: Fit) -> Worth:
    gains = np.subtract(simpler.unseen, richer.unseen)
    standard_error = gains.std(ddof=1) * np.sqrt(len(gains))
    return Worth(
        simpler.error - richer.error, float(gains.sum()), float(standard_error), float(-gains.clip(max=0).sum())
    )


def pays(worth: Worth, simpler: Fit, strictness: float = 1.0) -> bool:
    """Whether a gain on the folds is neither too small to matter, nor the luck of a few logs."""
    error, gain = sum(simpler.unseen), (worth.unseen or 0.0) / strictness
    luck = (_STANDARD_ERRORS + _FEW_TRACKS / len(simpler.unseen)) * (worth.standard_error or 0.0)
    is_plain = gain > PLAIN_GAIN * error and worth.losses < _HARMLESS * gain
    is_overwhelming = worth.fitted > _OVERWHELMING * simpler.error
    return bool(is_overwhelming or is_plain or gain > max(luck, LEAST_GAIN * error))
