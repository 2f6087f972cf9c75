"""The two experiments: fit a servo to logs, and score an existing one against them."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servowarp.identification import flags, plan
from servowarp.identification.comparison import compare
from servowarp.identification.config import FitConfig, ScoreConfig, warp_device
from servowarp.identification.holdout import hold_out
from servowarp.identification.rollouts.base import as_candidates, as_simulated
from servowarp.identification.rollouts.pendulum import PendulumRollout
from servowarp.identification.search import uncertainty
from servowarp.identification.search.ladder import Search
from servowarp.identification.search.problem import Problem
from servowarp.identification.search.space import Space
from servowarp.logs import Log, read_logs
from servowarp.progress import Progress, silent
from servowarp.results import FitResult, ScoreResult, library_versions
from servowarp.servos.catalogue import bundled_servos, load_servo
from servowarp.servos.parameters import PARAMETERS
from servowarp.servos.servo import Servo

SEARCH_SHARE = 0.6  # of the progress bar


@dataclass
class _Findings:
    """What follows the search. It is filled in step by step, since Ctrl-C may come at any of them."""

    baselines: dict[str, Servo] = field(default_factory=dict)
    sensitivity: uncertainty.Sensitivity | None = None
    members: list[np.ndarray] = field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    interrupted: bool = False


def fit(config: FitConfig, progress: Progress = silent) -> FitResult:
    """Fit a servo to bench logs. After Ctrl-C it returns the best so far, marked as `interrupted`."""
    started = time.perf_counter()
    logs, skipped = read_logs(config.logs, config.reading, plan.known_firmware(config).get("voltage"))
    return fit_logs(logs, config, progress, skipped=skipped, started=started)


def fit_logs(
    logs: Sequence[Log],
    config: FitConfig,
    progress: Progress = silent,
    *,
    skipped: dict[str, str] | None = None,
    started: float | None = None,
) -> FitResult:
    """`fit`, for logs that are already in memory."""
    started = started or time.perf_counter()
    held, rule = hold_out(logs, config.holdout, config.seed)
    seen = [log for log, out in zip(logs, held, strict=True) if not out]
    config = plan.resolve(config, seen).replace(holdout=rule, logs=[path.resolve() for path in config.logs])
    spaces = plan.model_spaces(config, seen)
    rollout = PendulumRollout(logs, config.timestep, warp_device(config.device))
    training = rollout.select(np.flatnonzero(~held))
    holdout = rollout.select(np.flatnonzero(held)) if held.any() else None

    def errors(servo: Servo) -> dict[str, float | None]:
        return {
            "train_mae_rad": float(training.errors(as_candidates([servo]))[0]),
            "holdout_mae_rad": float(holdout.errors(as_candidates([servo]))[0]) if holdout else None,
        }

    search, found = Search(spaces, plan.wanted_models(config), training, config.seed), _Findings()
    try:
        search.run(lambda what, done: progress(what, SEARCH_SHARE * done))
    except KeyboardInterrupt:
        if not search.records.best:
            raise
        search.fill_in()
        found.interrupted = True
    fits = {model: search.records.best[model][1] for model in plan.wanted_models(config)}
    ranked_by = "holdout_mae_rad" if held.any() else "train_mae_rad"
    best = fits[min(fits, key=lambda model: errors(fits[model])[ranked_by] or 0.0)]
    problem = Problem(spaces[best.model], training)
    if not found.interrupted:
        try:
            _examine(found, problem, best, config, progress)
        except KeyboardInterrupt:
            found.interrupted = True

    provenance = {
        "timestep": config.timestep,
        **errors(best),
        "holdout": rule,
        "train_logs": len(seen),
        "holdout_logs": int(held.sum()),
        "synthetic": any(log.synthetic for log in logs),
        "seed": config.seed,
        "interrupted": found.interrupted,
        "servowarp": library_versions()["servowarp"],
    }
    members = [_values(problem.space.servo(member), problem.space.free) for member in found.members]
    contenders = {best.model: best} | found.baselines
    return FitResult(
        "fit",
        config.model_dump(mode="json"),
        {
            **{
                model: errors(servo) | {"parameters": _values(servo, spaces[model].free | spaces[model].fixed)}
                for model, servo in fits.items()
            },
            **{label: errors(servo) for label, servo in found.baselines.items()},
            "best_model": best.model,
            "params": best.replace(ensemble=members, fit=provenance).model_dump(mode="json", exclude_none=True),
            **_describe_parameters(found, problem, best, logs, config),
            **compare(rollout, contenders, held),
            "skipped": skipped or {},
            "interrupted": found.interrupted,
            "device": str(rollout.device),
            "seconds": time.perf_counter() - started,
            "history": search.records.history,
        },
    )


def _examine(found: _Findings, problem: Problem[Space], best: Servo, config: FitConfig, progress: Progress) -> None:
    rollout, point = problem.rollout, problem.space.point(best)
    progress("a plain PD, for comparison", SEARCH_SHARE)
    pd = Search({"m1": plan.pd_space(config, rollout.logs)}, ["m1"], rollout, config.seed)
    pd.run(silent)
    found.baselines["pd"] = pd.records.best["m1"][1]
    if models := bundled_servos().get(config.servo):
        published = load_servo(config.servo, best.model if best.model in models else None)
        # Its zero belongs to its authors' rig.
        found.baselines["published"] = as_simulated(published.replace(q_offset=best.q_offset), rollout.timestep)
    if not len(point):
        return
    found.sensitivity = uncertainty.Sensitivity.at(problem, point)
    fits = uncertainty.resampled_fits(problem, point, found.sensitivity, config.seed)
    for count in range(config.ensemble if len(rollout.logs) >= uncertainty.MIN_LOGS else 0):
        progress("resampling logs", SEARCH_SHARE + (1 - SEARCH_SHARE) * count / config.ensemble)
        found.members.append(next(fits))
    if found.members:
        found.intervals = uncertainty.intervals(problem, point, found.members, found.sensitivity)


def _describe_parameters(
    found: _Findings, problem: Problem[Space], best: Servo, logs: Sequence[Log], config: FitConfig
) -> dict[str, Any]:
    space = problem.space
    point = space.point(best)
    raised = [*flags.mismatch_flags(logs, best), *flags.design_flags(problem.rollout.logs)]
    asked = config.fix.get("command_delay")
    if asked is not None and not math.isclose(asked, best.command_delay, abs_tol=1e-9):
        message = f"a delay is whole steps, so {asked:g} s was fixed at {best.command_delay:g}; see --timestep"
        raised.append(flags.flag("rounded", ["command_delay"], message))
    if found.sensitivity:
        groups = uncertainty.loose_groups(problem, found.members, found.sensitivity)
        raised += flags.parameter_flags(space, point, groups)
    if len(problem.rollout.logs) < uncertainty.MIN_LOGS:
        raised.append(flags.too_few_to_resample())
    parameters = {
        name: {
            "value": getattr(best, name),
            "unit": PARAMETERS[name].unit,
            "bounds": (axis.low, axis.high),
            "interval": found.intervals.get(name),
        }
        for name, axis in space.free.items()
    }
    return {"parameters": parameters, "flags": raised}


def _values(servo: Servo, names: dict[str, Any]) -> dict[str, float]:
    return {name: getattr(servo, name) for name in names}


def score(config: ScoreConfig) -> ScoreResult:
    """The error of a servo on some logs, with nothing fitted."""
    servo = load_servo(config.servo, config.model)
    if config.q_offset is not None:
        servo = servo.replace(q_offset=config.q_offset)
    config = config.replace(
        servo=servo.replace(ensemble=()),
        timestep=config.timestep or (servo.fit or {}).get("timestep") or 0.005,
        logs=[path.resolve() for path in config.logs],
    )
    logs, skipped = read_logs(config.logs, config.reading, servo.firmware.voltage)
    rollout = PendulumRollout(logs, config.timestep, warp_device(config.device))  # type: ignore[arg-type]
    results = {
        servo.model: {"mae_rad": rollout.errors(as_candidates([as_simulated(servo, rollout.timestep)]))[0]},
        "flags": list(flags.mismatch_flags(logs, servo)),
        **compare(rollout, {servo.model: servo}, np.zeros(len(logs), dtype=bool)),
        "skipped": skipped,
    }
    return ScoreResult("score", config.model_dump(mode="json", exclude_none=True), results)
