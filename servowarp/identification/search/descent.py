"""Local descent of the mean absolute error: damped Gauss-Newton steps on reweighted residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from servowarp.identification.rollouts.base import Rollout
from servowarp.identification.search.slopes import normal_equations
from servowarp.identification.search.space import Space

# Sticking makes the error rough. Slopes taken over a wide span see past that; the span narrows at each stall.
WIDE_SPAN = 0.15
_NARROWING = 0.35
# Sixteen trials cost as much as one. Reweighting understates how far it pays to go, hence the longer ones.
_DAMPING_TRIALS = np.array([0.1, 1.0, 10.0, 100.0])
_LENGTH_TRIALS = np.array([0.5, 1.0, 2.0, 4.0])


@dataclass(frozen=True)
class Problem:
    """One model on some logs."""

    space: Space
    rollout: Rollout
    counts: np.ndarray | None = None
    """How many times each log counts; once if None."""

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the samples. They sum to 1."""
        counts = 1 if self.counts is None else np.repeat(self.counts, np.diff(self.rollout.edges))
        weights = self.rollout.weights.astype(float) * counts
        return (weights / weights.sum()).astype(np.float32)

    def errors(self, points: np.ndarray) -> np.ndarray:
        return self.rollout.errors(self.space.candidates(points), self.counts)

    def error(self, point: np.ndarray) -> float:
        return float(self.errors(point[None])[0])

    def probe(self, point: np.ndarray, span: float, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals at the point and after a step along each of some axes, and those steps.

        A step turns round at a bound. More columns follow, up to a whole number of the rollout's lanes.
        """
        steps = np.sign(span) * np.minimum(abs(span), (self.space.high - self.space.low) / 2)
        steps = np.where(self.space.clip(point + steps) == point + steps, steps, -steps)
        points = np.tile(point, (1 + len(axes) + -(1 + len(axes)) % self.rollout.lanes, 1))
        points[1 + np.arange(len(axes)), axes] += steps[axes]
        return self.rollout.residuals(self.space.candidates(points)), steps[axes]


def descend(
    problem: Problem,
    point: np.ndarray,
    *,
    tolerance: float,
    stalls: int,
    span: float = WIDE_SPAN,
    least_steps: int = 1,
    most_steps: int = 60,
    on_step: Callable[[np.ndarray], None] = lambda point: None,
) -> tuple[np.ndarray, float]:
    """The point and error after `stalls` steps have gained less than `tolerance`, as a share of the error."""
    if not len(point):
        return point, problem.error(point)
    space, damping, rota = problem.space, 0.1, _Rota(problem, point)
    for iteration in range(most_steps):
        axes = rota.moving()
        # Alternating sides keeps one kink in the error from stalling the descent.
        rows, steps = problem.probe(point, span * (-1) ** iteration, axes)
        if iteration == 0:
            error = float(np.sum(np.abs(rows[:, 0]) * problem.weights, dtype=float))
        curvature, gradient = normal_equations(rows, steps, problem.weights, span, floor=0.2 * error + 1e-7)

        dampings = damping * _DAMPING_TRIALS
        low, high = (space.low - point)[axes], (space.high - point)[axes]
        moves = np.zeros((len(dampings), len(point)))
        moves[:, axes] = bounded_steps(curvature, gradient, dampings * error + 1e-9, low, high)
        trials = space.clip(point + np.vstack([length * moves for length in _LENGTH_TRIALS]))
        errors = problem.errors(trials)
        best = int(errors.argmin())
        rota.record(axes, np.abs(moves[best % len(moves), axes]) * np.sqrt(np.diag(curvature)))
        if errors[best] >= error * (1 - tolerance):
            stalls, span = stalls - 1, span * _NARROWING
        if errors[best] < error:
            point, error = trials[best], float(errors[best])
            damping = max(dampings[best % len(moves)], 1e-3)
            on_step(point)
        else:
            damping *= 10
        if stalls <= 0 and iteration + 1 >= least_steps:
            break
    return point, error


class _Rota:
    """Where a few parameters too many would need a second set of lanes, the idlest ones sit a step out."""

    def __init__(self, problem: Problem, point: np.ndarray) -> None:
        extra = (1 + len(point)) % problem.rollout.lanes
        self._resting = extra if extra <= len(point) // 4 else 0
        self._effects = np.minimum(point - problem.space.low, problem.space.high - point)

    def moving(self) -> np.ndarray:
        return np.sort(np.argsort(self._effects, kind="stable")[self._resting :])

    def record(self, axes: np.ndarray, effects: np.ndarray) -> None:
        """How far each axis moved the residuals. None rests twice in a row."""
        self._effects[:] = np.inf
        self._effects[axes] = effects


def bounded_steps(
    curvature: np.ndarray, gradient: np.ndarray, dampings: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each damping, the step within bounds that minimises the quadratic model, by the active-set method."""
    identity = np.eye(len(gradient))
    systems = curvature + (dampings + 1e-7 * np.trace(curvature))[:, None, None] * identity  # above float32's noise
    steps = np.zeros((len(dampings), len(gradient)))
    for _ in range(len(gradient) + 1):
        uphill = gradient + np.einsum("kij,kj->ki", systems, steps)
        free = ~((steps <= low) & (uphill > 0) | (steps >= high) & (uphill < 0))
        reduced = np.where(free[:, :, None] & free[:, None, :], systems, identity)
        wanted = steps - np.linalg.solve(reduced, (uphill * free)[..., None])[..., 0]
        steps = np.clip(wanted, low, high)
        if np.array_equal(steps, wanted):
            break
    return steps
