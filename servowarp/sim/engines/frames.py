"""Orientations as matrices on either engine. MuJoCo Warp 4 keeps only quaternions."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from servowarp.errors import ServowarpError
from servowarp.sim.engines.base import Engine


def rotation_reader(engine: Engine, of: Literal["body", "geom"]) -> Callable[[], np.ndarray]:
    """Reads (worlds, n, 3, 3) on the host. Make it before the step or reset whose result you want."""
    prefix = "geom_" if of == "geom" else ""
    try:
        matrices = engine.data(f"{prefix}xmat")
    except ServowarpError:
        quaternions = engine.data(f"{prefix}xquat")
        return lambda: _as_matrices(quaternions.numpy().reshape(-1, 4)).reshape(engine.worlds, -1, 3, 3)
    return lambda: matrices.numpy().reshape(engine.worlds, -1, 3, 3)


def _as_matrices(quaternions: np.ndarray) -> np.ndarray:
    matrices = np.full((len(quaternions), 3, 3), np.nan)
    valid = np.abs(np.linalg.norm(quaternions, axis=1) - 1) < 0.5  # false in a diverged world
    if valid.any():
        matrices[valid] = Rotation.from_quat(quaternions[valid][:, [1, 2, 3, 0]]).as_matrix()
    return matrices
