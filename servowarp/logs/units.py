"""A file's numbers in SI. What could be read two ways is refused, with the option that settles it."""

import math

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.columns import ANGLES
from servowarp.logs.names import UNITS
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import TIME, Key, NotALog, Stated, Table

FASTEST_SAMPLING = 5e-5  # s
SLOWEST_SAMPLING = 0.2  # s
LARGEST_ANGLE = 1e3  # rad; more is a damaged cell


def in_si(role: str, stated: Stated) -> float:
    """NaN if it is no number."""
    if isinstance(stated.value, str):
        return math.nan
    return stated.value * (UNITS[role][stated.unit] if stated.unit else 1.0)


def describe(key: Key) -> str:
    return f"the {key[1]} of {key[0]!r}" if key[0] else f"the {key[1]}"


def seconds(run: Table, has_position: np.ndarray, options: ColumnOptions) -> np.ndarray:
    """The time of each row, NaN where it has none. The rate is judged by the rows of one joint's positions."""
    stamps, named = run.series[TIME]
    stamps = np.where(np.isfinite(stamps), stamps, np.nan)
    steps = np.abs(np.diff(stamps[has_position & ~np.isnan(stamps)]))
    if 2 * np.count_nonzero(steps) < max(len(steps), 1):
        raise NotALog("most of its times are equal or unreadable; log seconds with decimals, or ISO dates")
    unit = named or options.time_unit or "s"
    step = float(np.median(steps[steps > 0]))
    if not FASTEST_SAMPLING <= step * UNITS["time"][unit] <= SLOWEST_SAMPLING * (1 + 1e-6):
        raise ServowarpError(
            f"samples are {step:.3g} apart, which is not plausible in {unit}; "
            + ("check the time column's unit" if named else "give --time-unit s, ms, us or ns")
        )
    return (stamps - np.nanmin(stamps)) * UNITS["time"][unit]


def radians(run: Table, key: Key, options: ColumnOptions, remarks: list[str]) -> np.ndarray:
    """A position or a target, from `options.zero`, with NaN and infinity as in a `Series`."""
    (joint, role), (values, named) = key, run.series[key]
    if options.zero and len({run.series[joint, each].unit or options.angle_unit or "rad" for each in ANGLES}) > 1:
        raise ServowarpError("--zero needs the position and the target in one unit")
    unit = named or options.angle_unit
    readable = np.isfinite(values)
    if unit is None:
        sizes = np.abs(values[readable])
        if np.count_nonzero(sizes > math.tau + 0.005) > 0.1 * len(sizes):
            raise ServowarpError(
                f"{describe(key)} reaches {np.percentile(sizes, 90):.4g} and names no unit; "
                "give --angle-unit rad, deg or ticks"
            )
        if not run.radians_expected:
            remarks.append("angles name no unit and are within one turn, so they were read as radians")

    angles = values - (options.zero or 0.0)
    if unit == "ticks":
        if options.ticks_per_turn is None or options.zero is None:
            zero_is = "at the model's zero" if joint else "with the arm hanging down (often 2048)"
            raise ServowarpError(
                f"angles in ticks need --ticks-per-turn (often 4096) and --zero, the reading {zero_is}"
            )
        angles[readable] = _signed(values[readable], options.zero, options.ticks_per_turn)
        angles *= math.tau / options.ticks_per_turn
    else:
        angles *= UNITS["position"][unit or "rad"]
    if {role, f"{joint}.{role}"} & set(options.flip or ()):
        angles = -angles
    angles[np.abs(angles) > LARGEST_ANGLE] = np.inf
    return angles


def _signed(readings: np.ndarray, zero: float, ticks_per_turn: float) -> np.ndarray:
    """Ticks from the zero. A register that was read as unsigned gives 65535 or 4294967295 for -1."""
    ticks = readings - zero
    span = 2.0**16 if readings.max(initial=0) < 2**16 else 2.0**32
    if span <= ticks_per_turn or readings.min(initial=0) < 0:
        return ticks
    signed = ticks - span * np.round(ticks / span)
    # A true count of many turns passes half the span smoothly, and would gain a jump there.
    return signed if np.abs(np.diff(signed)).sum() <= np.abs(np.diff(ticks)).sum() + 1 else ticks
