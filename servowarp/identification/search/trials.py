"""Fitting one choice of friction model and terms: to all the fitted logs, and without each fold of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from servowarp.identification.rollouts.base import Rollout
from servowarp.identification.search.descent import descend
from servowarp.identification.search.folds import FOLDS, MANY_TRACKS, deal_folds
from servowarp.identification.search.problem import Problem
from servowarp.identification.search.space import Box, Values, parameter_of
from servowarp.servos.parameters import FRICTION, LIMITS

_DRAWS = 32  # for a new term, and four times as many for each further parameter of it
_NOTICED = 0.99  # times the error
_FELT = 1.5  # times the error
_SCOUT_STEPS = 45_000  # of one joint, in the logs on which terms and restarts are first tried


@dataclass(frozen=True)
class Choice:
    model: str
    terms: frozenset[str] = frozenset()

    def toggled(self, term: str) -> "Choice":
        return replace(self, terms=self.terms ^ {term})


@dataclass(frozen=True)
class Fit:
    choice: Choice
    values: Values
    """Fitted to all the logs."""
    error: float
    without_fold: Sequence[Values] = ()
    unseen: Sequence[float] = ()
    """Each track's part of the mean error, under the fits that did not see its log."""


class Trials:
    def __init__(self, space_of: Callable[[Choice], Box], rollout: Rollout, seed: int) -> None:
        self.space_of = cache(space_of)
        self.rollout, self._random = rollout, np.random.default_rng([seed, 7])
        self.folds = deal_folds(rollout.logs, rollout.scored)
        self._has_many = len(rollout.track_logs) >= MANY_TRACKS
        self._parts = [rollout.select(np.flatnonzero(~held)) for held in self.folds]
        every = round(rollout.durations.sum() / rollout.timestep / _SCOUT_STEPS)
        self.scout = rollout.select(np.flatnonzero(self.folds[0])) if every >= FOLDS - 1 else rollout

    def fit(self, choice: Choice, starts: Sequence[Values], rollout: Rollout | None = None, restarts: int = 0) -> Fit:
        space = self.space_of(choice)
        point, error = self._descend(Problem(space, rollout or self.rollout), starts, restarts)
        return Fit(choice, space.named(point), error)

    def validated(self, fit: Fit, earlier: Sequence[Fit], restarts: int = 0) -> Fit:
        """With its error on the folds, after the `earlier` fits.

        A new term is always found afresh without the logs that judge it. With few logs so is all else: each fold
        goes on from its own earlier fits. With many, no one log can have led the fit astray, and a start from it
        spares the folds' searches their own bad luck.
        """
        space, rollout, points = self.space_of(fit.choice), self.rollout, []
        is_old = {name: name in earlier[0].values or parameter_of(name) in FRICTION for name in fit.values}
        for fold, part in enumerate(self._parts):
            if not self._has_many:
                starts = [each.without_fold[fold] for each in earlier]
            else:
                starts, restarts = [{name: value for name, value in fit.values.items() if is_old[name]}], 0
            points.append(self._descend(Problem(space, part), starts, restarts)[0])
        integrals = rollout.track_integrals(space.candidates(np.array(points)))
        unseen = np.average(integrals, axis=1, weights=self.folds.T[rollout.track_logs]) / rollout.durations.sum()
        return replace(fit, without_fold=[space.named(point) for point in points], unseen=unseen.tolist())

    def _descend(self, problem: Problem, starts: Sequence[Values], restarts: int) -> tuple[np.ndarray, float]:
        space, names = problem.space, [parameter_of(name) for name in problem.space.free]
        points = np.array([space.placed(start) for start in starts])
        is_new = ~np.isin(list(space.free), list(starts[0])) & ~np.isin(names, list(FRICTION))
        if is_new.any():
            start = self._scan(problem, points[0], is_new, is_limit=bool((is_new & np.isin(names, LIMITS)).any()))
        else:
            start = points[problem.errors(points).argmin() if len(points) > 1 else 0]
        point, error = descend(problem, start, tolerance=0.003, stalls=3, span=0.1)
        for _ in range(restarts):
            points = np.where(np.isin(names, [*FRICTION, *LIMITS]), space.draw(self._random, 16), point)
            found, found_error = descend(problem, points[problem.errors(points).argmin()], tolerance=0.003, stalls=3)
            if found_error < error:
                point, error = found, found_error
        return point, error

    def _scan(self, problem: Problem, point: np.ndarray, axes: np.ndarray, is_limit: bool) -> np.ndarray:
        """A new term's start. An idle limit shows no slope, so unless it gains at once it starts where it binds."""
        points = np.where(axes, problem.space.draw(self._random, _DRAWS * 4 ** (axes.sum() - 1) - 1), point)
        if is_limit and axes.sum() == 1:
            points[:, axes] = np.linspace(problem.space.low, problem.space.high, len(points))[:, axes]
        without, *errors = problem.errors(np.vstack([point, points]))
        aim = _FELT * without if is_limit and min(errors) > _NOTICED * without else 0.0
        return points[np.abs(np.subtract(errors, aim)).argmin()]
