"""The bench's rollout: every candidate servo drives every log's pendulum."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.identification.rollouts.base import Candidates
from servowarp.identification.rollouts.one_dof import OneDofRollout
from servowarp.identification.rollouts.one_dof_kernel import Track
from servowarp.logs import Log, Pendulum
from servowarp.runtime.kernels import records
from servowarp.servos.parameters import names_of, terms_in_use


def pendulum_of(log: Log) -> Pendulum:
    if log.pendulum is None:
        raise ServowarpError(f"{log.name}: not a bench log; it names no mass and length")
    return log.pendulum


def start_velocity(log: Log) -> float:
    """rad/s, from the first samples. What encoder noise could explain counts as rest."""
    known = np.flatnonzero(np.isfinite(log.position[:, 0]))
    first = known[: max(5, np.searchsorted(log.time[known], 0.08))]
    speed = np.polynomial.polynomial.polyfit(log.time[first], log.position[first, 0], 3)[1]
    return float(speed) if abs(speed) > 1.0 else 0.0


class PendulumRollout(OneDofRollout):
    def __init__(self, logs: Sequence[Log], timestep: float, device: Any = "cpu") -> None:
        tracks = records(Track, len(logs))
        tracks["load"], tracks["inertia"] = np.transpose([(each.load, each.inertia) for each in map(pendulum_of, logs)])
        tracks["gain"], tracks["voltage"] = [log.kp for log in logs], [log.supply for log in logs]
        tracks["start_velocity"] = [start_velocity(log) for log in logs]
        super().__init__(logs, timestep, np.ones((len(logs), 1), dtype=bool), tracks, device)

    def _fields(self, candidates: Candidates) -> tuple[str, ...]:
        return names_of(terms_in_use(candidates) - {"settings"} | {"rig", "delay"})
