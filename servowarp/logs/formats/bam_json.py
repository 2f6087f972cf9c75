"""BAM's JSON logs, raw or processed."""

from pathlib import Path
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.files import read_table
from servowarp.logs import cells, names
from servowarp.logs.log import LogOptions, NotALog, Recording


def read_json(path: Path, options: LogOptions) -> list[Recording]:
    try:
        table = {key.lower(): value for key, value in read_table(path).items()}
    except ServowarpError as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise NotALog(cause.replace("not valid JSON", "truncated or not valid JSON")) from None
    entries = table.get("entries")
    if not isinstance(entries, list) or not entries:
        raise NotALog('not a BAM log: it has no list of "entries"')
    entries = [entry if isinstance(entry, dict) else {} for entry in entries]

    recording = Recording(path.name, {}, {}, {})
    for key in dict.fromkeys(key for entry in entries for key in entry):
        role, unit = names.recognise(key, options.columns) or ("", None)
        role = "volts" if role == "voltage" else role
        if role in names.SERIES:
            _add_series(recording, role, unit, key, [entry.get(key) for entry in entries])
    if "time" not in recording.series and "dt" in table:
        recording.series["time"] = np.arange(len(entries)) * cells.number(table["dt"])
    if missing := [role for role in names.REQUIRED if role not in recording.series]:
        raise NotALog(f"its entries hold no {missing[0]}; name the key with --column {missing[0]}=NAME")

    for key, value in table.items():
        role, unit = names.recognise(key, {}) or ("", None)
        if value is None or role not in names.FIGURES | names.LABELS:
            continue
        figure = str(value) if role in names.LABELS else cells.number(value)
        if role in names.FIGURES and (isinstance(value, bool) or np.isnan(figure)):
            raise ServowarpError(f"{key} is {value!r:.40}, which is not a number")
        if recording.header.setdefault(role, figure) != figure:
            raise ServowarpError(f"{role} is given twice, as {recording.header[role]} and as {figure}")
        if unit:
            recording.units[role] = unit
    return [recording]


def _add_series(recording: Recording, role: str, unit: str | None, key: str, values: list[Any]) -> None:
    if role in recording.series:
        raise ServowarpError(f"{key!r} and another key could both be the {role}; give --column {role}=NAME")
    dated = cells.dates(values) if role == "time" else None
    recording.series[role] = cells.numbers(values) if dated is None else dated
    if unit := (unit if dated is None else "s"):
        recording.units[role] = unit
