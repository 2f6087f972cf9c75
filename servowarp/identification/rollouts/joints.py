"""A robot's fast rollout: each joint on its own, under the load that the measured motion put on it.

Its candidates are the law's parameters and `implicit_damping`, each (candidates, joints), and `factors` on the model
and on each source of load, (candidates, 1 + sources).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from servowarp.identification.rollouts.base import Candidates
from servowarp.identification.rollouts.joint_loads import JointLoads
from servowarp.identification.rollouts.one_dof import OneDofRollout, kernel_fields
from servowarp.identification.rollouts.one_dof_kernel import Track
from servowarp.logs import Log
from servowarp.runtime.kernels import records


class JointRollout(OneDofRollout):
    def __init__(
        self,
        logs: Sequence[Log],
        timestep: float,
        scored: np.ndarray,
        loads: JointLoads,
        *,
        gains: np.ndarray,
        voltages: np.ndarray,
        device: Any = "cpu",
    ) -> None:
        """`gains` are factors on `firmware_kp`, as (logs, joints). `voltages` are by joint."""
        by_log = [loads.knots(log, log.filled_positions())[own] for log, own in zip(logs, scored, strict=True)]
        joints, indices = np.nonzero(scored.T)
        places = np.cumsum(scored, axis=1)[indices, joints] - 1
        knots = [by_log[index][place] for index, place in zip(indices, places, strict=True)]
        tracks = records(Track, len(knots))
        tracks["joint"] = joints
        tracks["gain"], tracks["voltage"] = gains[indices, joints], voltages[joints]
        tracks["first_knot"] = np.cumsum([0, *map(len, knots[:-1])])
        tracks["knot_steps"] = np.array([loads.knot_steps(log) for log in logs])[indices]
        super().__init__(logs, timestep, scored, tracks, device, np.concatenate(knots))

    def _fields(self, candidates: Candidates) -> tuple[str, ...]:
        return kernel_fields(candidates, always={"delay", "settings"})
