"""From a recording to a log: mask the samples that cannot be trusted, and count them."""

from collections import Counter

import numpy as np
from scipy.ndimage import median_filter

from servowarp.errors import ServowarpError
from servowarp.logs import cells, units
from servowarp.logs.log import Log, LogOptions, NotALog, Recording

MIN_SAMPLES = 20
MAX_DURATION = 600.0  # s
LONG_GAP = 0.1  # s
SETTLING = 0.5  # s that are not scored after a long gap, whose commands are unknown


def clean(recording: Recording, options: LogOptions, usual_voltage: float | None) -> Log:
    remarks: list[str] = []
    masked: Counter[str] = Counter()
    for role, form in (("time", "a number or an ISO date"), ("position", "a number"), ("target", "a number")):
        _require_enough(np.isfinite(recording.series[role]), f"have a {role} that is {form}")
    time = units.seconds(recording, options)
    position, target = units.radians(recording, options, remarks)
    rig = units.rig(recording, options, usual_voltage, remarks)
    enabled = recording.series.get("enabled", np.ones(len(time)))
    if "enabled" not in recording.series:
        remarks.append("no torque_enable column was found, so torque was taken as always on")
    _require_enough(np.isfinite(enabled), "have a readable torque_enable")

    # With torque off the target does nothing, and many loggers leave it empty.
    target = np.where(np.isnan(target) & (enabled == 0), position, target)
    rows = np.flatnonzero(np.isfinite(time + enabled) & (np.abs(target) < 1e3))
    masked["unreadable time or command"] = len(time) - len(rows)
    rows = rows_in_order(time, rows, masked)
    _require_enough(np.isin(np.arange(len(time)), rows), "are usable")
    time, position, target, enabled = time[rows], position[rows], target[rows], enabled[rows] > 0.5

    masked["no position"] = int(np.isnan(position).sum())
    known = np.flatnonzero(np.isfinite(position))
    _require_enough(np.isfinite(position), "are usable")
    dropouts = known[find_dropouts(time[known], position[known])]
    position[dropouts], masked["dropout"] = np.nan, len(dropouts)
    known = np.flatnonzero(np.isfinite(position))
    _require_enough(np.isfinite(position), "are usable")
    unwrapped = np.unwrap(position[known])
    if np.abs(unwrapped - position[known]).max() > 1:
        remarks.append("the position wraps round a full turn, and was unwrapped")
    position[known] = unwrapped

    time, position, target, enabled = (values[known[0] :] for values in (time, position, target, enabled))
    time = time - time[0]
    if time[-1] > MAX_DURATION:
        raise ServowarpError(f"it lasts {time[-1]:.4g} s, over the limit of {MAX_DURATION:g} s; cut it into runs")
    gaps = long_gaps(time)
    if gaps.any():
        remarks.append(f"the commands were interpolated across gaps of over {LONG_GAP:g} s")
    for end in time[1:][gaps & (enabled[1:] | enabled[:-1])]:
        settling = (time >= end) & (time < end + SETTLING) & np.isfinite(position)
        position[settling] = np.nan
        masked["just after a gap"] += int(settling.sum())
    if np.isfinite(position).sum() < MIN_SAMPLES:
        raise NotALog("too few samples are left between its gaps")

    header = recording.header
    return Log(
        recording.name,
        rig,
        time,
        position,
        target,
        enabled,
        trajectory=str(header.get("trajectory", Log.trajectory)),
        servo=str(header["servo"]) if "servo" in header else None,
        velocity_gain=float(header["velocity_gain"]) if "velocity_gain" in header else None,
        synthetic=cells.number(header.get("synthetic")) == 1,
        masked=dict(+masked),
        remarks=tuple(dict.fromkeys(remarks)),
    )


def _require_enough(good: np.ndarray, what: str) -> None:
    if good.sum() < max(MIN_SAMPLES, len(good) / 3):
        raise NotALog(f"too short or damaged: only {good.sum()} of its {len(good)} samples {what}")


def rows_in_order(time: np.ndarray, rows: np.ndarray, masked: Counter[str]) -> np.ndarray:
    """The rows by rising time. Newest-first exports are turned round; stray stamps are dropped."""
    if len(rows) < MIN_SAMPLES:
        return rows
    if np.median(np.diff(time[rows])) < 0:
        rows = rows[::-1]
    stamps = time[rows]
    stray = np.abs(stamps - median_filter(stamps, size=3, mode="nearest")) > 1.0
    stray[0] |= stamps[0] > stamps[1] + 1.0
    rows, stamps = rows[~stray], stamps[~stray]
    latest = np.maximum.accumulate(stamps)
    if (behind := latest - stamps > 1.0).any():
        raise ServowarpError(
            f"time starts again at sample {rows[behind.argmax()] + 1}; "
            "keep one run in a file, or number the runs in a column named run"
        )
    rising = np.append(True, stamps[1:] > latest[:-1])
    masked["repeated or out-of-order time"] = int(stray.sum() + (~rising).sum())
    return rows[rising]


def long_gaps(time: np.ndarray) -> np.ndarray:
    """For each step between two samples, whether too much is missing there."""
    steps = np.diff(time)
    return steps > max(LONG_GAP, 3 * np.median(steps))


def find_dropouts(time: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Readings that no pendulum could have reached: short spikes, and stretches stuck at ±π."""
    reach = 0.1 + 10.0 * np.median(np.diff(time))  # rad between two samples
    lost = np.zeros(len(position), dtype=bool)
    jumps = np.flatnonzero(np.abs(np.diff(position)) > 3 * reach) + 1
    for stretch in np.split(np.arange(len(position)), jumps):
        lost[stretch] = np.abs(np.abs(position[stretch]) - np.pi).max() < 0.01
    rest = position[~lost]
    if len(rest):
        away = np.abs(rest - median_filter(rest, size=7, mode="mirror"))
        lost[~lost] = (away > reach) & (np.abs(away - 2 * np.pi) > reach)
    return lost
