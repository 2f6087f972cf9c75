"""Numbers, switches and dates as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from servowarp.errors import ServowarpError

_SWITCHES = dict.fromkeys(("true", "yes", "on", "t", "y", "wahr", "vrai"), "1") | dict.fromkeys(
    ("false", "no", "off", "f", "n", "falsch", "faux"), "0"
)
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")
_GROUPED = {mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^{mark}\d]\d*)?") for mark in ".,"}
_OTHER = {".": ",", ",": "."}
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:", re.IGNORECASE)


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that a file's numbers prove to be the decimal one."""
    proofs: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for cell in cells:
        mark = "," if cell.rfind(",") > cell.rfind(".") else "."
        if mark not in proofs and mark in cell and _NUMBER.fullmatch(cell):
            (doubtful if _GROUPED[mark].fullmatch(cell) else proofs).setdefault(mark, cell)
    if len(proofs) == 2:
        raise ServowarpError(
            f"numbers are written both as {proofs['.']} and as {proofs[',']}; use one decimal mark throughout"
        )
    for mark, cell in doubtful.items():
        if mark not in proofs:
            raise ServowarpError(
                f"the {mark!r} in {cell} may mark decimals or thousands; give --decimal . or --decimal ,"
            )
    return next(iter(proofs), ".")


def number(cell: object, decimal: str = ".") -> float:
    """NaN for whatever is not a finite number or a switch."""
    if isinstance(cell, str):
        cell = _SWITCHES.get(cell.strip().lower(), cell).replace("−", "-")
        if _OTHER[decimal] in cell:
            if not _GROUPED[_OTHER[decimal]].fullmatch(cell):
                return math.nan
            cell = cell.replace(_OTHER[decimal], "")
        cell = cell.replace(",", ".")
    try:
        value = float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return value if math.isfinite(value) else math.nan


def numbers(cells: Sequence[object], decimal: str = ".") -> np.ndarray:
    return np.array([number(cell, decimal) for cell in cells], dtype=float)


def dates(cells: Sequence[object]) -> np.ndarray | None:
    """Seconds for a column of ISO dates and times, or None for any other column."""
    if not any(isinstance(cell, str) and _DATE.match(cell) for cell in cells[:20]):
        return None
    return np.array([_seconds(str(cell)) for cell in cells])


def _seconds(cell: str) -> float:
    try:
        moment = datetime.fromisoformat(cell.upper().removesuffix(" UTC"))
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
