"""A robot that was moved by hand. Its "targets" are copies of its positions, so they say nothing of a servo."""

import numpy as np

from servowarp.logs.table import Dataset, NotALog, Table

_MIN_MOVES = 10
_SMALLEST_MOVE = 1e-4  # in any unit: well above the tolerance of a copy


def refuse_if_moved_by_hand(run: Table, dataset: Dataset) -> None:
    """That is, if half of its moving joints were. A gripper counts only alone, as it often has a button of its own."""
    verdicts = {joint: _copies(run, joint) for joint in dataset.logged_as if (joint, "target") in run.series}
    moving = {joint: copies for joint, copies in verdicts.items() if copies is not None}
    judged = [copies for joint, copies in moving.items() if not dataset.is_gripper(joint)] or list(moving.values())
    if judged and 2 * sum(judged) >= len(judged):
        raise NotALog(
            "the robot was moved by hand: its targets are copies of its positions in the same or the next row, "
            "so there is no servo to fit; record while a leader arm, a script or a policy drives it"
        )
    run.remarks = run.remarks + [
        f"the target of {joint} is a copy of its position, and says nothing of its servo (give --ignore-joint {joint})"
        for joint, copies in moving.items()
        if copies
    ]


def _copies(run: Table, joint: str) -> bool | None:
    """None if the target hardly moves: at rest, a true servo sits on its target too."""
    target, position = run.series[joint, "target"].values, run.series[joint, "position"].values
    known = np.isfinite(target) & np.isfinite(position)
    target, position = target[known], position[known]
    rows = np.flatnonzero(np.abs(np.diff(target[:-1])) > _SMALLEST_MOVE) + 1
    if len(rows) < _MIN_MOVES:
        return None
    tolerance = 1e-6 * (1 + np.abs(target[rows]))
    return any((np.abs(target[rows] - position[rows + ahead]) <= tolerance).mean() >= 0.9 for ahead in (0, 1))
