"""What a user should know before trusting a fit, each with the experiment or option that would mend it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from servowarp.identification.rollouts.pendulum import pendulum_of
from servowarp.identification.search.space import Box
from servowarp.identification.search.uncertainty import MIN_LOGS
from servowarp.logs import Log
from servowarp.servos.parameters import LIMITS, PARAMETERS
from servowarp.servos.servo import Servo

Flag = dict[str, Any]


def flag(kind: str, parameters: Sequence[str], message: str) -> Flag:
    return {"kind": kind, "parameters": list(parameters), "message": message}


def parameter_flags(
    space: Box,
    point: np.ndarray,
    loose_groups: list[list[int]],
    experiment: Callable[[str], str] = lambda name: PARAMETERS[name].experiment,
) -> Iterator[Flag]:
    """`experiment` says what to record when a parameter is not determined."""
    names, margin = list(space.free), 1e-3 * (space.high - space.low)
    at_ends = zip(names, space.values(point), point < space.low + margin, point > space.high - margin, strict=True)
    for name, value, low, high in at_ends:
        parameter = name.rpartition(".")[2]  # a robot's have an owner in front
        if low and space.free[name].low == 0:
            yield flag("at_zero", [name], f"{name} is at its lower bound of 0: these logs do not call for it")
        elif (low or high) and not (high and parameter in LIMITS):
            message = f"{name} is at its {'lower' if low else 'upper'} bound of {value:.3g}"
            yield flag("at_bound", [name], f"{message}; to let it go further, give --bound {parameter}=LOW:HIGH")

    for group in loose_groups:
        members = [names[index] for index in group]
        advice = dict.fromkeys(map(experiment, members))
        problem = f"separate {', '.join(members[:-1])} and {members[-1]}" if members[1:] else f"determine {members[0]}"
        kind = "inseparable" if members[1:] else "undetermined"
        yield flag(kind, members, f"these logs cannot {problem}; to do so, {'; and '.join(list(advice)[:2])}")


def too_few_to_resample() -> Flag:
    return flag("few_logs", [], f"resampling needs {MIN_LOGS} fitted logs, so there is no ensemble and no interval")


def design_flags(logs: Sequence[Log]) -> Iterator[Flag]:
    """Gaps in the experiment, which no statistic of the fit can be relied on to show."""
    loads = [pendulum_of(log).load for log in logs]
    if max(loads) < 1.2 * min(loads):
        yield flag(
            "one_load",
            ["kt", "friction_base"],
            "the fitted logs have one load, so nothing checks how kt and friction share the torque at another; "
            "record again with about half or twice the mass",
        )
    if len({log.kp for log in logs}) == 1:
        yield flag(
            "one_gain",
            ["kt", "R"],
            "the fitted logs have one kp, so nothing checks the servo at another; record at half and twice that kp",
        )
    if all(log.enabled.all() for log in logs):
        yield flag(
            "never_released",
            ["kt", "friction_viscous"],
            "torque is never off in the fitted logs, and back-EMF then looks like viscous friction; "
            "record lift_and_drop",
        )


def mismatch_flags(logs: Sequence[Log], servo: Servo) -> Iterator[Flag]:
    """Headers that disagree with the servo that the logs are run against."""
    if others := {log.servo for log in logs if log.servo and log.servo.lower() != servo.actuator.lower()}:
        count = f"{sum(log.servo in others for log in logs)} of the {len(logs)} logs"
        yield flag("other_servo", [], f"{count} name the servo {', '.join(sorted(others))}, not {servo.actuator}")
    firmware = servo.firmware
    gains = {log.velocity_gain for log in logs} - {None, firmware.velocity_gain}
    if gains and firmware.control == "current":
        yield flag(
            "other_damping",
            [],
            f"some logs were recorded with a damping other than {firmware.velocity_gain:g}; "
            f"fit those apart, with --firmware velocity_gain={gains.pop():g}",
        )
