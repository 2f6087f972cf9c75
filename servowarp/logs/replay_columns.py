"""Which column of a robot's log is whose: `knee_target`, `Goal Position knee (deg)`, `action.knee` and so on."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from servowarp.errors import ServowarpError, suggest
from servowarp.logs import names
from servowarp.logs.formats import csv as from_csv

Key = tuple[str, str]
"""(joint, role). The joint is empty for a column that serves all."""

_ROLES = ("time", "target", "position", "enabled")
# LeRobot's words, and a joint's bare name.
_MORE = {"action": "target", "actionpos": "target", "": "position"} | dict.fromkeys(
    ("state", "observation", "observationpos", "observationstate", "observationstatepos"), "position"
)


@dataclass
class Column:
    place: int
    unit: str | None


def locate_columns(
    lines: Sequence[str], joints: Sequence[str], chosen: Mapping[str, str]
) -> tuple[int, str, dict[Key, Column], list[str]]:
    """The header's line and delimiter, its columns, and remarks on what is not read."""
    valid = ["time", "joint", "enabled", "target", "position", *(f"{j}.{role}" for j in joints for role in _ROLES[1:])]
    if unknown := [key for key in chosen if key not in valid]:
        raise ServowarpError(f"--column: {unknown[0]!r} is no column of this robot's log; {suggest(unknown[0], valid)}")
    spelt = sorted(((names.words(joint), joint) for joint in joints), key=lambda pair: -len(pair[0]))
    candidates = []
    for (index, line), delimiter in itertools.product(enumerate(lines[: from_csv.MAX_TITLE_LINES]), ",;\t| "):
        if delimiter == " " and any(other in line for other in ",;\t|"):  # then its spaces lie within names
            continue
        for row in from_csv.split_rows(line[:20_000], delimiter):
            found = [_recognise(cell, spelt, chosen) for cell in row]
            keys = {match[0] for match in found if match}
            candidates.append(((("", "time") in keys, len(keys), -index), delimiter, row, found))
    if not candidates:
        raise ServowarpError("it is empty")
    (_, _, above), delimiter, heading, found = max(candidates, key=lambda candidate: candidate[0])

    columns: dict[Key, Column] = {}
    for place, match in enumerate(found):
        if match and match[0] in columns:
            name = ".".join(filter(None, match[0]))
            raise ServowarpError(
                f"{heading[columns[match[0]].place]!r} and {heading[place]!r} could both be {name}; "
                f"give --column {name}=NAME"
            )
        if match:
            columns[match[0]] = Column(place, match[1])
    listed = f"its columns are {', '.join(heading):.300}"
    if missing := [name for key, name in chosen.items() if _key(key) not in columns]:
        raise ServowarpError(f"it has no column {missing[0]!r}; {listed}")
    columns = _complete(columns, joints, listed)
    unread = [name for place, name in enumerate(heading) if name and place not in {c.place for c in columns.values()}]
    return -above, delimiter, columns, [f"these columns were not read: {', '.join(unread):.300}"] * bool(unread)


def _key(spelling: str) -> Key:
    joint, _, role = spelling.rpartition(".")
    return joint, role


def _recognise(
    name: str, joints: Sequence[tuple[list[str], str]], chosen: Mapping[str, str]
) -> tuple[Key, str | None] | None:
    """`joints` come longest first, so that `left_hip_yaw_target` is not taken for `hip_yaw`."""
    parts = names.words(name)
    if not parts:
        return None
    for key, given in chosen.items():
        if parts == names.words(given):
            return _key(key), names.unit_of(_key(key)[1], parts[-1])
    for spelling, joint in [*joints, ([], "")]:
        for start in range(len(parts) - len(spelling) + 1 if spelling else 1):
            if parts[start : start + len(spelling)] == spelling:
                role, unit = _role(parts[:start] + parts[start + len(spelling) :], bool(joint))
                if role and ".".join(filter(None, (joint, role))) not in chosen:
                    return (joint, role), unit
    return None


def _role(parts: list[str], of_joint: bool) -> tuple[str, str | None]:
    if not of_joint and "".join(parts) in ("joint", "jointname"):
        return "joint", None
    role, unit = names.recognise(" ".join(parts), {}) or ("", None)
    if not role and of_joint:
        unit = names.unit_of("position", parts[-1]) if parts else None
        role = _MORE.get("".join(parts[:-1] if unit else parts), "")
    return (role, unit) if role in _ROLES[of_joint:] else ("", None)


def _complete(columns: dict[Key, Column], joints: Sequence[str], listed: str) -> dict[Key, Column]:
    """Only the columns that will be read, once every joint in them has both of its own."""
    if ("", "time") not in columns:
        raise ServowarpError(f"it has no time column; name it with --column time=NAME ({listed})")
    if {("", "target"), ("", "position")} <= columns.keys():
        if ("", "joint") in columns:
            return {key: column for key, column in columns.items() if not key[0]}
        if len(joints) == 1:
            return {(joints[0] * (role != "time"), role): column for (_, role), column in columns.items()}
    columns = {key: column for key, column in columns.items() if key[0] or key[1] in ("time", "enabled")}
    logged = [joint for joint in joints if (joint, "target") in columns or (joint, "position") in columns]
    if not logged:
        raise ServowarpError(
            f"no column belongs to a joint of the robot; expected names such as {joints[0]}_target and "
            f"{joints[0]}_position, or --column {joints[0]}.target=NAME. Is --robot right? ({listed})"
        )
    for joint, role in itertools.product(logged, ("target", "position")):
        if (joint, role) not in columns:
            raise ServowarpError(
                f"it has no {role} for {joint!r}; name it with --column {joint}.{role}=NAME ({listed})"
            )
    return columns
