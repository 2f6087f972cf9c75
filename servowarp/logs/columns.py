"""Which column is which: `Goal Position (deg)` on a bench; `knee_target` or `action.knee` on a robot."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from servowarp.errors import ServowarpError, suggest
from servowarp.logs import names
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import ANGLES, TIME, Key, NotALog

JOINT_ROLES = (*ANGLES, "enabled", "volts", "current")
ROW_JOINT: Key = ("", "joint")
# LeRobot's words, and a joint's bare name.
_BESIDE_A_JOINT = {"action": "target", "actionpos": "target", "": "position"} | dict.fromkeys(
    ("state", "observation", "observationpos", "observationstate", "observationstatepos"), "position"
)


class Column(NamedTuple):
    place: int
    unit: str | None


def spell(key: Key) -> str:
    """As the options name it: `time` or `knee.target`."""
    return ".".join(filter(None, key))


class Recogniser:
    """Reads column names. `joints` are a robot's, or None on a bench."""

    def __init__(self, options: ColumnOptions, joints: Sequence[str] | None) -> None:
        self.joints = joints
        self.logged_as = {joint: options.joint_names.get(joint, joint) for joint in joints or ()}
        owners = ["", *self.logged_as]
        valid = [TIME, ("", "run"), *itertools.product(owners, JOINT_ROLES), *([ROW_JOINT] if joints else [])]
        self._chosen = dict(zip(_keys("--column", options.columns, valid), options.columns.values(), strict=True))
        _keys(
            "--flip", options.flip or (), [*itertools.product(owners, ANGLES), *((joint, "") for joint in owners[1:])]
        )
        # Longest first, so that `left_hip_yaw_target` is not taken for `hip_yaw`.
        spellings = ((names.words(name), joint) for joint, name in self.logged_as.items())
        self._spellings = sorted(spellings, key=lambda each: -len(each[0]))
        self._seen: dict[str, tuple[Key, str | None] | None] = {}

    def recognise(self, name: str) -> tuple[Key, str | None] | None:
        """A column's key and unit."""
        if name not in self._seen:
            self._seen[name] = self._match(name)
        return self._seen[name]

    def count_required(self, heading: Sequence[str]) -> int:
        """How many times, targets and positions a row names. A header names at least three."""
        keys = {match[0] for name in heading if (match := self.recognise(name))}
        return sum(key == TIME or key[1] in ANGLES for key in keys)

    def locate(self, heading: Sequence[str]) -> dict[Key, Column]:
        """The columns to read. Every joint among them has a target and a position."""
        matches = [(place, match) for place, name in enumerate(heading) if (match := self.recognise(name))]
        columns = {key: Column(place, unit) for place, (key, unit) in reversed(matches)}
        listed = f"its columns are {', '.join(heading):.300}"
        _require(columns, [TIME] if self.joints else [TIME, ("", "position"), ("", "target")], listed)
        if absent := [name for key, name in self._chosen.items() if key not in columns]:
            raise ServowarpError(f"it has no column {absent[0]!r}; {listed}")
        for place, (key, _) in matches:
            if (first := columns[key].place) != place and key[1] != "temperature":  # no fit depends on that one
                mend = "rename one" if key[1] in names.PER_RUN else f"give --column {spell(key)}=NAME"
                raise ServowarpError(f"{heading[first]!r} and {heading[place]!r} could both be {spell(key)}; {mend}")
        return _of_robot(columns, self.joints, listed) if self.joints else columns

    def unread(self, heading: Sequence[str], columns: Mapping[Key, Column]) -> list[str]:
        """A remark on a robot's other columns, since they may be joints under names that the model lacks."""
        read = {column.place for column in columns.values()}
        others = [name for place, name in enumerate(heading) if name and place not in read]
        return [f"these columns were not read: {', '.join(others):.300}"] if others and self.joints else []

    def _match(self, name: str) -> tuple[Key, str | None] | None:
        parts = names.words(name)
        if not parts:
            return None
        for key, given in self._chosen.items():
            if parts == names.words(given):
                return key, names.unit_of(key[1], parts[-1])
        for spelling, joint in self._spellings:
            for start in range(len(parts) - len(spelling) + 1):
                if parts[start : start + len(spelling)] == spelling:
                    role, unit = _role_beside_a_joint(parts[:start] + parts[start + len(spelling) :])
                    if role and (joint, role) not in self._chosen:
                        return (joint, role), unit
        role, unit = names.role_of(name)
        if self.joints and "".join(parts) in ("joint", "jointname"):
            role = "joint"
        if not role or ("", role) in self._chosen or (self.joints and role in names.PENDULUM):
            return None
        return ("", role), unit


def _keys(option: str, spellings: Iterable[str], valid: Iterable[Key]) -> list[Key]:
    known = {spell(key): key for key in valid}
    for spelling in spellings:
        if spelling not in known:
            raise ServowarpError(f"{option}: {spelling!r} is no column of such a log; {suggest(spelling, known)}")
    return [known[spelling] for spelling in spellings]


def _role_beside_a_joint(parts: list[str]) -> tuple[str, str | None]:
    role, unit = names.role_of(" ".join(parts))
    if not role:
        unit = names.unit_of("position", parts[-1]) if parts else None
        role = _BESIDE_A_JOINT.get("".join(parts[:-1] if unit else parts), "")
    role = "volts" if role == "voltage" else role
    return (role, unit) if role in JOINT_ROLES else ("", None)


def _require(columns: Mapping[Key, Column], keys: Iterable[Key], listed: str) -> None:
    for key in keys:
        if key not in columns:
            raise NotALog(f"it has no {key[1]} column; name it with --column {key[1]}=NAME ({listed})")


def _of_robot(columns: dict[Key, Column], joints: Sequence[str], listed: str) -> dict[Key, Column]:
    if all(("", role) in columns for role in ANGLES):
        if ROW_JOINT in columns:
            return {key: column for key, column in columns.items() if not key[0]}
        if len(joints) == 1:
            columns = columns | {(joints[0], role): columns["", role] for role in ANGLES}
    logged = [joint for joint in joints if any((joint, role) in columns for role in ANGLES)]
    if not logged:
        raise NotALog(
            f"no column belongs to a joint of the robot; expected names such as {joints[0]}_target and "
            f"{joints[0]}_position, --joint-name {joints[0]}=NAME or --column {joints[0]}.target=NAME. "
            f"Is --robot right? ({listed})"
        )
    for joint, role in itertools.product(logged, ANGLES):
        if (joint, role) not in columns:
            raise ServowarpError(
                f"it has no {role} for {joint!r}; name it with --column {joint}.{role}=NAME ({listed})"
            )
    return {
        (joint, role): column
        for (joint, role), column in columns.items()
        if joint in logged or (not joint and role not in (*ANGLES, "joint"))
    }
