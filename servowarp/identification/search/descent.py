"""Local descent of the mean absolute error: damped Gauss-Newton steps on reweighted residuals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear

from servowarp.identification.rollouts.pendulum import Bench
from servowarp.identification.search.space import Space

# Sticking makes the error rough. Slopes taken over a wide span see past that; the span narrows at each stall.
WIDE_SPAN = 0.15
_NARROWING = 0.35
_DAMPING_TRIALS = np.array([0.1, 1.0, 10.0])


@dataclass(frozen=True)
class Problem:
    """One model on some logs."""

    space: Space
    bench: Bench
    counts: np.ndarray | None = None
    """How many times each log counts; once if None."""

    def errors(self, points: np.ndarray) -> np.ndarray:
        return self.bench.errors([self.space.servo(point) for point in points], self.counts)

    def residuals(self, points: np.ndarray) -> np.ndarray:
        return self.bench.residuals([self.space.servo(point) for point in points], self.counts)

    def linearise(self, point: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and their slopes (parameters, samples). A step turns round at a bound."""
        steps = np.sign(span) * np.minimum(abs(span), (self.space.high - self.space.low) / 2)
        steps = np.where(self.space.clip(point + steps) == point + steps, steps, -steps)
        rows = self.residuals(np.vstack([point, point + np.diag(steps)]))
        rows[1:] -= rows[0]
        rows[1:] /= steps[:, None].astype(np.float32)
        return rows[0], rows[1:]

    def normal_equations(
        self, residuals: np.ndarray, slopes: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted means of slope × slope and of slope × residual."""
        bench = self.bench
        counts = np.ones(len(bench.logs)) if self.counts is None else self.counts
        curvature, gradient = np.zeros((len(slopes), len(slopes))), np.zeros(len(slopes))
        for log in np.flatnonzero(counts):
            part = slice(bench.edges[log], bench.edges[log + 1])
            block = slopes[:, part].astype(float)
            weighted = block * (counts[log] * bench.weights[part] * weights[part])
            curvature += weighted @ block.T
            gradient += weighted @ residuals[part]
        return curvature / (bench.durations @ counts), gradient / (bench.durations @ counts)


def descend(
    problem: Problem,
    point: np.ndarray,
    *,
    tolerance: float,
    stalls: int,
    span: float = WIDE_SPAN,
    most_steps: int = 60,
    on_step: Callable[[np.ndarray], None] = lambda point: None,
) -> tuple[np.ndarray, float]:
    """The point and error after `stalls` steps have gained less than `tolerance`, as a share of the error."""
    space = problem.space
    error = float(problem.errors(point[None])[0])
    damping = 0.1
    for iteration in range(most_steps if len(point) else 0):
        # Alternating sides keeps one kink in the error from stalling the descent.
        residuals, slopes = problem.linearise(point, span * (-1) ** iteration)
        # Dividing by |residual| makes squares act as absolute values. Dividing by the slope as well
        # quiets the few samples that a slip makes wildly sensitive.
        sensitivity = span * np.sqrt(np.einsum("ij,ij->j", slopes, slopes))
        weights = 1 / (np.maximum(np.abs(residuals), 0.2 * error + 1e-7) + sensitivity)
        curvature, gradient = problem.normal_equations(residuals, slopes, weights)

        dampings = damping * _DAMPING_TRIALS
        moves = [_bounded_step(space, point, curvature, gradient, each * error + 1e-9) for each in dampings]
        # Reweighting understates how far it pays to go.
        trials = space.clip(point + np.array([*moves, *(2 * move for move in moves)]))
        errors = problem.errors(trials)
        best = int(errors.argmin())
        if errors[best] >= error * (1 - tolerance):
            stalls, span = stalls - 1, span * _NARROWING
        if errors[best] < error:
            point, error = trials[best], float(errors[best])
            damping = max(dampings[best % len(moves)], 1e-3)
            on_step(point)
        else:
            damping *= 10
        if stalls == 0:
            break
    return point, error


def _bounded_step(
    space: Space, point: np.ndarray, curvature: np.ndarray, gradient: np.ndarray, damping: float
) -> np.ndarray:
    damping += 1e-12 * np.trace(curvature)
    root = cholesky(curvature + damping * np.eye(len(point)), check_finite=False)
    aim = -solve_triangular(root, gradient, trans="T", check_finite=False)
    return lsq_linear(root, aim, (space.low - point, space.high - point), method="bvls").x
