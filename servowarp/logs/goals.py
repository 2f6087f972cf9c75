"""What LeRobot does to an action on its way to a servo: it is clipped to the range, and truncated to a whole tick."""

from collections.abc import Mapping

import numpy as np

from servowarp.logs.calibration import MotorRange
from servowarp.logs.evidence import LEROBOT_DEGREE_TICK, LOWEST, Evidence
from servowarp.logs.lattice import Lattice
from servowarp.logs.log import NORMALISED
from servowarp.logs.table import Dataset, Series, Table


def restore(
    dataset: Dataset, units: Mapping[str, str], evidence: Mapping[str, Evidence], motors: Mapping[str, MotorRange]
) -> None:
    """Replace the runs' targets by those goals. Other robots, and LeRobot's older arms, are left as they are."""
    in_degrees = [
        joint
        for joint, unit in units.items()
        if unit == "deg" and dataset.is_lerobot and evidence[joint].has_tick(LEROBOT_DEGREE_TICK)
    ]
    if not (in_degrees or motors or NORMALISED in units.values()):
        return
    for joint, unit in units.items():
        if joint not in in_degrees and unit not in LOWEST:
            continue
        ticks = _ticks(unit, evidence[joint])
        is_reversed = unit in LOWEST and joint in motors and motors[joint].drive_mode
        for run in dataset.runs.values():
            if (joint, "target") in run.series and run.series[joint, "target"].unit is None:
                run.bounded |= {joint}
                if unit in LOWEST:
                    _clip(run, joint, LOWEST[unit])
                if ticks:
                    _truncate(run, joint, ticks, is_reversed)


def _ticks(unit: str, evidence: Evidence) -> Lattice | None:
    """The follower's, without the error of their estimate."""
    if (seen := evidence.lattice) is None:
        return None
    if unit == "deg":  # mid-range is a tick, or halfway between two
        half = LEROBOT_DEGREE_TICK / 2
        return Lattice(LEROBOT_DEGREE_TICK, half * round(seen.origin / half), seen.tolerance)
    span = evidence.span(unit)
    return Lattice((100 - LOWEST[unit]) / span, LOWEST[unit], seen.tolerance) if span else None


def _clip(run: Table, joint: str, low: float) -> None:
    target, position = run.series[joint, "target"].values, run.series[joint, "position"].values
    beyond = np.isfinite(target) & ((target < low) | (target > 100))
    if beyond.any():
        run.series[joint, "target"] = Series(np.where(beyond, target.clip(low, 100), target))
        run.remarks.append(f"targets of {joint} beyond its calibrated range were clipped, as LeRobot sends them")
    # The goal is never past the end, so the joint is past it by no more than its own error. Such samples are kept.
    if ((position == low) | (position == 100)).any():
        run.remarks.append(f"{joint} reads the end of its calibrated range, and may have been a little past it")


def _truncate(run: Table, joint: str, ticks: Lattice, is_reversed: bool) -> None:
    target = run.series[joint, "target"].values
    goal = -Lattice(ticks.tick, -ticks.origin, ticks.tolerance).floor(-target) if is_reversed else ticks.floor(target)
    run.series[joint, "target"] = Series(goal)
    run.remarks.append("targets were truncated to whole ticks of the follower, as LeRobot sends them")
