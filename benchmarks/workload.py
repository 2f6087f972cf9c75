"""The work that every contender does: Microduck from HOME, with each joint following a sine. It needs only NumPy."""

import numpy as np

SUBSTEPS = 4
CONTROL_STEPS = 20  # 0.4 s, in which the duck stays on its feet


def offsets(worlds: int, steps: int = CONTROL_STEPS) -> np.ndarray:
    """(control steps, worlds, joints) in rad from HOME."""
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (worlds, 14))
    return 0.2 * np.sin(phases + 2 * np.pi * 2.0 * 0.02 * np.arange(steps)[:, None, None])
