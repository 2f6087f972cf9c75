"""A run's samples in SI: mask those that cannot be trusted, and count them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs import angles, timeline, units
from servowarp.logs.columns import spell
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import ANGLES, TIME, Key, NotALog, Table
from servowarp.logs.timeline import MIN_SAMPLES

MAX_DURATION = 600.0  # s
MAX_ROBOT_DURATION = 4 * 3600.0  # s
LONG_GAP = 0.1  # s
SETTLING = 0.5  # s that are not scored after a long gap, whose commands are unknown


@dataclass
class Motion:
    """Arrays as in a `Log`."""

    time: np.ndarray
    target: np.ndarray
    position: np.ndarray
    enabled: np.ndarray
    others: dict[Key, np.ndarray]
    """The other columns on the same clock, in the file's units."""
    masked: Counter[str]


def read_motion(run: Table, joints: Sequence[str], options: ColumnOptions, remarks: list[str]) -> Motion:
    """`joints` are those that the run has columns for. A bench's is the empty name."""
    rows = require_rows(run)
    _require_enough(np.isfinite(run.series[TIME].values).sum(), rows, "have a time that is a number or an ISO date")
    columns = {key: series.values for key, series in run.series.items() if key != TIME}
    for key in ((joint, role) for joint in joints for role in ANGLES):
        readable, written = np.isfinite(columns[key]).sum(), (~np.isnan(columns[key])).sum()
        if readable < max(MIN_SAMPLES if key[1] == "position" else 1, written / 3):
            raise NotALog(f"too short or damaged: {units.describe(key)} is a number in only {readable} of {rows} rows")
    for key, scale in (run.scales or units.bench_scales(run, options, remarks)).items():
        columns[key] = units.radians(columns[key], scale)

    masked: Counter[str] = Counter()
    time = units.seconds(run, ~np.isnan(columns[joints[0], "position"]), options)
    time, columns = timeline.align(time, columns, masked)
    _require_enough(len(time), len(time) + masked.total(), "have a usable time")
    cleaned = [_clean_joint(joint, time, columns, joint in run.bounded, options, masked, remarks) for joint in joints]
    *arrays, periods = zip(*cleaned, strict=True)
    target, position, enabled = (np.stack(each, axis=1) for each in arrays)

    start = _start(position, masked)
    others = {key: values[start:] for key, values in columns.items() if key[1] not in (*ANGLES, "enabled")}
    motion = Motion(time[start:] - time[start], target[start:], position[start:], enabled[start:], others, masked)
    limit = MAX_ROBOT_DURATION if joints[0] else MAX_DURATION
    if motion.time[-1] > limit:
        raise ServowarpError(f"it lasts {motion.time[-1]:.4g} s, over the limit of {limit:g} s; cut it into runs")
    _mask_after_gaps(motion, max(periods), options, remarks)
    return motion


def require_rows(run: Table) -> int:
    rows = len(run.series[TIME].values)
    if rows < MIN_SAMPLES:
        raise NotALog(f"too short: it has {rows} rows, and a run needs at least {MIN_SAMPLES}")
    return rows


def _require_enough(good: int, count: int, what: str) -> None:
    if good < max(MIN_SAMPLES, count / 3):
        raise NotALog(f"too short or damaged: only {good} of its {count} samples {what}")


def _clean_joint(
    joint: str,
    time: np.ndarray,
    columns: dict[Key, np.ndarray],
    is_bounded: bool,
    options: ColumnOptions,
    masked: Counter[str],
    remarks: list[str],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Its target, position and torque switch, and the usual time between its readings."""
    position, target = columns[joint, "position"], columns[joint, "target"]
    switch = columns.get((joint, "enabled"), columns.get(("", "enabled"), np.ones(len(time))))
    enabled = timeline.held(switch, 1.0) > 0.5
    missing = timeline.count_missing(position, target)
    # With torque off the target does nothing, and loggers write anything there.
    garbled = np.isfinite(position) & (np.isinf(switch) | (np.isinf(target) & enabled))
    masked.update({"no position": missing, timeline.UNREADABLE: int(garbled.sum())})
    position = np.where(np.isfinite(position) & ~garbled, position, np.nan)
    target = np.where(np.isfinite(target), target, np.nan)

    read = np.flatnonzero(~np.isnan(position))
    count, usable = len(read) + missing + int(garbled.sum()), f"of {joint!r} are usable" if joint else "are usable"
    _require_enough(len(read), count, usable)
    if np.isnan(target).all():
        raise NotALog(f"{units.describe((joint, 'target'))} has no usable value")
    period = float(np.median(np.diff(time[read])))
    dropouts = read[angles.find_dropouts(position[read], timeline.held(target, np.nan)[read], period)]
    position[dropouts] = np.nan
    masked["dropout"] += len(dropouts)
    _require_enough(len(read) - len(dropouts), count, usable)

    as_written = position, target
    position, target = as_written if is_bounded else angles.unwrap(position, target, enabled)
    if (np.abs(np.subtract(as_written, (position, target))) > 1).any():
        remarks.append(f"the angles {f'of {joint!r} ' if joint else ''}wrap round a full turn, and were unwrapped")
    target = _fill_targets(time, target, position, options)
    if angles.opposes(time, np.where(enabled, position, np.nan), target):
        if not joint:
            raise ServowarpError(_opposite_sign(joint, options))
        remarks.append(_opposite_sign(joint, options))  # a robot's other links can swing a joint so
    return target, position, enabled, period


def _opposite_sign(joint: str, options: ColumnOptions) -> str:
    key = (joint, "position")
    flipped = {spell((owner, role)) for owner in ("", joint) for role in ANGLES} & set(options.flip or ())
    mend = f"leave out --flip {flipped.pop()}" if len(flipped) == 1 else f"give --flip {spell(key)}"
    return f"{units.describe(key)} moves against its target, as if it had the opposite sign; {mend}"


def _fill_targets(time: np.ndarray, target: np.ndarray, position: np.ndarray, options: ColumnOptions) -> np.ndarray:
    """A target in every row. Until the first one, the joint is told to stay where it is."""
    sent = ~np.isnan(target)
    if sent.all():
        return target
    filled = timeline.held(target, position[~np.isnan(position)][0])
    if options.between_targets == "interpolate":
        first = sent.argmax()
        filled[first:] = np.interp(time[first:], time[sent], target[sent])
    return filled


def _start(position: np.ndarray, masked: Counter[str]) -> int:
    """The first row by which every joint has been read. Each joint's latest reading is put into it."""
    read = ~np.isnan(position)
    start = int(read.argmax(axis=0).max())
    masked["before every joint was read"] += int(read[: start + 1].sum()) - position.shape[1]
    position[start] = [
        column[known][-1] for column, known in zip(position[: start + 1].T, read[: start + 1].T, strict=True)
    ]
    return start


def _mask_after_gaps(motion: Motion, period: float, options: ColumnOptions, remarks: list[str]) -> None:
    time, position = motion.time, motion.position
    for gap in np.flatnonzero(np.diff(time) > max(LONG_GAP, 3 * period)):
        filled = "held" if options.between_targets == "hold" else "interpolated"
        remarks.append(f"the commands were {filled} across gaps of over {LONG_GAP:g} s")
        settling = position[gap + 1 : np.searchsorted(time, time[gap + 1] + SETTLING)]
        lost = ~np.isnan(settling) & (motion.enabled[gap] | motion.enabled[gap + 1])
        settling[lost] = np.nan
        motion.masked["just after a gap"] += int(lost.sum())
    if (~np.isnan(position)).sum(axis=0).min() < MIN_SAMPLES:
        raise NotALog("too few samples are left between its gaps")
