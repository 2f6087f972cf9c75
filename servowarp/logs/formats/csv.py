"""CSV logs, as people log or export them."""

import csv
import io
import math
import re
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.files import read_text
from servowarp.logs import cells, names
from servowarp.logs.columns import ROW_JOINT, Recogniser
from servowarp.logs.formats.csv_sections import Section, read_sections
from servowarp.logs.log import Log
from servowarp.logs.options import ColumnOptions
from servowarp.logs.table import Key, NotALog, Stated, Table

_REQUIRED = ("time", "position", "target")
_NUMBER_AND_UNIT = re.compile(r"(.*\d)\s*([^\W\d]*)")


def read(path: Path, recogniser: Recogniser, options: ColumnOptions) -> list[Table]:
    try:
        text = read_text(path)
    except ServowarpError as error:
        raise NotALog(str(error).removeprefix(f"{path}: ")) from None
    sections = read_sections(text, recogniser)
    columns = [_Columns(section, recogniser) for section in sections]
    samples = "\n".join(
        "\n".join(column) for each in columns for key, column in each.texts.items() if key[1] in names.SERIES
    )
    decimal = options.decimal or cells.decimal_mark(samples)
    figures = [text for section in sections for role, (text, _) in section.titles.items() if role in names.FIGURES]
    proofs = cells.proven_marks(samples) or cells.proven_marks("\n".join(figures))
    reader = _StatedReader(options.decimal, "\n".join(proofs.values()))
    return [_table(section, each, decimal, reader) for section, each in zip(sections, columns, strict=True)]


class _Columns:
    """The cells and the unit of each column of a section that is read."""

    def __init__(self, section: Section, recogniser: Recogniser) -> None:
        located = recogniser.locate(section.heading)
        rows = _whole_rows(section, needed=max(located[key].place for key in located if key[1] in _REQUIRED) + 1)
        self.remarks = recogniser.unread(section.heading, located)
        self.texts: dict[Key, list[str]] = {}
        self.units: dict[Key, str | None] = {}
        for key, (place, unit) in located.items():
            self.texts[key] = [row[place].strip() for row in rows]
            self.units[key] = names.unit_of(key[1], "".join(section.units[place : place + 1])) or unit
        supply, measured = ("", "voltage"), ("", "volts")
        if len(set(self.texts.get(supply, ())) - {""}) > 1 and measured not in self.texts:
            self.texts[measured], self.units[measured] = self.texts.pop(supply), self.units.pop(supply)


def _whole_rows(section: Section, needed: int) -> list[list[str]]:
    """Rows as wide as the header. One that is cut off, or run together with the next, is emptied."""
    width, rows = len(section.heading), section.rows
    if set(map(len, rows)) == {width}:
        return rows
    usual = min(width, max(needed, median_high(map(len, rows))))
    whole = [len(row) >= usual and not any(row[width:]) for row in rows]
    if 2 * sum(whole) < len(rows):
        raise ServowarpError(
            f"most rows do not have the header's {width} cells; with decimal commas, separate the cells by semicolons"
        )
    empty = [""] * width
    return [row + empty[len(row) :] if fits else empty for row, fits in zip(rows, whole, strict=True)]


class _StatedReader:
    """Reads figures and labels. A spreadsheet leaves titles as they were typed, so each may have its own mark."""

    def __init__(self, decimal: str | None, proofs: str) -> None:
        self._decimal, self._proofs = decimal, proofs

    def __call__(self, role: str, text: str, unit: str | None) -> Stated:
        if role in names.LABELS:
            return Stated(text)
        digits = text
        if (parts := _NUMBER_AND_UNIT.fullmatch(text)) and (suffix := names.unit_of(role, parts[2])):
            digits, unit = parts[1], suffix
        own = next(iter(cells.proven_marks(digits)), None)
        if not own and not self._decimal and re.search(r"\d[.,]\d", digits):
            own = cells.decimal_mark(f"{digits}\n{self._proofs}")
        value = cells.number(digits, own or self._decimal or ".")
        return Stated(value if math.isfinite(value) else text, unit)


def _table(section: Section, columns: _Columns, decimal: str, read_stated: _StatedReader) -> Table:
    table = Table({}, {role: read_stated(role, *title) for role, title in section.titles.items()})
    table.remarks = columns.remarks
    for key, texts in columns.texts.items():
        role, unit = key[1], columns.units[key]
        if key == ROW_JOINT:
            table.row_joints = np.array(texts, dtype=object)
        elif role in names.SERIES:
            table.series[key] = cells.series(role, texts, unit, decimal)
        else:
            values = {text: read_stated(role, text, unit) for text in dict.fromkeys(texts) if text}
            table.add_changes(role, list(map(values.get, texts)))
    return table


def text_of(log: Log, stated: dict[str, Any]) -> str:
    channels = {
        "target_rad": log.target,
        "position_rad": log.position,
        "torque_enable": log.enabled.astype(int),
        "input_volts_v": log.voltage,
        "current_a": log.current,
        "temperature": log.temperature,
    }
    columns = {"time_s": log.time.tolist()}
    for name, values in channels.items():
        if values is not None:
            for joint, column in zip(log.joints, values.T.tolist(), strict=True):
                columns[name if log.pendulum else f"{joint}_{name}"] = [None if math.isnan(v) else v for v in column]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([f"# {key}: {' '.join(str(value).split())}"] for key, value in stated.items() if value is not None)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()
