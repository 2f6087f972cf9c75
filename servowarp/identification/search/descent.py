"""Local descent of the mean absolute error: damped Gauss-Newton steps on reweighted residuals."""

from collections.abc import Callable

import numpy as np

from servowarp.identification.search.problem import Problem

# Sticking makes the error rough. Slopes taken over a wide span see past that; the span narrows at each stall.
WIDE_SPAN = 0.15
_NARROWING = 0.35
# Sixteen trials cost as much as one. Reweighting understates how far it pays to go, hence the longer ones.
_DAMPING_TRIALS = np.array([0.1, 1.0, 10.0, 100.0])
_LENGTH_TRIALS = np.array([0.5, 1.0, 2.0, 4.0])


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
    if not problem.lanes.size:
        return point, problem.error(point)
    space, damping, rota = problem.space, 0.1, _Rota(problem, point)
    for iteration in range(most_steps):
        # Alternating sides keeps one kink in the error from stalling the descent.
        differences = problem.differences(point, span * (-1) ** iteration, rota.next_lanes())
        if iteration == 0:
            error = differences.error()
        curvature, gradient = differences.normal_equations(error)

        dampings = damping * _DAMPING_TRIALS
        moves = bounded_steps(curvature, gradient, dampings * error + 1e-9, space.low - point, space.high - point)
        trials = space.clip(point + np.vstack([length * moves for length in _LENGTH_TRIALS]))
        errors = problem.errors(trials)
        best = int(errors.argmin())
        rota.record(np.abs(moves[best % len(moves)]) * np.sqrt(np.diag(curvature)))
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
        self._lanes, count = problem.lanes, problem.lanes.shape[1]
        extra = (1 + count) % problem.rollout.lanes
        self._resting, self._idle = extra if extra <= count // 4 else 0, np.zeros(0, dtype=int)
        self.record(np.minimum(point - problem.space.low, problem.space.high - point))

    def next_lanes(self) -> np.ndarray:
        return np.delete(self._lanes, self._idle, axis=1)

    def record(self, effects: np.ndarray) -> None:
        """How far each axis moved the residuals. No lane rests twice in a row."""
        by_lane = np.append(effects, 0)[self._lanes].max(axis=0)
        by_lane[self._idle] = np.inf
        self._idle = np.argsort(by_lane, kind="stable")[: self._resting]


def bounded_steps(
    curvature: np.ndarray, gradient: np.ndarray, dampings: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each damping, the step within bounds that minimises the quadratic model, by the active-set method.

    Each damping may have a curvature and a gradient of its own.
    """
    identity, noise = np.eye(len(low)), 1e-7 * np.trace(curvature, axis1=-2, axis2=-1)  # float32's
    systems = curvature + (dampings + noise)[:, None, None] * identity
    steps = np.zeros((len(dampings), len(low)))
    for _ in range(len(low) + 1):
        uphill = gradient + np.einsum("kij,kj->ki", systems, steps)
        free = ~((steps <= low) & (uphill > 0) | (steps >= high) & (uphill < 0))
        reduced = np.where(free[:, :, None] & free[:, None, :], systems, identity)
        wanted = steps - np.linalg.solve(reduced, (uphill * free)[..., None])[..., 0]
        steps = np.clip(wanted, low, high)
        if np.array_equal(steps, wanted):
            break
    return steps
