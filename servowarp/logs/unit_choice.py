"""The unit of each joint whose columns name none: from the options, or from the tick. Otherwise it is asked for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from servowarp.errors import ServowarpError
from servowarp.logs.evidence import LEROBOT_DEGREE_TICK, OLDER_DEGREE_TICK, OVERRUN, Evidence
from servowarp.logs.log import NORMALISED, PERCENT
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import Dataset

GIVEN = "--angle-unit"
_SO_ARM = re.compile(r"so[-_ ]?(10[01]|follower)|lekiwi", re.IGNORECASE)


class Choice(NamedTuple):
    unit: str
    source: str


def choose_units(
    dataset: Dataset, evidence: Mapping[str, Evidence], options: ColumnOptions, remarks: list[str]
) -> dict[str, Choice]:
    """For the joints in `evidence`. The arm's joints share one unit, and a gripper may have its own."""
    choices = {joint: Choice(unit, GIVEN) for joint, unit in options.angle_units.items() if joint in evidence}
    arm = {joint: each for joint, each in evidence.items() if joint not in choices and not dataset.is_gripper(joint)}
    shown = {joint: set() if _is_rounding(each, arm) else each.units() for joint, each in evidence.items()}
    votes = {joint: units for joint in arm if (units := shown[joint] - {PERCENT})}
    # Both are left only with a tick of 360 / 4095 in every joint, and then both give the same angles.
    agreed = _first(set.intersection(*votes.values()), "deg", NORMALISED, "rad", "ticks") if votes else None

    if options.angle_unit:
        choices |= dict.fromkeys(arm, Choice(options.angle_unit, GIVEN))
        if agreed not in (None, options.angle_unit):
            remarks.append(f"the tick shows {agreed}, but the angles were read as {options.angle_unit}, as given")
    elif agreed:
        choices |= {joint: Choice(agreed, "the tick" if joint in votes else "the other joints") for joint in arm}
    elif votes:
        listed = ", ".join(f"{joint} in {' or '.join(sorted(units))}" for joint, units in votes.items())
        raise ServowarpError(f"the ticks show different units ({listed:.400}); give --angle-unit JOINT=UNIT")
    elif arm:
        raise ServowarpError(f"{_unsettled(arm)}; give --angle-unit rad, deg, ticks or {NORMALISED}")

    is_so_arm = bool(_SO_ARM.search(dataset.robot_type or "")) or (
        dataset.is_lerobot
        and any(each.has_tick(tick) for each in arm.values() for tick in (LEROBOT_DEGREE_TICK, OLDER_DEGREE_TICK))
    )
    for joint in [joint for joint in evidence if joint not in choices]:
        choices[joint] = _of_gripper(joint, evidence[joint], shown[joint], options.angle_unit, agreed, is_so_arm)
        if dataset.is_lerobot and choices[joint].unit not in (PERCENT, *shown[joint]):
            remarks.append(
                f"{joint} was read in {choices[joint].unit} like the other joints; "
                f"if it is not, give --angle-unit {joint}={PERCENT}"
            )
    return choices


def _of_gripper(
    joint: str, evidence: Evidence, shown: set[str], given: str | None, agreed: str | None, is_so_arm: bool
) -> Choice:
    arm_unit = given or agreed
    if PERCENT in shown:
        return Choice(PERCENT, GIVEN if given == NORMALISED else "the tick")
    if not given and (own := _first(shown, "deg", NORMALISED, "rad", "ticks")):
        return Choice(own, "the tick")
    follows_lerobot = arm_unit == NORMALISED or (arm_unit == "deg" and is_so_arm)
    if follows_lerobot and arm_unit not in shown and evidence.lies_within(-OVERRUN, 100 + OVERRUN):
        return Choice(PERCENT, GIVEN if given else "the other joints")
    if given:
        return Choice(given, GIVEN)
    if agreed and (agreed == "ticks" or not evidence.moves):
        return Choice(agreed, "the other joints")
    raise ServowarpError(
        f"{_unsettled({joint: evidence})}; give --angle-unit {joint}={PERCENT} or another unit, "
        f"or leave it out with --ignore-joint {joint}"
    )


def _first(units: set[str], *order: str) -> str | None:
    return next((unit for unit in order if unit in units), None)


def _is_rounding(evidence: Evidence, arm: Mapping[str, Evidence]) -> bool:
    """Degrees rounded to 0.1 look like a range of 2,000 ticks. True ranges differ from joint to joint."""
    if evidence.lattice is None or not (evidence.values % 1).any():
        return False
    tick = round(evidence.lattice.tick, 3)
    return evidence.has_tick(tick) and all(each.has_tick(tick) for each in arm.values() if each.lattice)


def _unsettled(evidence: Mapping[str, Evidence]) -> str:
    largest = max(abs(each.values).max(initial=0) for each in evidence.values())
    whose = f"of {next(iter(evidence))!r} " if len(evidence) == 1 else ""
    return f"the positions {whose}reach {largest:.4g}, name no unit, and show no encoder's tick that would tell it"
