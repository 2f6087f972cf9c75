"""The bench's rollout: every candidate servo drives every log's pendulum."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.identification.rollouts.base import Candidates
from servowarp.identification.rollouts.one_dof import OneDofRollout, kernel_fields
from servowarp.identification.rollouts.one_dof_kernel import Track
from servowarp.logs import Log, Pendulum
from servowarp.runtime.kernels import records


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
    def __init__(
        self, logs: Sequence[Log], timestep: float, device: Any = "cpu", settings: Sequence[Mapping[str, float]] = ()
    ) -> None:
        """`settings` are for each log the parameters that it states, which replace a candidate's."""
        tracks = records(Track, len(logs))
        for name in ("load", "inertia", "length"):
            tracks[name] = [getattr(pendulum_of(log), name) for log in logs]
        tracks["gain"], tracks["voltage"] = [log.kp for log in logs], [log.supply for log in logs]
        tracks["start_velocity"] = [start_velocity(log) for log in logs]
        self._settings = [dict(items) for items in dict.fromkeys(frozenset(own.items()) for own in settings)]
        tracks["joint"] = [self._settings.index(dict(own)) for own in settings] or 0
        super().__init__(logs, timestep, np.ones((len(logs), 1), dtype=bool), tracks, device)

    def without_settings(self) -> Self:
        plain = self.select(np.arange(len(self.logs)))
        plain._settings = []
        return plain

    def _by_row(self, candidates: Candidates) -> Candidates:
        rows = dict(candidates)
        for name in {name for own in self._settings for name in own}:
            values = candidates[name]
            rows[name] = np.stack(
                [np.full_like(values, own[name]) if name in own else values for own in self._settings], 1
            )
        return rows

    def _fields(self, candidates: Candidates) -> tuple[str, ...]:
        return kernel_fields(candidates, always={"rig", "delay"})
