"""All that a search knows of the physics: candidates go in, and residuals come out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from servowarp.actuators.pipeline import whole_steps
from servowarp.logs import Log
from servowarp.servos.servo import Servo

Candidates = Mapping[str, np.ndarray]
"""The keys of `Servo.parameters()`, each as (candidates,) on a bench. `joints.py` has a robot's."""


class Rollout(ABC):
    """Logs, played open loop. Samples are weighted by the time that they stand for, so logging rates do not count.

    A track is one joint in one log. Residuals come joint by joint, and within a joint log by log.
    """

    lanes = 1
    """So many candidates cost as much as one."""

    def __init__(self, logs: Sequence[Log], timestep: float, scored: np.ndarray) -> None:
        """`scored` is (logs, joints): true for each track."""
        self.logs, self.timestep, self.scored = list(logs), timestep, scored
        self.track_joints, self.track_logs = np.nonzero(scored.T)
        weights = self._track_weights()
        self.weights = np.concatenate(weights)
        """s for each scored sample."""
        self.edges = np.cumsum([0, *map(len, weights)])
        """Track i has the samples from `edges[i]` to `edges[i + 1]`."""
        self.durations = np.bincount(self.track_logs, [part.sum(dtype=float) for part in weights], len(logs))
        """s for each log, summed over its tracks."""

    def _track_weights(self) -> list[np.ndarray]:
        return [sample_weights(self.logs[log], joint) for log, joint in self.tracks()]

    def tracks(self) -> list[tuple[int, int]]:
        """(log, joint) of each."""
        return list(zip(self.track_logs.tolist(), self.track_joints.tolist(), strict=True))

    def samples_of(self, joint: int) -> slice:
        first, end = self.edges[np.searchsorted(self.track_joints, [joint, joint + 1])]
        return slice(first, end)

    @abstractmethod
    def residuals(self, candidates: Candidates) -> np.ndarray:
        """Simulated minus measured position in rad, (samples, candidates) in float32. The next call may reuse it."""

    @abstractmethod
    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        """The same on some of its logs."""

    def track_integrals(self, candidates: Candidates) -> np.ndarray:
        """Of the absolute residual over time, (tracks, candidates)."""
        return np.add.reduceat(np.abs(self.residuals(candidates)) * self.weights[:, None], self.edges[:-1], dtype=float)

    def errors(self, candidates: Candidates, counts: np.ndarray | None = None) -> np.ndarray:
        """Each candidate's mean absolute residual, with log i counted `counts[i]` times."""
        counts = np.ones(len(self.logs)) if counts is None else counts
        totals = (self.track_integrals(candidates) * counts[self.track_logs, None].astype(float)).sum(axis=0)
        return totals / (self.durations @ counts)


def sample_weights(log: Log, joint: int) -> np.ndarray:
    """s that each of a joint's readings stands for. One beside a gap does not stand for the gap."""
    spacing = np.gradient(log.time)
    return np.minimum(spacing, 3 * np.median(spacing))[np.isfinite(log.position[:, joint])].astype(np.float32)


def as_candidates(servos: Sequence[Servo]) -> Candidates:
    rows = [servo.parameters() for servo in servos]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def as_simulated(servo: Servo, timestep: float) -> Servo:
    """The servo with its delay in whole steps, as Sim applies it."""
    delay = round(whole_steps(servo.command_delay, timestep) * timestep, 9)
    return servo.model_copy(update={"command_delay": delay})
