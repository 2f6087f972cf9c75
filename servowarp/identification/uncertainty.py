"""How well the logs pin a fit down: resampled fits, their intervals, and what the logs cannot see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from servowarp.identification.descent import Problem, descend
from servowarp.identification.rollout import Bench

CONFIDENCE = 0.9
MIN_LOGS = 3
LOOSE = 0.5  # a standard deviation, in coordinates, past which a figure is not determined: a factor of 1.65
_SPAN = 0.03
_MOST_LOOKS_A_SECOND = 20  # beyond this the slopes' own error would pass for information


@dataclass(frozen=True)
class Sensitivity:
    """The spread that slopes alone imply, given how many independent looks the logs hold.

    Resampling cannot reveal a direction that no log responds to, since no refit moves along it. This does.
    """

    covariance: np.ndarray

    @classmethod
    def at(cls, problem: Problem, point: np.ndarray) -> "Sensitivity":
        error = float(problem.errors(point[None])[0]) + 1e-4  # no encoder is finer
        residuals, slopes = problem.linearise(point, _SPAN)
        slopes += problem.linearise(point, -_SPAN)[1]
        slopes /= 2
        weights = 1 / (error + _SPAN * np.linalg.norm(slopes, axis=0)) ** 2
        information = _looks(problem.bench, residuals) * problem.normal_equations(residuals, slopes, weights)[0]
        within_bounds = np.diag(12 / (problem.space.high - problem.space.low) ** 2)  # a uniform's variance
        return cls(np.linalg.inv(information + within_bounds))

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def loose_groups(self, ensemble: Sequence[Sequence[float]] = ()) -> list[list[int]]:
        """The parameters that are not determined, grouped with those that they trade off against."""
        deviations = self.deviations
        loose = deviations > LOOSE
        linked = np.abs(self.covariance) > 0.8 * np.outer(deviations, deviations)
        if len(ensemble) >= 8:  # slopes miss a trade-off that curves; the refits follow it
            centred = np.array(ensemble) - np.mean(ensemble, axis=0)
            sizes = np.linalg.norm(centred, axis=0)
            linked |= np.abs(centred.T @ centred) > 0.9 * np.outer(sizes, sizes) + 1e-18
        _, labels = connected_components(linked & (loose | loose[:, None]), directed=False)
        return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels[loose])]

    def draw_loose(self, random: np.random.Generator) -> np.ndarray:
        """A random move along the directions that the logs hardly see."""
        variances, directions = np.linalg.eigh(self.covariance)
        sizes = np.sqrt(np.where(variances > LOOSE**2, variances, 0.0))
        return directions @ (sizes * random.standard_normal(len(sizes)))


def _looks(bench: Bench, residuals: np.ndarray) -> float:
    """The effective number of samples: noise averages out over a second, and a wrong model does not."""
    seconds = bench.durations.sum()
    means = np.array([block.mean() for block in np.array_split(residuals, max(1, int(seconds)))])
    per_second = np.mean(residuals**2) / (np.mean(means**2) + 1e-20)
    return seconds * float(np.clip(per_second, 1, _MOST_LOOKS_A_SECOND))


def resampled_fits(problem: Problem, point: np.ndarray, sensitivity: Sensitivity, seed: int) -> Iterator[np.ndarray]:
    """Fits to whole logs drawn with replacement, without end. Samples within a log are not independent."""
    random = np.random.default_rng([seed, 0])
    count = len(problem.bench.logs)
    while True:
        drawn = replace(problem, counts=random.multinomial(count, np.full(count, 1 / count)))
        move = sensitivity.draw_loose(random)
        good_enough = 1.01 * drawn.errors(point[None])[0]
        for share in (1.0, 0.3, 0.0):  # the furthest start from which the logs are still explained
            aim = point + share * move
            start = problem.space.clip(2 * problem.space.clip(aim) - aim)  # it bounces off a bound
            member, error = descend(drawn, start, tolerance=0.003, stalls=2, span=_SPAN, most_steps=8)
            if error <= good_enough:
                break
        yield member


def intervals(
    problem: Problem, point: np.ndarray, members: Sequence[np.ndarray], sensitivity: Sensitivity
) -> dict[str, tuple[float, float]]:
    """Student's interval on the ensemble's spread. Percentiles are too narrow when logs are few."""
    count = len(problem.bench.logs)
    spread = np.sqrt(np.mean((np.array(members) - point) ** 2, axis=0) * count / (count - 1))
    for group in sensitivity.loose_groups():
        spread[group] = np.maximum(spread, sensitivity.deviations)[group]
    reach = spread * stdtrit(min(count - 1, len(members)), (1 + CONFIDENCE) / 2)
    low, high = (problem.space.servo(problem.space.clip(point + side * reach)) for side in (-1, 1))
    return {name: (getattr(low, name), getattr(high, name)) for name in problem.space.free}
