"""All that a search knows of the physics: candidates go in, and residuals come out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from servowarp.actuators.pipeline import whole_steps
from servowarp.logs import Log
from servowarp.servos.servo import Servo

Candidates = Mapping[str, np.ndarray]
"""The keys of `Servo.parameters()`, each with one value for every candidate."""


class Rollout(ABC):
    """Logs, played open loop. Samples are weighted by the time that they stand for, so logging rates do not count."""

    lanes = 1
    """So many candidates cost as much as one."""

    def __init__(self, logs: Sequence[Log], timestep: float, weights: Sequence[np.ndarray]) -> None:
        self.logs, self.timestep = list(logs), timestep
        self.weights = np.concatenate(weights)
        """s for each scored sample."""
        self.edges = np.cumsum([0, *map(len, weights)])
        """Log i has the samples from `edges[i]` to `edges[i + 1]`."""
        self.durations = np.array([part.sum(dtype=float) for part in weights])

    @abstractmethod
    def residuals(self, candidates: Candidates) -> np.ndarray:
        """Simulated minus measured position in rad, (samples, candidates) in float32. The next call may reuse it."""

    @abstractmethod
    def log_errors(self, candidates: Candidates) -> np.ndarray:
        """The mean absolute residual in rad, (candidates, logs)."""

    @abstractmethod
    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        """The same on some of its logs."""

    def errors(self, candidates: Candidates, counts: np.ndarray | None = None) -> np.ndarray:
        """Each candidate's mean absolute residual, with log i counted `counts[i]` times."""
        weights = self.durations * (1 if counts is None else counts)
        return (self.log_errors(candidates) * weights).sum(axis=1) / weights.sum()


def as_candidates(servos: Sequence[Servo]) -> Candidates:
    rows = [servo.parameters() for servo in servos]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def as_simulated(servo: Servo, timestep: float) -> Servo:
    """The servo with its delay in whole steps, as Sim applies it."""
    delay = round(whole_steps(servo.command_delay, timestep) * timestep, 9)
    return servo.model_copy(update={"command_delay": delay})
