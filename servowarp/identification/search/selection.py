"""Choosing a servo's friction model and terms by cross-validation within the fitted logs.

A choice is fitted once to all of those logs, and once without each fold. What it is worth is its error on the folds.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from servowarp.identification.rollouts.base import Rollout, as_candidates
from servowarp.identification.search.descent import descend
from servowarp.identification.search.ladder import CONTAINS, spread_subset
from servowarp.identification.search.problem import Problem
from servowarp.identification.search.space import Space
from servowarp.progress import Progress
from servowarp.servos.parameters import FRICTION, LIMITS
from servowarp.servos.servo import Servo

import os
MIN_LOGS = 4
FOLDS = int(os.environ.get("FOLDS",4))
MOST_LOGS = 120  # more would cost time, and hardly change the choice
LEAST_GAIN = float(os.environ.get("GAIN",0.015))  # of the error. Two descents to one minimum differ by about half of this
STANDARD_ERRORS = float(os.environ.get("Z",2))
_DRAWS = 32  # for each new parameter
_NOTICEABLE = 1.05  # times the error
_MOST_ROUNDS = 3
_RESTARTS = 2


@dataclass(frozen=True)
class Choice:
    model: str
    terms: frozenset[str] = frozenset()

    def toggled(self, term: str) -> "Choice":
        return replace(self, terms=self.terms ^ {term})


@dataclass(frozen=True)
class Fit:
    choice: Choice
    servo: Servo
    """Fitted to all the logs."""
    error: float
    without_fold: Sequence[Servo] = ()
    unseen: np.ndarray | None = None
    """Each log's part of the mean error, under the servo that was not fitted to it."""


@dataclass(frozen=True)
class Worth:
    """How much a term lowers the mean error, in rad."""

    fitted: float
    unseen: float | None = None
    """None if it gained too little on the fitted logs to be tried on the folds."""
    standard_error: float | None = None


class Selection:
    """`best` is always usable, so `run` may be interrupted at any time."""

    def __init__(self, space_of: Callable[[Choice], Space], offered: Collection[str], rollout: Rollout, seed: int) -> None:
        self._space_of, self._offered = cache(space_of), list(offered)
        self._random = np.random.default_rng([seed, 7])
        self._rollout = rollout = spread_subset(rollout, self._random, MOST_LOGS)
        self.folds = _deal_folds(rollout)
        self._parts = [rollout.select(np.flatnonzero(self.folds != fold)) for fold in np.unique(self.folds)]
        self.best: Fit | None = None
        self.worth: dict[str, Worth] = {}
        """Of each term that was tried, beside those that were kept."""
        self.models: dict[str, float] = {}
        """The error on the folds of each friction model that was tried with those terms."""

    def run(self, starts: Mapping[str, Servo], progress: Progress) -> None:
        """`starts` has a fit of each friction model, with no term."""
        fits = [self._validated(self._fit(Choice(model), servo), [servo] * len(self._parts)) for model, servo in starts.items()]
        self.best = fits[0]
        for fit in fits[1:]:
            self._offer(fit)
        for count in range(_MOST_ROUNDS):
            before = self.best.choice
            progress(f"choosing terms: {1000 * self.best.error:.2f} mrad", count / _MOST_ROUNDS)
            self._add_terms()
            self._choose_model()
            self._drop_terms()
            if self.best.choice == before:
                break

    def _add_terms(self) -> None:
        """The most promising first. A term's promise is worked out again only when it comes to the top."""
        trials = {term: self._trial(self.best.choice.toggled(term)) for term in self._offered if term not in self.best.choice.terms}
        promise = {term: self.best.error - fit.error for term, fit in trials.items()}
        while promise:
            term = max(promise, key=promise.__getitem__)
            self.worth[term], wanted = Worth(promise[term]), self.best.choice.toggled(term)
            if promise[term] < LEAST_GAIN * self.best.error:
                del promise[term]
            elif trials[term].choice != wanted:
                trials[term] = self._trial(wanted)
                promise[term] = self.best.error - trials[term].error
            else:
                del promise[term]
                fit = self._validated(trials[term])
                self.worth[term] = _worth(fit, self.best)
                self._offer(fit)

    def _choose_model(self) -> None:
        """From the simplest up, with friction drawn afresh: the new terms may have changed how it is best shared out."""
        fits = []
        for model in CONTAINS:
            trial = self._trial(replace(self.best.choice, model=model), _RESTARTS)
            if trial.error < 1.15 * self.best.error:
                fits.append(self._validated(trial, restarts=_RESTARTS // 2))
        self.models = {fit.choice.model: float(fit.unseen.sum()) for fit in fits}
        self.best = fits[0]
        for fit in fits[1:]:
            self._offer(fit)

    def _drop_terms(self) -> None:
        """Those that later ones have made idle. It takes less to stay than to get in, or a close call would come and go."""
        for term in sorted(self.best.choice.terms, key=lambda term: (self.worth[term].unseen, term)):
            without = self._validated(self._trial(self.best.choice.toggled(term)))
            self.worth[term] = _worth(self.best, without)
            if not _pays(self.best, without, strictness=0.5):
                self.best = without
                if os.environ.get("V"): print("  drop", term, self.worth[term])

    def _offer(self, richer: Fit) -> None:
        if os.environ.get("V"): w=_worth(richer,self.best); print(" ", "+" if _pays(richer, self.best) else " ", richer.choice.model, set(richer.choice.terms - self.best.choice.terms), f"{richer.error*1e3:.2f} cv {richer.unseen.sum()*1e3:.2f} gain {w.unseen*1e3:.2f} se {w.standard_error*1e3:.2f}", flush=True)
        if _pays(richer, self.best):
            self.best = richer

    def _trial(self, choice: Choice, restarts: int = 0) -> Fit:
        return self._fit(choice, self.best.servo, restarts)

    def _fit(self, choice: Choice, start: Servo, restarts: int = 0) -> Fit:
        return Fit(choice, *self._descend(self._rollout, choice, start, restarts))

    def _validated(self, fit: Fit, starts: Sequence[Servo] = (), restarts: int = 0) -> Fit:
        """Each fold's servo goes on from its own last fit, so that no term is ever fitted to the logs that judge it."""
        rollout, starts = self._rollout, starts or self.best.without_fold
        servos = [self._descend(part, fit.choice, start, restarts)[0] for part, start in zip(self._parts, starts, strict=True)]
        integrals = rollout.track_integrals(as_candidates(servos))[np.arange(len(self.folds)), self.folds]
        return replace(fit, without_fold=servos, unseen=integrals / rollout.durations.sum())

    def _descend(self, rollout: Rollout, choice: Choice, start: Servo, restarts: int) -> tuple[Servo, float]:
        space = self._space_of(choice)
        problem, point = Problem(space, rollout), space.point(start)
        is_new = np.array([getattr(start, name) is None and name not in FRICTION for name in space.free], dtype=bool)
        if is_new.any():
            point = scan(problem, point, is_new, self._random)
        point, error = descend(problem, point, tolerance=0.003, stalls=3, span=0.1)
        is_friction = np.array([name in FRICTION or name in LIMITS for name in space.free], dtype=bool)
        for _ in range(restarts):
            draws = np.where(is_friction, space.draw(self._random, 16), point)
            found, found_error = descend(problem, draws[problem.errors(draws).argmin()], tolerance=0.003, stalls=3)
            if found_error < error:
                point, error = found, found_error
        return space.servo(point), error


def scan(problem: Problem, point: np.ndarray, axes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A start for a term that was off along these axes. It must be felt, or no slope would lead anywhere."""
    points = np.where(axes, problem.space.draw(random, _DRAWS * int(axes.sum())), point)
    errors = problem.errors(points)
    return points[errors.argmin()]


def _worth(richer: Fit, simpler: Fit) -> Worth:
    gains = simpler.unseen - richer.unseen
    return Worth(simpler.error - richer.error, float(gains.sum()), float(gains.std(ddof=1) * np.sqrt(len(gains))))


def _pays(richer: Fit, simpler: Fit, strictness: float = 1.0) -> bool:
    """Whether its gain on the folds is neither too small to matter, nor the luck of a few logs."""
    worth = _worth(richer, simpler)
    return worth.unseen > strictness * max(LEAST_GAIN * simpler.unseen.sum(), STANDARD_ERRORS * worth.standard_error)


def _deal_folds(rollout: Rollout) -> np.ndarray:
    """Each log's fold."""
    logs = rollout.logs
    gains = np.unique([log.kp for log in logs], return_inverse=True)[1]
    if gains.max() >= 2 and os.environ.get("BYGAIN"):
        return gains % FOLDS
    ordered = sorted(range(len(logs)), key=lambda index: (logs[index].trajectory, gains[index], logs[index].pendulum.load))
    folds = np.empty(len(logs), dtype=int)
    folds[ordered] = np.arange(len(logs)) % FOLDS
    return folds
