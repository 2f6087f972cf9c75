"""What every format's reader returns: a file's numbers, with no unit converted and no sample checked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.joint_names import is_gripper
from servowarp.logs.log import Scale

Key = tuple[str, str]
"""(joint, role). The joint is empty on a bench, and for a column that serves all joints."""

TIME: Key = ("", "time")
ANGLES = ("position", "target")
MAX_SAMPLES = 5_000_000  # rows: 46 hours at 30 Hz


class NotALog(ServowarpError):
    """A broken or foreign file or run. It is skipped and named, and the others are read."""


def require_room(rows: int) -> None:
    if rows > MAX_SAMPLES:
        raise ServowarpError(f"the logs hold more than the limit of {MAX_SAMPLES:,} samples; use fewer")


def refuse_lfs_pointer(path: Path) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    with suppress(OSError), path.open("rb") as file:  # the reader says why a file cannot be opened
        if file.read(40).startswith(b"version https://git-lfs"):
            raise NotALog("a Git LFS pointer, and not the data; run `git lfs pull` in the clone")


class Series(NamedTuple):
    values: np.ndarray
    """NaN where a cell is empty, and infinite where it is unreadable."""
    unit: str | None = None


class Stated(NamedTuple):
    """A figure or a label that holds for a whole run."""

    value: float | str
    unit: str | None = None


@dataclass
class Table:
    series: dict[Key, Series]
    stated: dict[str, Stated] = field(default_factory=dict)
    """By role, from the file's header."""
    changes: dict[int, dict[str, Stated]] = field(default_factory=dict)
    """By row: what columns such as `kp` or `run` state from that row on."""
    row_joints: np.ndarray | None = None
    """Whose each row is, in a file with a row for each time and joint."""
    radians_expected: bool = False
    """The format defines angles as radians, so that taking them so needs no remark."""
    remarks: list[str] = field(default_factory=list)
    scales: dict[Key, Scale] = field(default_factory=dict)
    """Of a robot's angles, once they are found."""
    bounded: frozenset[str] = frozenset()
    """The joints whose servos work within one turn, so that no leap of theirs is a wrap."""

    def angles(self) -> dict[Key, Series]:
        return {key: series for key, series in self.series.items() if key[1] in ANGLES}

    def add_changes(self, role: str, column: Sequence[Stated | None]) -> None:
        """Note where a column of figures or labels changes. An empty cell repeats the one above it."""
        last = None
        for row, value in enumerate(column):
            if value is not None and value != last:
                self.changes.setdefault(row, {})[role] = last = value


@dataclass
class Dataset:
    """The runs of a LeRobot dataset or of one file. A robot's share their scales."""

    path: Path
    name: str
    runs: dict[str, Table]
    """By what follows the dataset's name in theirs, such as `, episode 3`."""
    logged_as: dict[str, str]
    """The dataset's name for each of the model's joints that it has. Empty on a bench."""
    robot_type: str | None = None
    is_lerobot: bool = False

    def is_gripper(self, joint: str) -> bool:
        """By either name."""
        return is_gripper(joint) or is_gripper(self.logged_as[joint])
