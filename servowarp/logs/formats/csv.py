"""CSV logs, as people log or export them. A file may hold several runs."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.files import read_text
from servowarp.logs import cells, names
from servowarp.logs.log import LogOptions, NotALog, Recording

MAX_TITLE_LINES = 100
_FIGURE_IN_TITLE = re.compile(r"[#\s]*([^:=]+?)\s*[:=]\s*(.+)")
_NUMBER_AND_UNIT = re.compile(r"(.*\d)\s*([^\W\d]*)")
# A change in any of these starts a new run. A voltage column may be a measurement, so it does not.
_PER_RUN = (names.FIGURES | names.LABELS).keys() - {"voltage"}


def read_csv(path: Path, options: LogOptions) -> list[Recording]:
    try:
        lines = read_text(path).split("\n")
    except ServowarpError as error:
        raise NotALog(str(error).removeprefix(f"{path}: ")) from None
    start, delimiter = _find_header(lines, options)
    heading, rows = read_rows(lines[start:], delimiter)
    places, units = _locate_columns(heading, options)
    if rows and not any(map(str.isdigit, "".join(rows[0]))):  # a row of units under the names
        for role, place in places.items():
            if unit := names.unit_of(role, "".join(rows[0][place : place + 1])):
                units[role] = unit
                rows[0][place] = ""
        rows = rows[1:]
    if not rows:
        raise NotALog("it has a header but no rows")
    if 2 * sum(any(row[len(heading) :]) for row in rows) > len(rows):
        raise ServowarpError(
            "its rows have more cells than its header; with decimal commas, separate the cells by semicolons"
        )

    # A row of the wrong width is cut off or run together with the next: none of its cells can be trusted.
    width = min(len(heading), int(np.median([len(row) for row in rows])))
    columns = {
        role: [row[place] if len(row) >= width > place and not any(row[len(heading) :]) else "" for row in rows]
        for role, place in places.items()
    }
    titles = _read_titles(lines[:start], delimiter, units)
    numeric = [column for role, column in columns.items() if role not in names.LABELS]
    numeric.append([cell for role, cell in titles.items() if role in names.FIGURES])
    decimal = options.decimal or cells.decimal_mark(itertools.chain(*numeric))

    if "voltage" in columns and "volts" not in columns and len(set(columns["voltage"]) - {""}) > 1:
        columns["volts"] = columns.pop("voltage")
        units |= {"volts": units.pop("voltage")} if "voltage" in units else {}
    series = {role: cells.numbers(columns[role], decimal) for role in names.SERIES if role in columns}
    if (dated := cells.dates(columns["time"])) is not None:
        series["time"], units["time"] = dated, "s"

    runs = _find_runs({role: column for role, column in columns.items() if role not in series}, len(rows))
    return [
        Recording(
            name=path.name if len(runs) == 1 else f"{path.name}, run {index + 1}",
            series={role: values[part] for role, values in series.items()},
            header={role: _figure(role, cell, decimal) for role, cell in (titles | figures).items()},
            units=units,
        )
        for index, (part, figures) in enumerate(runs)
    ]


def split_rows(text: str, delimiter: str) -> list[list[str]]:
    """The rows that are not empty."""
    try:
        table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return [stripped for row in table if any(stripped := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise NotALog(f"not valid CSV: {error}") from None


def read_rows(lines: Sequence[str], delimiter: str) -> tuple[list[str], list[list[str]]]:
    """The header and its rows. Repeated headers and comments go; a full row that starts with "#N/A" is a sample."""
    heading, *rows = split_rows("\n".join(lines), delimiter)
    return heading, [
        row for row in rows if row != heading and not (row[0].startswith("#") and len(row) != len(heading))
    ]


def _find_header(lines: list[str], options: LogOptions) -> tuple[int, str]:
    """The line that names the columns, and its delimiter."""
    nearest: tuple[set[str], list[str]] = (set(), [])
    for (index, line), delimiter in itertools.product(enumerate(lines[:MAX_TITLE_LINES]), ",;\t| "):
        for row in split_rows(line[:10_000], delimiter):
            found = {match[0] for cell in row if (match := names.recognise(cell, options.columns))}
            found &= set(names.REQUIRED)
            if len(found) == len(names.REQUIRED):
                return index, delimiter
            if len(found) > len(nearest[0]):
                nearest = (found, row)
    missing = next(role for role in names.REQUIRED if role not in nearest[0])
    among = f" among {', '.join(nearest[1]):.200}" if nearest[0] else ""
    raise NotALog(f"it has no {missing} column{among}; name it with --column {missing}=NAME")


def _locate_columns(heading: list[str], options: LogOptions) -> tuple[dict[str, int], dict[str, str]]:
    places: dict[str, int] = {}
    units = {}
    for place, name in enumerate(heading):
        role, unit = names.recognise(name, options.columns) or ("", None)
        if role in places:
            mend = f"give --column {role}=NAME" if role in names.SERIES else "rename one"
            raise ServowarpError(f"{heading[places[role]]!r} and {name!r} could both be the {role}; {mend}")
        if role:
            places[role] = place
        if unit:
            units[role] = unit
    if missing := [name for role, name in options.columns.items() if role not in places]:
        raise ServowarpError(f"it has no column {missing[0]!r}; its columns are {', '.join(heading):.200}")
    return places, units


def _read_titles(lines: list[str], delimiter: str, units: dict[str, str]) -> dict[str, str]:
    """Figures above the header, such as `# mass: 490 g` or `kp;32`. Their units are added to `units`."""
    figures = {}
    for line in lines:
        match = _FIGURE_IN_TITLE.fullmatch(line.strip(f'{delimiter}" '))
        pair = match.groups() if match else [cell for row in split_rows(line, delimiter) for cell in row if cell]
        role, unit = (len(pair) == 2 and names.recognise(pair[0], {})) or ("", None)
        if role in names.FIGURES | names.LABELS:
            figures[role] = pair[1]
            parts = _NUMBER_AND_UNIT.fullmatch(pair[1])
            if parts and (suffix := names.unit_of(role, parts[2])):
                figures[role], unit = parts[1], suffix
            if unit:
                units.setdefault(role, unit)
    return figures


def _find_runs(columns: dict[str, list[str]], count: int) -> list[tuple[slice, dict[str, str]]]:
    """Each run's rows and figures. An empty cell repeats the one above it."""
    starts: list[int] = [0]
    figures: list[dict[str, str]] = [{}]
    for row in range(count):
        here = {role: column[row] for role, column in columns.items() if column[row]}
        if any(figures[-1].get(role, cell) != cell for role, cell in here.items() if role in _PER_RUN):
            starts.append(row)
            figures.append(dict(figures[-1]))
        figures[-1].update(here)
    return [(slice(*ends), run) for ends, run in zip(itertools.pairwise([*starts, count]), figures, strict=True)]


def _figure(role: str, cell: str, decimal: str) -> float | str:
    if role in names.LABELS:
        return cell
    if np.isnan(value := cells.number(cell, decimal)):
        raise ServowarpError(f"{role} is {cell!r:.40}, which is not a number")
    return value
