"""Choosing a servo's friction model and terms by cross-validation within the fitted logs.

A choice is fitted once to all of those logs, and once without each fold. What it is worth is its error on the folds.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from servowarp.identification.rollouts.base import Rollout, as_candidates
from servowarp.identification.search.descent import descend
from servowarp.identification.search.folds import deal_folds
from servowarp.identification.search.ladder import CONTAINS, spread_subset
from servowarp.identification.search.problem import Problem
from servowarp.identification.search.space import Space
from servowarp.progress import Progress
from servowarp.servos.parameters import FRICTION, LIMITS
from servowarp.servos.servo import Servo

import os
MIN_LOGS = 4
MOST_LOGS = 120  # more would cost time, and hardly change the choice
LEAST_GAIN = float(os.environ.get("GAIN",0.015))  # of the error. Two descents to one minimum differ by about half of this
STANDARD_ERRORS = float(os.environ.get("Z",2))
_DRAWS = 32  # for each new parameter
_RIVAL = 1.15  # a friction model that is this far behind on the fitted logs is not tried on the folds
_MOST_ROUNDS = 4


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
    unseen: Sequence[float] = ()
    """Each log's part of the mean error, under the servos that were not fitted to it."""


@dataclass(frozen=True)
class Worth:
    """How much a term lowers the mean error, in rad."""

    fitted: float
    unseen: float | None = None
    """None if it gained too little on the fitted logs to be tried on the folds."""
    standard_error: float | None = None


class Selection:
    """`best` is always usable, so `run` may be interrupted at any time.

    A `presumed` term is plain physics with nothing to fit. It starts switched on, and stays if the logs bear it out.
    """

    def __init__(
        self,
        space_of: Callable[[Choice], Space],
        offered: Collection[str],
        presumed: Collection[str],
        rollout: Rollout,
        start: Servo,
        seed: int,
    ) -> None:
        self._space_of, self._offered, self._presumed = cache(space_of), list(offered), frozenset(presumed)
        self._random = np.random.default_rng([seed, 7])
        self._rollout = rollout = spread_subset(rollout, self._random, MOST_LOGS)
        self.folds = deal_folds(rollout.logs)
        self._parts = [rollout.select(np.flatnonzero(~held)) for held in self.folds]
        self.best = Fit(Choice(start.model), start, np.inf, [start] * len(self.folds))
        self.worth: dict[str, Worth] = {}
        """Of each term, beside those that were kept."""
        self.models: dict[str, float] = {}
        """The error on the folds of each friction model that was tried with those terms."""

    def run(self, by_model: Mapping[str, Servo], progress: Progress) -> None:
        """`by_model` has a fit of each friction model with no term, to start from."""
        progress("choosing the friction model", 0.0)
        self._choose_model(self._presumed, by_model)
        for count in range(_MOST_ROUNDS):
            before = self.best.choice
            progress(f"choosing terms: {1000 * self.best.error:.2f} mrad", 1 - 0.8 / 2**count)
            self._add_terms()
            if count and self.best.choice == before:
                break
            self._choose_model(self.best.choice.terms, {})
            self._drop_terms()
            if self.best.choice == before:
                break

    def _add_terms(self) -> None:
        """The most promising first. A term's promise is worked out again only when it comes to the top."""
        trials = {term: self._toggling(term) for term in self._offered if term not in self.best.choice.terms}
        promise = {term: self.best.error - fit.error for term, fit in trials.items()}
        while promise:
            term = max(promise, key=promise.__getitem__)
            self.worth[term] = Worth(promise[term])
            if promise[term] < LEAST_GAIN * self.best.error:
                del promise[term]
            elif trials[term].choice != self.best.choice.toggled(term):
                trials[term] = self._toggling(term)
                promise[term] = self.best.error - trials[term].error
            else:
                del promise[term]
                fit = self._validated(trials[term], [self.best])
                self.worth[term] = _worth(fit, self.best)
                if os.environ.get("V"): print("  ", _pays(self.worth[term], self.best), term, f"{fit.error*1e3:.2f} cv {sum(fit.unseen)*1e3:.2f}", self.worth[term], flush=True)
                if _pays(self.worth[term], self.best):
                    self.best = fit

    def _choose_model(self, terms: frozenset[str], by_model: Mapping[str, Servo]) -> None:
        """From the simplest up, with restarts: other terms change how friction is best shared out."""
        trials: dict[str, Fit] = {}
        for model, parents in CONTAINS.items():
            starts = [self.best.servo, by_model.get(model), *(trials[parent].servo for parent in parents)]
            trials[model] = self._fit(Choice(model, terms), list(filter(None, starts)), restarts=len(parents) and 2)
        least, fits = min(trial.error for trial in trials.values()), list[Fit]()
        for trial in trials.values():
            if trial.error < _RIVAL * least:
                fits.append(self._validated(trial, [self.best, *fits[-1:]], restarts=1))
        self.models = {fit.choice.model: sum(fit.unseen) for fit in fits}
        best = fits[0]
        for fit in fits[1:]:
            best = fit if _pays(_worth(fit, best), best) else best
        self.best = best
        if os.environ.get("V"): print("   model", best.choice.model, {k:round(v.error*1e3,2) for k,v in trials.items()}, {k:round(v*1e3,2) for k,v in self.models.items()})

    def _drop_terms(self) -> None:
        """Those that others have made idle. It takes less to stay than to get in, or a close call would come and go."""
        terms = self.best.choice.terms
        for term in [*sorted(terms & self._presumed), *sorted(terms - self._presumed)]:
            without = self._validated(self._toggling(term), [self.best])
            self.worth[term] = worth = _worth(self.best, without)
            is_borne_out = term in self._presumed and worth.fitted > LEAST_GAIN / 2 * self.best.error
            if not (is_borne_out or _pays(worth, without, strictness=0.5)):
                self.best = without
                if os.environ.get("V"): print("   drop", term, self.worth[term])

    def _toggling(self, term: str) -> Fit:
        return self._fit(self.best.choice.toggled(term), [self.best.servo])

    def _fit(self, choice: Choice, starts: Sequence[Servo], restarts: int = 0) -> Fit:
        return Fit(choice, *self._descend(self._rollout, choice, starts, restarts))

    def _validated(self, fit: Fit, earlier: Sequence[Fit], restarts: int = 0) -> Fit:
        """Each fold's servo goes on from its own earlier fits, so that no term is fitted to the logs that judge it."""
        servos = [
            self._descend(part, fit.choice, [each.without_fold[fold] for each in earlier], restarts)[0]
            for fold, part in enumerate(self._parts)
        ]
        integrals = self._rollout.track_integrals(as_candidates(servos))
        unseen = np.average(integrals, axis=1, weights=self.folds.T) / self._rollout.durations.sum()
        return replace(fit, without_fold=servos, unseen=unseen.tolist())

    def _descend(self, rollout: Rollout, choice: Choice, starts: Sequence[Servo], restarts: int) -> tuple[Servo, float]:
        space = self._space_of(choice)
        problem, points = Problem(space, rollout), np.array([space.point(start) for start in starts])
        is_new = np.array([getattr(starts[0], name) is None and name not in FRICTION for name in space.free], bool)
        if is_new.any():  # at its off value a limit shows no slope
            points = np.where(is_new, space.draw(self._random, _DRAWS * is_new.sum()), points[0])
        point, error = descend(problem, points[problem.errors(points).argmin()], tolerance=0.003, stalls=3, span=0.1)
        is_redrawn = np.array([name in FRICTION or name in LIMITS for name in space.free], dtype=bool)
        for _ in range(restarts):
            points = np.where(is_redrawn, space.draw(self._random, 16), point)
            found, found_error = descend(problem, points[problem.errors(points).argmin()], tolerance=0.003, stalls=3)
            if found_error < error:
                point, error = found, found_error
        return space.servo(point), error


def _worth(richer: Fit, simpler: Fit) -> Worth:
    gains = np.subtract(simpler.unseen, richer.unseen)
    return Worth(simpler.error - richer.error, float(gains.sum()), float(gains.std(ddof=1) * np.sqrt(len(gains))))


def _pays(worth: Worth, simpler: Fit, strictness: float = 1.0) -> bool:
    """Whether a gain on the folds is neither too small to matter, nor the luck of a few logs."""
    luck = STANDARD_ERRORS * (worth.standard_error or 0.0)
    return (worth.unseen or 0.0) > strictness * max(LEAST_GAIN * sum(simpler.unseen), luck)
