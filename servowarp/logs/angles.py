"""What goes wrong with an encoder's angles: dropouts, wrapping round a turn, and the opposite sign. All in rad."""

import itertools
from math import pi, tau

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LONGEST_SPIKE = 3  # samples
LONGEST_LAG = 0.25  # s by which a servo may trail its target
_NEAR = pi / 2


def _within_half_a_turn(angles: np.ndarray) -> np.ndarray:
    return angles - tau * np.round(angles / tau)


def find_dropouts(position: np.ndarray, target: np.ndarray, period: float) -> np.ndarray:
    """Readings that no joint could have reached: short spikes, and jumps to ±π. They are `period` s apart."""
    reach = 0.1 + 10.0 * period  # between two samples
    lost = np.zeros(len(position), dtype=bool)
    steps = np.diff(position)
    turns = np.round(steps / tau) * (np.abs(_within_half_a_turn(steps)) < _NEAR)
    position = position - tau * np.append(0, np.cumsum(turns))
    steps = np.abs(np.diff(position))
    if steps.max() <= reach:
        return lost

    moves_elsewhere = False
    for rows in np.split(np.arange(len(position)), np.flatnonzero(steps > 3 * reach) + 1):
        if np.abs(_within_half_a_turn(position[rows] - pi)).max() < 0.01:
            is_commanded = np.abs(_within_half_a_turn(target[rows] - pi)) < reach
            lost[rows] = is_commanded.mean() < 0.5
        else:
            moves_elsewhere |= len(rows) > LONGEST_SPIKE
    lost &= moves_elsewhere  # or else the joint rests at π

    rest = position[~lost]
    windows = sliding_window_view(np.pad(rest, LONGEST_SPIKE, mode="reflect"), 2 * LONGEST_SPIKE + 1)
    lost[~lost] = np.abs(_within_half_a_turn(rest - np.median(windows, axis=1))) > reach
    if _sets_off(position[: 2 * LONGEST_SPIKE + 1], target[LONGEST_SPIKE]):
        lost[:LONGEST_SPIKE] = False
    return lost


def _sets_off(position: np.ndarray, target: float) -> bool:
    """Whether the first readings race to the target. Wrong ones would come right in a single step."""
    *_, second, largest = np.sort(np.diff(position) * np.sign(target - position[0]))
    return bool(0 < largest < 4 * second and abs(position[-1] - position[0]) > largest)


def unwrap(position: np.ndarray, target: np.ndarray, enabled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Position and target in one turn's frame, free of wraps. Either may be NaN in any row, but not in all."""
    position, target = position.copy(), target.copy()
    read, sent = np.flatnonzero(~np.isnan(position)), np.flatnonzero(~np.isnan(target))
    steps = np.diff(position[read])
    if np.abs(steps).max() > tau - _NEAR:
        position[read[1:]] -= tau * np.cumsum(np.round(steps / tau))

    # A target acts until the next one, so it is judged by where the joint is just before that.
    until = np.append(sent[1:] - 1, len(target) - 1)
    reached = np.interp(until, read, position[read])
    turns = _target_turns(target[sent], np.where(enabled[until], reached, np.nan))
    target[sent] += tau * turns

    start = position[read[0]]
    if turns.min() < turns.max():
        shift = round(start / tau)
    else:  # keep the target's own count, unless it is one that calls -10° 350°
        start -= tau * turns[0]
        shift = turns[0] + (round(start / tau) if tau - _NEAR < abs(start) < tau + _NEAR else 0)
    return position - tau * shift, target - tau * shift


def _target_turns(target: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The whole turns to add to each target. A target may truly leap, so the way that the joint went decides."""
    steps = np.diff(target)
    # Targets that span over a turn wrap only if they come from an unsigned register, which spans many.
    leap = 1.0 if np.ptp(target) < tau + 0.01 else 8 * tau
    edges = [0, *(np.flatnonzero(np.abs(steps) > leap) + 1), len(target)]
    errors = position - target
    turns = np.zeros(len(target))
    for start, end in itertools.pairwise(edges):
        if start:
            step = steps[start - 1]
            is_seam = abs(_within_half_a_turn(step)) < 0.25 or abs(step) > 8 * tau
            turns[start:end] = turns[start - 1] - (round(step / tau) if is_seam else 0)
        known = errors[start:end][~np.isnan(errors[start:end])]
        if not len(known) or (start == 0 and abs(known[0]) < _NEAR):
            continue
        settled = np.median(known[3 * len(known) // 4 :])
        carried = tau * turns[start]
        is_on_its_way = start > 0 and abs(settled - carried) < abs(known[0] - carried) - 0.1
        if abs(_within_half_a_turn(settled)) < _NEAR and not is_on_its_way:
            turns[start:end] = round(settled / tau)
    return turns


def opposes(time: np.ndarray, position: np.ndarray, target: np.ndarray) -> bool:
    """Whether the position follows the target's mirror image, and not the target at any lag.

    The position is NaN where it says nothing of that, as with torque off. A stalled joint follows neither.
    """
    known = ~np.isnan(position)
    times, position, commanded = time[known], position[known], target[known]
    if len(position) < 20 or np.dot(position - position.mean(), commanded - commanded.mean()) >= 0:
        return False
    motion = commanded.std()
    lagged = [np.interp(times - lag, time, target) for lag in np.linspace(0, LONGEST_LAG, 11)]
    as_read = min((each - position).std() for each in lagged)
    mirrored = min((each + position).std() for each in lagged)
    return bool(motion > 0.02 and mirrored < 0.7 * motion and as_read > motion)
