"""The same run read twice: a copy under another name, or in another format."""

import itertools

import numpy as np

from servowarp.logs.log import Log

# A copy may have been rounded: to 0.01°, or to 1 ms.
ANGLE_TOLERANCE = 1e-4  # rad
TIME_TOLERANCE = 1e-3  # s


class Twins:
    def __init__(self) -> None:
        self._seen: dict[tuple, list[Log]] = {}

    def original_of(self, log: Log) -> Log | None:
        """An earlier log with the same samples. If there is none, this one is remembered."""
        load = log.pendulum and f"{log.pendulum.mass * log.pendulum.length:.4g}"
        kind = (log.joints, len(log.time), log.kp, load)
        # Logs are filed in a grid, so that thousands need not be compared in pairs. A copy is in a cell next door.
        figures = (log.target.mean(), np.nanmean(log.position), np.nanmean(np.abs(log.position)))
        cell = tuple(int(figure // ANGLE_TOLERANCE) for figure in figures)
        for near in itertools.product(*((index - 1, index, index + 1) for index in cell)):
            for other in self._seen.get((kind, near), ()):
                if _same_samples(log, other):
                    return other
        self._seen.setdefault((kind, cell), []).append(log)
        return None


def _same_samples(one: Log, other: Log) -> bool:
    return (
        np.allclose(one.position, other.position, rtol=0, atol=ANGLE_TOLERANCE, equal_nan=True)
        and np.allclose(one.target, other.target, rtol=0, atol=ANGLE_TOLERANCE)
        and np.allclose(one.time, other.time, rtol=0, atol=TIME_TOLERANCE)
        and np.array_equal(one.enabled, other.enabled)
    )
