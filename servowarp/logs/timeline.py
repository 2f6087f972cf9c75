"""Putting a run's columns on one rising clock, and filling in the commands between their rows."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.table import ANGLES, Key

MIN_SAMPLES = 20
STRAY = 1.0  # s from its neighbours, beyond which a stamp is wrong and not merely late
UNREADABLE = "unreadable time or command"


def align(
    time: np.ndarray, columns: Mapping[Key, np.ndarray], masked: Counter[str]
) -> tuple[np.ndarray, dict[Key, np.ndarray]]:
    """Each column is a stream of its own, so targets and positions may share a row or stand on separate ones."""
    if (np.diff(time) > 0).all():
        return time, dict(columns)
    timed = ~np.isnan(time)
    masked[UNREADABLE] += int((~timed).sum())
    kept, dropped = {}, np.zeros(len(time), dtype=bool)
    for key, values in columns.items():
        rows = np.flatnonzero(timed & ~np.isnan(values))
        kept[key] = _rising(time, rows)
        if key[1] in ANGLES:
            dropped[np.setdiff1d(rows, kept[key])] = True
    masked["repeated or out-of-order time"] += int(dropped.sum())

    clock = np.unique(time[np.concatenate(list(kept.values()))])
    aligned = {key: np.full(len(clock), np.nan) for key in columns}
    for key, rows in kept.items():
        aligned[key][np.searchsorted(clock, time[rows])] = columns[key][rows]
    return clock, aligned


def _rising(time: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows by rising time. Newest-first exports are turned round; stray stamps are dropped."""
    if len(rows) < 2:
        return rows
    if np.sign(np.diff(time[rows])).sum() < 0:
        rows = rows[::-1]
    stamps = time[rows]
    padded = np.pad(stamps, 1, mode="edge")
    stray = np.abs(stamps - np.median([padded[:-2], stamps, padded[2:]], axis=0)) > STRAY
    stray[0] |= stamps[0] > stamps[1] + STRAY
    rows, stamps = rows[~stray], stamps[~stray]
    latest = np.maximum.accumulate(stamps)
    if (behind := latest - stamps > STRAY).any():
        raise ServowarpError(
            f"time starts again at sample {rows[behind.argmax()] + 1}; "
            "keep one run in a file, or number the runs in a column named run"
        )
    return rows[np.append(True, stamps[1:] > latest[:-1])]


def held(values: np.ndarray, at_first: float) -> np.ndarray:
    """A cell without a number repeats the one above it."""
    last = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), -1))
    return np.where(last >= 0, values[last], at_first)


def count_missing(position: np.ndarray, target: np.ndarray) -> int:
    """The readings that were lost. A row that was never meant to hold one is not counted."""
    written, commanded = ~np.isnan(position), ~np.isnan(target)
    unreadable = int(np.isinf(position).sum())
    if written.all():
        return unreadable
    strides = np.diff(np.flatnonzero(written))
    on_separate_rows = 2 * (written & commanded).sum() < min(written.sum(), commanded.sum())
    at_a_lower_rate = 10 * (strides == 1).sum() < len(strides)
    if not (on_separate_rows or at_a_lower_rate):
        return unreadable + int((~written).sum())
    periods = strides // np.median(strides)
    return unreadable + int((periods[periods > 5] - 1).sum())
