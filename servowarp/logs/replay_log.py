"""A robot's CSV log: a time, and for each joint a target and a measured position."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from servowarp.errors import ServowarpError, suggest
from servowarp.files import naming, read_text
from servowarp.logs import cells, cleaning, names, units
from servowarp.logs.formats import csv as from_csv
from servowarp.logs.log import LogOptions, Recording
from servowarp.logs.replay_columns import Column, Key, locate_columns
from servowarp.settings import Number, Positive, Settings


class Reading(Settings):
    """What the file leaves out. A unit applies where a column names none."""

    angle_unit: Literal["rad", "deg", "ticks"] | None = None
    ticks_per_turn: Positive | None = None
    zero: Number | None = None
    """The reading at the model's zero, in the file's own unit."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    """The file's name for `time`, `JOINT.target` or `JOINT.position`, where it is not recognised."""


@dataclass(frozen=True)
class RobotLog:
    joints: list[str]
    time: np.ndarray
    """s, rising from 0."""
    target: np.ndarray
    """(samples, joints) in rad. Each holds until the next."""
    position: np.ndarray
    """The same; NaN where a sample is not scored."""
    enabled: np.ndarray
    masked: dict[str, int]
    remarks: list[str]


def read_robot_log(path: Path, joints: Sequence[str], reading: Reading) -> RobotLog:
    """The log of those of `joints` that the file holds."""
    with naming(path):
        columns, rows, remarks = _read_table(read_text(path).split("\n"), joints, reading)
        texts = {key: [row[column.place] for row in rows] for key, column in columns.items()}
        decimal = reading.decimal or cells.decimal_mark(itertools.chain(*texts.values()))
        series = {key: cells.numbers(text, decimal) for key, text in texts.items()}
        unit_of = {key: column.unit for key, column in columns.items() if column.unit}
        if (dated := cells.dates(texts["", "time"])) is not None:
            series["", "time"], unit_of["", "time"] = dated, "s"
        if ("", "joint") in columns:
            series, unit_of = _widen(series, unit_of, texts["", "joint"], joints, remarks)

        named = {"time": unit_of["", "time"]} if ("", "time") in unit_of else {}
        clock = Recording(path.name, {"time": series["", "time"]}, {}, named)
        options = LogOptions(**reading.model_dump(include={"time_unit", "angle_unit", "ticks_per_turn", "zero"}))
        time = units.seconds(clock, options)
        logged = [joint for joint in joints if (joint, "target") in series]
        target, position = (
            np.stack([_radians(key, series[key], unit_of.get(key), options, remarks) for key in keys], axis=1)
            for keys in ([(joint, role) for joint in logged] for role in ("target", "position"))
        )
        for_all = series.get(("", "enabled"), np.ones(len(time)))
        enabled = np.stack([series.get((joint, "enabled"), for_all) for joint in logged], axis=1)
        return _clean(logged, time, target, position, enabled, remarks)


def _read_table(
    lines: list[str], joints: Sequence[str], reading: Reading
) -> tuple[dict[Key, Column], list[list[str]], list[str]]:
    start, delimiter, columns, remarks = locate_columns(lines, joints, reading.columns)
    heading, rows = from_csv.read_rows(lines[start:], delimiter)
    if rows and not any(map(str.isdigit, "".join(rows[0]))):  # a row of units under the names
        for (_, role), column in columns.items():
            column.unit = names.unit_of(role, "".join(rows[0][column.place : column.place + 1])) or column.unit
        rows = rows[1:]
    if len(rows) < cleaning.MIN_SAMPLES:
        raise ServowarpError(f"it has {len(rows)} rows, and a replay needs at least {cleaning.MIN_SAMPLES}")
    width = max(column.place for column in columns.values()) + 1
    usual = min(len(heading), max(width, int(np.median([len(row) for row in rows]))))
    whole = [len(row) >= usual and not any(row[len(heading) :]) for row in rows]
    if 2 * sum(whole) < len(rows):
        raise ServowarpError(
            "most rows do not have as many cells as the header; with decimal commas, separate the cells by semicolons"
        )
    # A row of the wrong width is cut off or run together with the next: none of its cells can be trusted.
    return columns, [row if fits else [""] * width for row, fits in zip(rows, whole, strict=True)], remarks


def _widen(
    series: Mapping[Key, np.ndarray],
    unit_of: Mapping[Key, str],
    owners: Sequence[str],
    joints: Sequence[str],
    remarks: list[str],
) -> tuple[dict[Key, np.ndarray], dict[Key, str]]:
    """From a row for each time and joint to a row for each time."""
    strangers = sorted(set(owners) - {*joints, ""})
    if strangers and not set(owners) & set(joints):
        raise ServowarpError(f"the robot has no actuated joint {strangers[0]!r}; {suggest(strangers[0], joints)}")
    if strangers:
        remarks.append(f"rows of {', '.join(strangers):.200} were not read: the robot has no such actuated joint")
    stamps = series["", "time"]
    time = np.unique(stamps[np.isfinite(stamps)])
    wide, wide_units = {("", "time"): time}, dict(unit_of)
    for joint in set(owners) & set(joints):
        own = (np.array(owners) == joint) & np.isfinite(stamps)
        if len(np.unique(stamps[own])) < 0.9 * own.sum():
            raise ServowarpError(f"joint {joint!r} has several rows for the same time; keep one run in a file")
        for role in {"target", "position", "enabled"} & {role for _, role in series}:
            wide[joint, role] = np.full(len(time), np.nan)
            wide[joint, role][np.searchsorted(time, stamps[own])] = series["", role][own]
            if ("", role) in unit_of:
                wide_units[joint, role] = unit_of["", role]
    return wide, wide_units


def _radians(key: Key, values: np.ndarray, unit: str | None, options: LogOptions, remarks: list[str]) -> np.ndarray:
    joint, role = key
    if not np.isfinite(values).any():
        raise ServowarpError(f"the {role} of {joint!r} holds no number")
    unit = unit or options.angle_unit
    radians = units.to_radians(values, unit, options, f"the {role} of {joint!r}", "at the model's zero")
    if unit is None:
        remarks.append(units.TAKEN_AS_RADIANS)
    return np.where(np.abs(radians) < 1e3, radians, np.nan)


def _clean(
    joints: list[str],
    time: np.ndarray,
    target: np.ndarray,
    position: np.ndarray,
    enabled: np.ndarray,
    remarks: list[str],
) -> RobotLog:
    masked: Counter[str] = Counter({"unreadable time": int(np.isnan(time).sum())})
    rows = cleaning.rows_in_order(time, np.flatnonzero(np.isfinite(time)), masked)
    time, target, position, enabled = time[rows], target[rows], position[rows], enabled[rows]
    masked["no position"], masked["no target"] = int(np.isnan(position).sum()), int(np.isnan(target).sum())
    for column, joint in enumerate(joints):
        known = np.flatnonzero(np.isfinite(position[:, column]))
        if len(known) >= cleaning.MIN_SAMPLES:
            lost = cleaning.find_dropouts(time[known], position[known, column])
            position[known[lost], column], known = np.nan, known[~lost]
            masked["dropout"] += int(lost.sum())
        if len(known) < cleaning.MIN_SAMPLES:
            raise ServowarpError(f"only {len(known)} positions of {joint!r} are usable")
        target[:, column] = _held(target[:, column], position[known[0], column])
        enabled[:, column] = _held(enabled[:, column], 1.0)

    time = time - time[0]
    if time[-1] > cleaning.MAX_DURATION:
        raise ServowarpError(f"it lasts {time[-1]:.4g} s, over the limit of {cleaning.MAX_DURATION:g} s; cut it")
    # What was commanded during a gap is unknown, so the simulation needs a while to catch up.
    for end in time[1:][cleaning.long_gaps(time)]:
        settling = (time >= end) & (time < end + cleaning.SETTLING)
        masked["just after a gap"] += int(np.isfinite(position[settling]).sum())
        position[settling] = np.nan
    if np.isfinite(position).sum(axis=0).min() < cleaning.MIN_SAMPLES:
        raise ServowarpError("too few samples are left between its gaps")
    return RobotLog(joints, time, target, position, enabled > 0.5, dict(+masked), list(dict.fromkeys(remarks)))


def _held(values: np.ndarray, at_first: float) -> np.ndarray:
    """An empty cell repeats the one above it."""
    last = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), -1))
    return np.where(last >= 0, values[last], at_first)
