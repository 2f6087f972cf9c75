"""What every format's reader returns: a file's numbers, with no unit converted and no sample checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from servowarp.errors import ServowarpError

Key = tuple[str, str]
"""(joint, role). The joint is empty on a bench, and for a column that serves all joints."""

TIME: Key = ("", "time")


class NotALog(ServowarpError):
    """A broken or foreign file or run. It is skipped and named, and the others are read."""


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

    def add_changes(self, role: str, column: Sequence[Stated | None]) -> None:
        """Note where a column of figures or labels changes. An empty cell repeats the one above it."""
        last = None
        for row, value in enumerate(column):
            if value is not None and value != last:
                self.changes.setdefault(row, {})[role] = last = value
