"""Which of a log's names is which joint of the model."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import takewhile

from servowarp.logs.names import words
from servowarp.logs.options import ColumnOptions

_GRIPPER = re.compile("gripper|jaw|finger", re.IGNORECASE)
_WRIST = re.compile("roll|pitch|yaw|rot", re.IGNORECASE)


def is_gripper(name: str) -> bool:
    """`gripper_roll` turns the hand, and grips nothing."""
    return bool(_GRIPPER.search(name)) and not _WRIST.search(name)


def is_ignored(name: str, options: ColumnOptions) -> bool:
    return any(name == pattern or re.fullmatch(pattern, name) for pattern in options.ignore_joints or ())


def match_names(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Their name for each of ours that has one.

    Case, separators and a closing `joint` do not count. Nor does a prefix such as `main_` on all names of one side:
    were it dropped from both, a left arm would pass for a right one.
    """
    (plain_ours, *short_ours), (plain_theirs, *short_theirs) = _spellings(ours), _spellings(theirs)
    sides = [(plain_ours, each) for each in (plain_theirs, *short_theirs)]
    sides += [(each, plain_theirs) for each in short_ours]
    matches = ({name: other[key] for key, name in one.items() if key in other} for one, other in sides)
    return max(({name: name for name in ours if name in theirs}, *matches), key=len)


def _spellings(names: Collection[str]) -> list[dict[str, str]]:
    """The names by their letters: whole, then without each further word that all of them start with."""
    parts = {name: words(re.sub(r"(?i)(?<=.)[\W_]joint$", "", name)) for name in names}
    places = zip(*(each[:-1] for each in parts.values()), strict=False)
    shared = len(list(takewhile(lambda place: len(set(place)) == 1, places)))
    spellings = []
    for start in range(shared + 1):
        keys = {name: "".join(each[start:]) for name, each in parts.items()}
        counts = Counter(keys.values())
        spellings.append({key: name for name, key in keys.items() if counts[key] == 1})
    return spellings
