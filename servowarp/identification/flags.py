"""What a user should know before trusting a fit, each with the experiment or option that would mend it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from servowarp.identification.rollouts.base import sample_weights
from servowarp.identification.rollouts.pendulum import pendulum_of
from servowarp.identification.search.space import Box, parameter_of
from servowarp.identification.search.uncertainty import MIN_LOGS
from servowarp.logs import Log
from servowarp.servos import linear
from servowarp.servos.catalogue import bundled_servos, load_servo
from servowarp.servos.cautions import cautions
from servowarp.servos.families import same_servo
from servowarp.servos.parameters import LIMITS, PARAMETERS
from servowarp.servos.servo import Servo

Flag = dict[str, Any]

_LIGHT = 0.03  # of the stall torque
_SLOW = 0.045  # s between samples
_POOR = 0.4  # of the error of standing still
_TO_SHOW_INERTIA = f"find it, {PARAMETERS['armature'].experiment}"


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
        parameter = parameter_of(name)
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


def inertia_flags(logs: Sequence[Log], servo: Servo, timestep: float) -> Iterator[Flag]:
    """Logs on which a wrong armature costs the fit nothing, and an armature that no robot could run."""
    name, voltage = servo.actuator, servo.firmware.voltage
    known = load_servo(name) if name in bundled_servos() else servo
    share = max(pendulum_of(log).load for log in logs) / known.stall_torque(voltage)
    if share < _LIGHT:
        message = (
            f"the heaviest load is {100 * share:.2g}% of the stall torque, too little to show the servo's strength "
        )
        yield flag("light_load", ["kt", "R", "armature"], message + "and inertia; record with 15% to 40%")
    period = float(np.median([np.median(np.diff(log.time)) for log in logs]))
    if period > _SLOW:
        message = f"at {1 / period:.3g} samples a second the logs hardly show inertia and delay; log at 50 Hz or more"
        yield flag("slow_logs", ["armature", "command_delay"], message)
    law, kp = servo.parameters(), max(log.kp or 0.0 for log in logs)
    if servo.armature < (least := float(linear.least_armature(law, kp, voltage, timestep))):
        message = (
            f"with a light link, an armature under {least:.2g} kg·m² is unstable at a step of {timestep:g} s, and "
        )
        yield flag("unstable", ["armature"], message + f"a robot would refuse it; to {_TO_SHOW_INERTIA}")


def poor_fit(logs: Sequence[Log], error: float) -> Iterator[Flag]:
    """A fit must beat predictions that know nothing of a servo: the target, and standing still."""
    weights = np.concatenate([sample_weights(log, 0) for log in logs])
    read = [
        (log.position[known, 0], log.target[known, 0])
        for log in logs
        if (known := np.isfinite(log.position[:, 0])).any()
    ]
    off_target = np.average(np.concatenate([np.abs(position - target) for position, target in read]), weights=weights)
    spread = np.average(
        np.concatenate([np.abs(position - np.median(position)) for position, _ in read]), weights=weights
    )
    if error > min(0.9 * off_target, _POOR * spread):
        sizes = f"it is {1000 * error:.0f} mrad off, where the target is {1000 * off_target:.0f} and standing still "
        advice = f"{1000 * spread:.0f}. Check the units, the signs, the mass and --servo"
        yield flag("poor_fit", [], f"this fit explains little or nothing: {sizes}{advice}")


def mismatch_flags(logs: Sequence[Log], servo: Servo) -> Iterator[Flag]:
    """Headers that disagree with the servo that the logs are run against."""
    if others := {log.servo for log in logs if log.servo and not same_servo(log.servo, servo.actuator)}:
        count = f"{sum(log.servo in others for log in logs)} of the {len(logs)} logs"
        yield flag("other_servo", [], f"{count} name the servo {', '.join(sorted(others))}, not {servo.actuator}")
    supplies = [log.supply or 0.0 for log in logs]
    yield from (flag("caution", [], text) for text in cautions(servo, min(supplies), max(supplies)))


def rig_flags(servo: Servo) -> Iterator[Flag]:
    if names := [name for name in ("rig_mass", "supply_resistance") if getattr(servo, name)]:
        message = (
            f"the file's {' and '.join(names)} came from the rig that it was fitted on, and were applied to these logs"
        )
        yield flag("other_rig", [], message + "; for another rig, remove them from the file")
