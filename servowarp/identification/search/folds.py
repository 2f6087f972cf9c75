"""Which logs are left out together in cross-validation."""

from collections.abc import Sequence

import numpy as np

from servowarp.logs import Log

FOLDS = 3
MANY_TRACKS = 30


def deal_folds(logs: Sequence[Log], scored: np.ndarray) -> np.ndarray:
    """(folds, logs): true where a log is left out. Each fold has some of every joint, trajectory, gain and load.

    With few logs that is a noisy judge, and a lenient one. So they are dealt a second time, by gain.
    """
    gains = np.unique([log.kp or 0.0 for log in logs], return_inverse=True)[1]
    trajectories = np.unique([log.trajectory for log in logs], return_inverse=True)[1]
    loads = np.array([log.pendulum.load if log.pendulum else 0.0 for log in logs])
    # Each trajectory starts one fold on, or with three gains a fold would be a gain.
    places = np.argsort(np.lexsort([loads, gains, trajectories, *scored.T])) + trajectories * (len(logs) % FOLDS == 0)
    deals = [places % FOLDS]
    if scored.sum() < MANY_TRACKS and gains.max() >= FOLDS - 1:
        deals.append(gains % FOLDS)
    folds = np.array([deal == fold for deal in deals for fold in range(FOLDS)])
    return folds[folds.any(axis=1) & ~folds.all(axis=1)]
