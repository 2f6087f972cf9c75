"""Parameters and logs together: the error at a point, and how the residuals change about it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from servowarp.identification.rollouts.base import Rollout
from servowarp.identification.search.slopes import normal_equations
from servowarp.identification.search.space import Box

B = TypeVar("B", bound=Box, covariant=True)


@dataclass(frozen=True)
class Problem(Generic[B]):
    space: B
    rollout: Rollout
    counts: np.ndarray | None = None
    """How many times each log counts; once if None."""
    held: tuple[int, ...] = ()
    """Axes along which a descent does not move."""

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the samples. They sum to 1."""
        rollout = self.rollout
        counts = 1 if self.counts is None else np.repeat(self.counts[rollout.track_logs], np.diff(rollout.edges))
        weights = rollout.weights.astype(float) * counts
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def lanes(self) -> np.ndarray:
        """The space's, without the axes that are held."""
        lanes = np.where(np.isin(self.space.lanes, self.held), -1, self.space.lanes)
        return lanes[:, (lanes >= 0).any(axis=0)]

    def on_logs(self, indices: np.ndarray, counts: np.ndarray | None = None) -> Self:
        return replace(self, rollout=self.rollout.select(indices), counts=counts)

    def residuals(self, points: np.ndarray) -> np.ndarray:
        return self.rollout.residuals(self.space.candidates(points))

    def errors(self, points: np.ndarray) -> np.ndarray:
        return self.rollout.errors(self.space.candidates(points), self.counts)

    def error(self, point: np.ndarray) -> float:
        return float(self.errors(point[None])[0])

    def differences(self, point: np.ndarray, span: float, lanes: np.ndarray) -> "Differences":
        """A step of `span` along the axes of each lane. It turns round at a bound."""
        space, count = self.space, 1 + lanes.shape[1]
        steps = np.sign(span) * np.minimum(abs(span), (space.high - space.low) / 2)
        steps = np.where(space.clip(point + steps) == point + steps, steps, -steps)
        points = np.tile(point, (count + -count % self.rollout.lanes, 1))
        lane, axes = np.nonzero(lanes >= 0)[1], lanes[lanes >= 0]
        points[1 + lane, axes] = point[axes] + steps[axes]
        return Differences(self, self.residuals(points), lanes, steps, abs(span))


@dataclass(frozen=True)
class Differences:
    problem: Problem
    rows: np.ndarray
    """(samples, columns): the residuals at a point, then after each lane's step, then spare columns."""
    lanes: np.ndarray
    steps: np.ndarray
    """For each axis."""
    span: float

    def error(self) -> float:
        return float(np.sum(np.abs(self.rows[:, 0]) * self.problem.weights, dtype=float))

    def by_joint(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """A joint's samples, and for each lane its axis and its step. An idle lane's step is infinite: no slope."""
        for joint, axes in enumerate(self.lanes):
            samples = self.problem.rollout.samples_of(joint)
            if samples.stop > samples.start:
                yield samples, axes, np.append(self.steps, np.inf)[axes]

    def normal_equations(self, error: float) -> tuple[np.ndarray, np.ndarray]:
        """The curvature and the gradient of the error, over all axes. This uses up `rows`."""
        size = len(self.steps) + 1  # the last is where idle lanes go
        curvature, gradient = np.zeros((size, size)), np.zeros(size)
        for samples, axes, steps in self.by_joint():
            weights = self.problem.weights[samples]
            own = normal_equations(self.rows[samples], steps, weights, self.span, floor=0.2 * error + 1e-7)
            curvature[np.ix_(axes, axes)] += own[0]
            gradient[axes] += own[1]
        return curvature[:-1, :-1], gradient[:-1]
