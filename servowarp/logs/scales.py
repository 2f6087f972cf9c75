"""Each joint's scale in a robot's logs: found once for a dataset, from all its runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.logs import goals, units
from servowarp.logs.calibration import MotorRange, motors_by_joint, read_calibration
from servowarp.logs.evidence import LOWEST, Evidence, gather_evidence
from servowarp.logs.log import NORMALISED, PERCENT, Scale
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import Dataset, Key
from servowarp.logs.unit_choice import GIVEN, Choice, choose_units

Ranges = Mapping[str, Sequence[float]]
"""(low, high) in rad by joint, infinite where the model has no limit."""
_STRETCHED = "the model's range"


def set_scales(datasets: Sequence[Dataset], options: ColumnOptions, ranges: Ranges) -> None:
    """Give every run its `scales`, and make its targets the goals that the servos received."""
    calibration = read_calibration(options.calibration) if options.calibration else {}
    # A CSV file's values are SI where that is plausible. One file in degrees shows that the others are not.
    in_radians = not (options.angle_unit or calibration) and not any(
        units.exceeds_a_turn(values)
        for dataset in datasets
        if not dataset.is_lerobot
        for run in dataset.runs.values()
        for (joint, _), (values, named) in run.angles().items()
        if named is None and joint not in options.angle_units
    )
    for dataset, evidence in zip(datasets, gather_evidence(datasets, options.ticks_per_turn), strict=True):
        with naming(dataset.path):
            motors = motors_by_joint(calibration, dataset.logged_as) if calibration else {}
            _set(dataset, evidence, motors, options, ranges, in_radians and not dataset.is_lerobot)


def _set(
    dataset: Dataset,
    evidence: Mapping[str, Evidence],
    motors: Mapping[str, MotorRange],
    options: ColumnOptions,
    ranges: Ranges,
    in_radians: bool,
) -> None:
    remarks: list[str] = []
    runs = list(dataset.runs.values())
    unnamed = {joint for run in runs for (joint, _), series in run.angles().items() if series.unit is None}
    assumed = unnamed - options.angle_units.keys() if in_radians else set()
    open_joints = {joint: each for joint, each in evidence.items() if joint in unnamed - assumed}
    choices = choose_units(dataset, open_joints, options, remarks) | dict.fromkeys(assumed, Choice("rad", "assumed"))
    if assumed and not all(run.radians_expected for run in runs):
        remarks.append(units.TAKEN_AS_RADIANS)
    if motors and (absent := [joint for joint in dataset.logged_as if joint not in motors]):
        remarks.append(f"the calibration file has no {', '.join(absent)}")

    @cache
    def scale_of(key: Key, named: str | None) -> Scale:
        joint = key[0]
        choice = Choice(named, "the column's name") if named else choices[joint]
        stops = np.degrees(ranges.get(joint, (-math.inf, math.inf)))
        if choice.unit in LOWEST:
            scale = _normalised(joint, choice, evidence[joint], motors.get(joint), stops, remarks)
        elif choice.unit == "ticks" and joint in motors:
            scale = _calibrated_ticks(motors[joint], evidence[joint], dataset.is_gripper(joint))
        else:
            return units.plain_scale(key, *choice, options)
        if units.is_flipped(key, options):
            scale = replace(scale, degrees_per_unit=-scale.degrees_per_unit)
        if (zero := options.zero_of(joint)) is not None:
            return replace(scale, zero=zero)
        if scale.unit == PERCENT or (scale.unit == "ticks" and dataset.is_gripper(joint)):
            return _from_closed(joint, scale, stops[int(units.is_flipped(key, options))], remarks)
        if scale.source == _STRETCHED:
            return replace(scale, zero=float(-stops.mean() / scale.degrees_per_unit))
        remarks.append("the middle of each calibrated range was taken for the model's zero (give --zero JOINT=READING)")
        return scale

    for run in runs:
        run.scales = {key: scale_of(key, series.unit) for key, series in run.angles().items()}
        units.require_one_unit_for_a_zero(run.scales, options)
        run.remarks = [*run.remarks, *dict.fromkeys(remarks)]
    goals.restore(dataset, {joint: choices[joint].unit for joint in open_joints}, evidence, motors)


def _normalised(
    joint: str, choice: Choice, evidence: Evidence, motor: MotorRange | None, stops: np.ndarray, remarks: list[str]
) -> Scale:
    """With its zero at a reading of 0."""
    unit, width = choice.unit, 100 - LOWEST[choice.unit]
    tick = _degrees_per_tick(evidence)
    span, source = evidence.span(unit), "the tick"
    if motor and span not in (None, motor.span):
        raise ServowarpError(
            f"the calibration file gives {joint!r} a range of {motor.span} ticks, and its readings show {span}; "
            "give the follower's file from the time of the recording, or leave out --calibration"
        )
    if span and evidence.lattice and not evidence.lattice.holds(evidence.values).all():
        remarks.append(f"a few readings of {joint} lie between its ticks, as if from another calibration")
    if motor:
        span, source = motor.span, "calibration file"
        if motor.drive_mode and unit == NORMALISED:  # a gripper counts from closed either way
            remarks.append(f"{joint} has drive_mode set, so it was turned back to count as its encoder does")
            tick = -tick
    if span:
        return Scale(unit, span * tick / width, 0.0, source)

    travel = float(stops[1] - stops[0])
    if not evidence.moves:
        span, source = _span_at_rest(evidence, unit, (travel if math.isfinite(travel) else 180.0) / tick)
        if source != "the tick":
            remarks.append(f"{joint} hardly moves, so its range was taken as {span * tick:.0f}° (give --calibration)")
        return Scale(unit, span * tick / width, 0.0, source)
    if choice.source == GIVEN and math.isfinite(travel):
        remarks.append(f"{joint} shows no tick, so its {unit} was spread over the model's range (give --calibration)")
        return Scale(unit, travel / width, 0.0, _STRETCHED)
    spread = f", or --angle-unit {joint}={unit} to spread it over the model's range" if math.isfinite(travel) else ""
    raise ServowarpError(
        f"{joint!r} is in {unit} and shows no single tick, as when it is filtered, simulated or calibrated twice; "
        f"give --calibration FILE{spread}"
    )


def _span_at_rest(evidence: Evidence, unit: str, expected: float) -> tuple[int, str]:
    spans = evidence.possible_spans(unit)
    if len(spans) == 1 and len(evidence.values) > 1:
        return int(spans[0]), "the tick"
    return int(min(spans, key=lambda span: abs(span - expected), default=round(expected))), "assumed"


def _degrees_per_tick(evidence: Evidence) -> float:
    """As in LeRobot's own degrees, so that one motion reads the same in each of its units."""
    return 360 / max(evidence.ticks_per_turn - 1, 1)


def _calibrated_ticks(motor: MotorRange, evidence: Evidence, is_gripper: bool) -> Scale:
    """With its zero at mid-range, or where a gripper is closed."""
    tick, source = _degrees_per_tick(evidence), "calibration file"
    if not is_gripper:
        return Scale("ticks", tick, motor.range_min + motor.span / 2, source)
    closed, sign = (motor.range_max, -1) if motor.drive_mode else (motor.range_min, 1)
    return Scale("ticks", sign * tick, closed, source)


def _from_closed(joint: str, scale: Scale, stop: float, remarks: list[str]) -> Scale:
    """Move a gripper's zero, so that it is closed at the model's `stop`, in degrees."""
    if not math.isfinite(stop):
        remarks.append(f"{joint} has no known stop, so closed was taken for its zero (give --zero {joint}=READING)")
        return scale
    remarks.append(f"{joint} was taken to be closed at the model's stop of {stop:.0f}°")
    return replace(scale, zero=float(scale.zero - stop / scale.degrees_per_unit))
