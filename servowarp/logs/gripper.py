"""A gripper that holds something stands still short of its target, and that error says nothing of its servo."""

from collections.abc import Sequence
from dataclasses import replace
from math import radians

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from servowarp.logs.angles import LONGEST_LAG
from servowarp.logs.log import PERCENT, Log

HELD = "the gripper held something"
STALL = LONGEST_LAG + 0.05  # s of standing still, which no delay explains
LEAST_SQUEEZE = radians(1.0)
MOST_FRICTION = radians(5.0)  # a gripper that stays further short of opening is at a stop
CREEP = radians(1.0)  # into a soft object, within a stall
FREE_SPEED = 2.0  # rad/s, at which even a slow gripper catches up


def mask_grasps(logs: Sequence[Log], joint: str) -> list[Log]:
    """The logs of one dataset, without the gripper's positions from each contact until a free one had caught up."""
    having = {place: log for place, log in enumerate(logs) if joint in log.joints}
    rests = {place: _errors_at_rest(log, joint) for place, log in having.items()}
    if not rests:
        return list(logs)
    opening, squeeze = _opening_and_squeeze(next(iter(having.values())), joint, np.concatenate(list(rests.values())))
    return [
        _masked(log, joint, np.flatnonzero(opening * rests[place] > squeeze), opening, squeeze)
        if place in rests
        else log
        for place, log in enumerate(logs)
    ]


def _motion(log: Log, joint: str) -> tuple[np.ndarray, np.ndarray]:
    """The position with its gaps bridged, and how far it is above the target. With torque off it has no target."""
    column = log.joints.index(joint)
    read = ~np.isnan(log.position[:, column])
    position = np.interp(log.time, log.time[read], log.position[read, column])
    return position, np.where(log.enabled[:, column], position - log.target[:, column], 0.0)


def _errors_at_rest(log: Log, joint: str) -> np.ndarray:
    """For the stall that may start at each row: the least error in it, or 0 if the gripper moves."""
    position, error = _motion(log, joint)
    rows = int(np.ceil(STALL / log.time[-1] * (len(log.time) - 1) - 1e-6)) + 1
    if rows > len(position):
        return np.empty(0)
    errors = sliding_window_view(error, rows)
    least = errors.min(axis=1).clip(min=0) + errors.max(axis=1).clip(max=0)
    # A free gripper closes most of its error in this time. The constant lets a reading flicker by a tick.
    allowed = np.minimum(0.2 * np.abs(least), CREEP) + radians(0.1)
    return np.where(np.ptp(sliding_window_view(position, rows), axis=1) <= allowed, least, 0.0)


def _opening_and_squeeze(log: Log, joint: str, rests: np.ndarray) -> tuple[int, float]:
    """The direction in which it opens, and the error beyond which friction does not explain a stall.

    Friction stops a gripper short either way, and an object only as it closes. So the rests on its way to open show
    the friction, and where the unit leaves the direction open, it closes on the side with more error.
    """
    scale = log.scales[joint]
    opening = int(np.copysign(1, scale.degrees_per_unit if scale.unit == PERCENT else rests.sum()))
    short = np.abs(rests[(opening * rests < 0) & (np.abs(rests) < MOST_FRICTION)])
    friction = float(np.percentile(short, 90)) if len(short) else 0.0
    return opening, max(LEAST_SQUEEZE, 1.5 * friction)


def _masked(log: Log, joint: str, stalls: np.ndarray, opening: int, squeeze: float) -> Log:
    position, error = (opening * each for each in _motion(log, joint))
    edges = np.flatnonzero(np.diff(error > squeeze, prepend=False, append=False))
    held = np.zeros(len(error), dtype=bool)
    for start, end in edges.reshape(-1, 2):
        first = np.searchsorted(stalls, start)
        if first < len(stalls) and (stall := stalls[first]) < end:
            contact = start + int(np.argmax(position[start : stall + 1] <= position[stall] + 2 * CREEP))
            caught_up = log.time[end - 1] + LONGEST_LAG + error[stall:end].max() / FREE_SPEED
            held[contact : np.searchsorted(log.time, caught_up, side="right")] = True
    column = log.joints.index(joint)
    held &= ~np.isnan(log.position[:, column])
    held[0] = False  # a replay starts from it
    if not held.any():
        return log
    positions = log.position.copy()
    positions[held, column] = np.nan
    return replace(log, position=positions, masked=log.masked | {HELD: log.masked.get(HELD, 0) + int(held.sum())})
