"""A recording's figures in SI. What could be read two ways is refused, with the option that settles it."""

import math

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.log import LogOptions, NotALog, Recording, Rig
from servowarp.logs.names import UNITS

SLOWEST_SAMPLING = 0.2  # s
VOLTAGE_TOLERANCE = 0.15
TAKEN_AS_RADIANS = "angles name no unit and are within one turn, so they were read as radians"
# Beyond these a figure with no unit is more likely grams or millimetres.
_LARGEST_BARE = {"mass": 50.0, "arm_mass": 20.0, "length": 2.0}


def seconds(recording: Recording, options: LogOptions) -> np.ndarray:
    time = recording.series["time"]
    steps = np.abs(np.diff(time[np.isfinite(time)]))
    if 2 * np.count_nonzero(steps) < max(len(steps), 1):
        raise NotALog("most of its times are equal or unreadable; log seconds with decimals, or ISO dates")
    unit = recording.units.get("time") or options.time_unit or "s"
    step = float(np.median(steps[steps > 0]))
    if not 5e-5 <= step * UNITS["time"][unit] <= SLOWEST_SAMPLING:
        raise ServowarpError(
            f"samples are {step:.3g} apart, which is not plausible in {unit}; "
            + ("check the time column's unit" if "time" in recording.units else "give --time-unit s, ms, us or ns")
        )
    return (time - np.nanmin(time)) * UNITS["time"][unit]


def radians(recording: Recording, options: LogOptions, remarks: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Position and target, from the arm hanging down."""
    named = {recording.units[role] for role in ("position", "target") if role in recording.units}
    if options.zero is not None and len(named) > 1:
        raise ServowarpError("--zero needs the position and the target in one unit")
    angles = []
    for role in ("position", "target"):
        unit = recording.units.get(role) or options.angle_unit
        zero_is = "with the arm hanging down (often 2048)"
        angles.append(to_radians(recording.series[role], unit, options, f"the {role}", zero_is))
        if unit is None and not recording.name.lower().endswith(".json"):
            remarks.append(TAKEN_AS_RADIANS)
    if options.zero is None and np.nanpercentile(np.abs(angles[0]), 1) > 1.0:
        raise ServowarpError(
            "the position never comes near 0, which should be the arm hanging down; give that reading as --zero"
        )
    return angles[0], angles[1]


def to_radians(values: np.ndarray, unit: str | None, options: LogOptions, what: str, zero_is: str) -> np.ndarray:
    """Angles from `options.zero`. `what` names them, and `zero_is` that reading, in errors."""
    size = float(np.nanpercentile(np.abs(values), 90))
    if unit is None and size > math.tau:
        raise ServowarpError(f"{what} reaches {size:.4g} and names no unit; give --angle-unit rad, deg or ticks")
    scale = UNITS["position"][unit or "rad"]
    if unit == "ticks":
        if options.ticks_per_turn is None or options.zero is None:
            raise ServowarpError(
                f"angles in ticks need --ticks-per-turn (often 4096) and --zero, the reading {zero_is}"
            )
        scale = math.tau / options.ticks_per_turn
    return (values - (options.zero or 0.0)) * scale


def rig(recording: Recording, options: LogOptions, usual_voltage: float | None, remarks: list[str]) -> Rig:
    figures = {}
    for role in ("mass", "length", "kp", "arm_mass", "voltage"):
        given, option = getattr(options, role), "--" + role.replace("_", "-")
        if role in recording.header:
            value = float(recording.header[role])
            if role in recording.units:
                value *= UNITS[role][recording.units[role]]
            elif given is None and value > _LARGEST_BARE.get(role, math.inf):
                raise ServowarpError(
                    f"{role} is {value:g}, too large for {'m' if role == 'length' else 'kg'}; "
                    f"name its unit, as in {role}_{'mm' if role == 'length' else 'g'}, or give {option}"
                )
            if given is None and (value < 0 or value > 1e6 or (value == 0 and "mass" not in role)):
                raise ServowarpError(f"{role} cannot be {value:g}; correct the file or give {option}")
            if given is not None and not math.isclose(given, value):
                remarks.append(f"{option} replaced the file's own figure")
            figures[role] = value
        if given is not None:
            figures[role] = given
        if role not in figures and role not in ("arm_mass", "voltage"):
            raise ServowarpError(f"it gives no {role}; add it to the file or give {option}")
    if "arm_mass" not in figures:
        remarks.append("no arm mass is recorded, so it was taken as 0 (give --arm-mass)")
    if options.voltage is None:
        figures["voltage"] = _voltage(recording, figures.get("voltage"), usual_voltage, remarks)
    return Rig(**figures)


def _voltage(recording: Recording, stated: float | None, usual: float | None, remarks: list[str]) -> float:
    """The stated supply, unless the servo measured quite another."""
    if stated and usual and not 1 / 3 < stated / usual < 3:
        raise ServowarpError(f"its supply of {stated:g} V is far from the usual {usual:g} V; give --voltage")
    expected = stated or usual
    readings = recording.series.get("volts", np.empty(0))
    readings = readings[readings > 0]  # drivers that cannot read it log 0
    if not len(readings):
        if expected is None:
            raise ServowarpError("it gives no supply voltage; give --voltage")
        if stated is None:
            remarks.append(f"no supply voltage is recorded, so the usual {usual:g} V was taken (give --voltage)")
        return expected

    measured = float(np.median(readings))
    if "volts" in recording.units:
        measured *= UNITS["volts"][recording.units["volts"]]
    elif expected and 3 <= measured / expected < 30:
        measured /= 10
        remarks.append("the measured voltage was converted from tenths of a volt")
    elif expected and 300 <= measured / expected < 3000:
        measured /= 1000
        remarks.append("the measured voltage was converted from millivolts")
    elif not (1 / 3 < measured / expected < 3 if expected else measured < 30):
        raise ServowarpError(f"its measured voltage of {measured:g} is in no clear unit; give --voltage")
    if stated and abs(measured / stated - 1) <= VOLTAGE_TOLERANCE:
        return stated
    if stated:
        remarks.append(f"the stated {stated:g} V is far from the measured voltage, which was used instead")
    return measured
