"""Which entries of a LeRobot dataset's action and state are the target and the position of which joint."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow.parquet as pq

from servowarp.errors import ServowarpError, suggest
from servowarp.logs import names
from servowarp.logs.columns import Recogniser, spell
from servowarp.logs.formats import parquet
from servowarp.logs.formats.lerobot_info import Info
from servowarp.logs.formats.parquet import Entry
from servowarp.logs.joint_names import is_ignored, match_names
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import ANGLES, Key, NotALog

_COLUMNS = {
    "target": ("action", "actions"),
    "position": ("observation.state", "observation.states", "observation.qpos", "state"),
}
_SUFFIX = re.compile(r"(.+)[\W_]([^\W_]+)\W*")
_ANGLE_WORDS = ("pos", "position", "angle", "q")
_OTHER_WORDS = re.compile(
    "vel(ocity)?|speed|dq|acc|torque|tau|eff(ort)?|force|load|current|voltage|temp(erature)?|k[pd]"
)


class Angle(NamedTuple):
    entry: Entry
    unit: str | None = None


@dataclass
class Features:
    angles: dict[Key, Angle] = field(default_factory=dict)
    logged_as: dict[str, str] = field(default_factory=dict)
    """The dataset's name for each joint."""
    remarks: list[str] = field(default_factory=list)


def locate(file: pq.ParquetFile, info: Info, recogniser: Recogniser, options: ColumnOptions) -> Features:
    features, joints = Features(), list(recogniser.logged_as)
    labels = _labels(file, info, recogniser, options)
    if not any(name for role in ANGLES for name, _ in labels[role]) and not options.joint_names:
        labels = _in_the_models_order(labels, joints, options)
        features.remarks.append(f"its entries have no names, and were taken in the model's order: {', '.join(joints)}")
    angles = {role: _angles(labels[role], role, options, features.remarks) for role in ANGLES}
    matched = {role: _match(role, joints, angles[role], options) for role in ANGLES}
    _check_unmatched(joints, list(angles["target"]), matched["target"], features.remarks)

    for joint in filter(matched["target"].__contains__, joints):
        name = features.logged_as[joint] = matched["target"][joint]
        if (state := matched["position"].get(joint, name)) not in angles["position"]:
            raise ServowarpError(
                f"it commands {name!r}, and its state has only {', '.join(angles['position']):.400}; "
                f"give --column {joint}.position=NAME, or --ignore-joint {name}"
            )
        features.angles |= {(joint, "target"): angles["target"][name], (joint, "position"): angles["position"][state]}
    renamed = [f"{name} as {joint}" for joint, name in features.logged_as.items() if name != joint]
    if renamed:
        features.remarks.append(f"names were matched to the model's: {', '.join(renamed)}")
    return features


Labels = dict[str, list[tuple[str, Entry]]]
"""By role: each entry with its label, which is empty if it has none."""


def _labels(file: pq.ParquetFile, info: Info, recogniser: Recogniser, options: ColumnOptions) -> Labels:
    numeric = parquet.numeric_columns(file)
    labels: Labels = {role: [] for role in ANGLES}
    for role, usual in _COLUMNS.items():
        wanted = [options.columns[role]] if role in options.columns else usual
        # One column of lists, or else one for each part of the robot or each joint.
        whole = [name for name in wanted if name in numeric][:1]
        parts = {column: part for name in wanted for column in numeric if (part := _part(column, name))}
        for column in whole or parts:
            width = parquet.width_of(file, column) if numeric[column] else 1
            own = info.names_of(column)
            if width == 1 and column in parts:
                own = [parts[column]]
            labels[role] += [
                (own[place] if len(own) == width else "", Entry(column, place, width)) for place in range(width)
            ]
        if not labels[role]:  # columns named as in a CSV file
            matches = ((column, recogniser.recognise(column)) for column, is_list in numeric.items() if not is_list)
            labels[role] = [
                (_csv_label(column, *match, recogniser, options), Entry(column))
                for column, match in matches
                if match and match[0][0] and match[0][1] == role
            ]
        if not labels[role]:
            raise NotALog(
                f"it has no column {wanted[0]!r} of numbers; name it with --column {role}=NAME "
                f"(its columns are {', '.join(file.schema_arrow.names):.300})"
            )
    for role, other in (ANGLES, ANGLES[::-1]):  # often only one of the two has names
        if len(labels[role]) == len(labels[other]) and not any(name for name, _ in labels[role]):
            labels[role] = [(name, entry) for (name, _), (_, entry) in zip(labels[other], labels[role], strict=True)]
    return labels


def _part(column: str, whole: str) -> str:
    return column[len(whole) + 1 :] if column.startswith((f"{whole}.", f"{whole}/")) else ""


def _csv_label(column: str, key: Key, unit: str | None, recogniser: Recogniser, options: ColumnOptions) -> str:
    return column if spell(key) in options.columns else f"{recogniser.logged_as[key[0]]}.{unit or 'pos'}"


def _in_the_models_order(labels: Labels, joints: Sequence[str], options: ColumnOptions) -> Labels:
    actions, states = len(labels["target"]), len(labels["position"])
    if not actions == states == len(joints) or options.ignore_joints:
        raise ServowarpError(
            f"no meta/info.json names its {actions} actions and {states} state entries, and the model has "
            f"{len(joints)} joints to read; give each joint's place from 0, as in --joint-name {joints[0]}=0"
        )
    return {
        role: [(f"{joint}.pos", entry) for joint, (_, entry) in zip(joints, entries, strict=True)]
        for role, entries in labels.items()
    }


def _angles(labels: list[tuple[str, Entry]], role: str, options: ColumnOptions, remarks: list[str]) -> dict[str, Angle]:
    """By the joint's bare name, or by its place where it has none. Speeds and torques are left out."""
    angles, others = [], []
    for place, (label, entry) in enumerate(labels):
        name, unit = _bare(label or str(place))
        if _OTHER_WORDS.fullmatch(_split(label)[1]):
            others.append(label)
        elif not is_ignored(name, options) and not is_ignored(label, options):
            angles.append((name, Angle(entry, unit)))
    if repeated := [name for name, count in Counter(name for name, _ in angles).items() if count > 1]:
        raise ServowarpError(f"two of its {role}s are called {repeated[0]!r}; tell them apart in meta/info.json")
    if others and role == "target":
        remarks.append(f"these actions are not angles, and were not read: {', '.join(others):.300}")
    return dict(angles)


def _split(label: str) -> tuple[str, str]:
    """Without its last word, and that word."""
    parts = _SUFFIX.fullmatch(label)
    return (parts[1].rstrip(" ._"), parts[2].lower()) if parts else (label, "")


def _bare(label: str) -> tuple[str, str | None]:
    """The joint and the unit in a label such as `elbow.pos` or `elbow_position_deg`."""
    stem, word = _split(label)
    if unit := names.unit_of("position", word):
        label = stem
        stem, word = _split(label)
    return stem if word in _ANGLE_WORDS else label, unit


def _match(role: str, joints: Sequence[str], logged: Mapping[str, Angle], options: ColumnOptions) -> dict[str, str]:
    """The dataset's name for each joint that it has."""
    given = {}
    for joint in joints:
        column = options.columns.get(spell((joint, role)))
        if name := column or options.joint_names.get(joint):
            if found := match_names([_bare(name)[0]], logged):
                given[joint] = found.popitem()[1]
            elif column or role == "target":
                raise ServowarpError(f"it has no {role} called {name!r}; {suggest(name, logged)}")
    # A prefix is judged on all names, so that the few that are left do not seem to share one.
    taken = set(given.values())
    return {joint: name for joint, name in match_names(joints, logged).items() if name not in taken} | given


def _check_unmatched(joints: Sequence[str], logged: list[str], matched: Mapping[str, str], remarks: list[str]) -> None:
    strangers = [name for name in logged if name not in matched.values()]
    absent = [joint for joint in joints if joint not in matched]
    if strangers and absent:
        raise ServowarpError(
            f"it commands {', '.join(strangers):.600}, which the model lacks, and not the model's "
            f"{', '.join(absent):.600}; pair them as in --joint-name {absent[0]}={strangers[0]}, "
            f"or leave some out as in --ignore-joint {strangers[0]}"
        )
    if not matched:
        raise NotALog("it commands no joint's angle")
    if strangers:
        remarks.append(f"the model has no actuated joint {', '.join(strangers):.600}; those actions were not read")
