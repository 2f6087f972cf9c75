"""What held throughout a run: the pendulum, the gains and the supply, from the file or from the options."""

import math

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.log import Pendulum
from servowarp.logs.names import REGISTERS, UNITS
from servowarp.logs.options import LogOptions
from servowarp.logs.table import Table
from servowarp.logs.units import in_si

VOLTAGE_TOLERANCE = 0.15
# Beyond these a figure with no unit is more likely grams or millimetres.
_LARGEST_BARE = {"mass": 50.0, "arm_mass": 20.0, "length": 2.0}
_MAY_BE_ZERO = ("mass", "arm_mass", "velocity_gain", *REGISTERS)


def figure(run: Table, role: str, options: LogOptions, remarks: list[str]) -> float | None:
    """In SI. An option replaces the file's."""
    given, stated = getattr(options, role, None), run.stated.get(role)
    if stated is None:
        return given
    value = in_si(role, stated)
    if given is not None:
        if not math.isclose(given, value):
            remarks.append(f"{_option(role)} replaced the file's own figure")
        return given
    mend = "correct the file" + (f" or give {_option(role)}" if role in LogOptions.model_fields else "")
    if math.isnan(value):
        raise ServowarpError(f"{role} is {stated.value!r:.40}, which is not a number; {mend}")
    if stated.unit is None and value > _LARGEST_BARE.get(role, math.inf):
        unit, smaller = ("m", "mm") if role == "length" else ("kg", "g")
        raise ServowarpError(
            f"{role} is {value:g}, too large for {unit}; name its unit, as in {role}_{smaller}, or give {_option(role)}"
        )
    if value < 0 or value > 1e6 or (value == 0 and role not in _MAY_BE_ZERO):
        raise ServowarpError(f"{role} cannot be {value:g}; {mend}")
    return value


def required(run: Table, role: str, options: LogOptions, remarks: list[str]) -> float:
    value = figure(run, role, options, remarks)
    if value is None:
        raise ServowarpError(f"it gives no {role}; add it to the file or give {_option(role)}")
    return value


def pendulum(run: Table, options: LogOptions, remarks: list[str]) -> Pendulum:
    mass, length = (required(run, role, options, remarks) for role in ("mass", "length"))
    arm_mass = figure(run, "arm_mass", options, remarks)
    if arm_mass is None:
        remarks.append("no arm mass is recorded, so it was taken as 0 (give --arm-mass)")
    return Pendulum(mass, length, arm_mass or 0.0)


def in_volts(readings: np.ndarray, unit: str | None, expected: float | None, remarks: list[str]) -> np.ndarray:
    """A measured voltage, NaN where there is none. Without a unit, it is judged against the `expected` supply."""
    readings = np.where((readings > 0) & np.isfinite(readings), readings, np.nan)  # drivers that cannot read it log 0
    known = readings[~np.isnan(readings)]
    if unit or not len(known):
        return readings * UNITS["volts"][unit or "v"]
    measured = float(np.median(known))
    if expected and 3 <= measured / expected < 30:
        remarks.append("the measured voltage was converted from tenths of a volt")
        return readings / 10
    if expected and 300 <= measured / expected < 3000:
        remarks.append("the measured voltage was converted from millivolts")
        return readings / 1000
    if 1 / 3 < measured / expected < 3 if expected else measured < 30:
        return readings
    remarks.append(f"the measured voltage of about {measured:.2g} is in no clear unit, and was not read")
    return np.full_like(readings, np.nan)


def supply(stated: float | None, measured: np.ndarray | None, usual: float | None, remarks: list[str]) -> float | None:
    """The stated supply, unless the servo measured quite another."""
    if measured is None:
        if stated is None and usual is not None:
            remarks.append(f"no supply voltage is recorded, so the usual {usual:g} V was taken (give --voltage)")
        return stated or usual
    median = float(np.median(measured[~np.isnan(measured)]))
    if stated and abs(median / stated - 1) <= VOLTAGE_TOLERANCE:
        return stated
    if stated:
        remarks.append(f"the stated {stated:g} V is far from the measured voltage, which was used instead")
    return median


def _option(role: str) -> str:
    return "--" + role.replace("_", "-")
