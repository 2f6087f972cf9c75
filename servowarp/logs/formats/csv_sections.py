"""The parts of a CSV file: its header, the titles above it, and its rows. Joined files have several of each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from servowarp.errors import ServowarpError
from servowarp.logs import names
from servowarp.logs.columns import Recogniser
from servowarp.logs.table import NotALog

MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t| "
_COMMENT_MARKS = ("#", "%", "//")
_NUMBER_STARTS = frozenset("0123456789-")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")
_TITLE = re.compile(r"([^:=]+?)\s*[:=]\s*(.+)")
_BETWEEN_TITLES = re.compile(r"[,;|\t]\s*(?=[^\W\d][\w ()-]*[:=])|(?<=\d)\s+(?=[^\W\d]\w*\s*[:=])")

Title = tuple[str, str | None]
"""The text of a figure or a label, and the unit that its name gives."""


@dataclass
class Section:
    heading: list[str]
    titles: dict[str, Title]
    """By role."""
    units: list[str] = field(default_factory=list)
    """The row of units under the names, if there is one."""
    rows: list[list[str]] = field(default_factory=list)


def read_sections(text: str, recogniser: Recogniser) -> list[Section]:
    """A new section starts at each further header or title. It keeps the titles that it does not give again."""
    lines = text.lstrip("\n").split("\n", MAX_TITLE_LINES)
    start, delimiter, heading = _find_header(lines[:MAX_TITLE_LINES], recogniser)
    header_delimiter = delimiter
    if lines[start].startswith(_COMMENT_MARKS):  # NumPy's savetxt does not make the two agree
        sample = "\n".join(lines[start + 1 : MAX_TITLE_LINES])
        delimiter = max(
            delimiter + _DELIMITERS, key=lambda each: sum(len(row) == len(heading) for row in _split(sample, each))
        )

    titles: dict[str, Title] = {}
    for line in lines[:start]:
        for row in _split(line, delimiter):
            _add_titles(titles, row, delimiter)
    sections = [Section(heading, {})]
    for row in _split("\n".join(lines[start + 1 :]), delimiter):
        section = sections[-1]
        if row[0][:1] not in _NUMBER_STARTS or row == section.heading:
            if not any(map(str.strip, row)) or _add_titles(titles, row, delimiter):
                continue
            if not any(map(_NUMBER.fullmatch, row)):
                cells = row if delimiter == header_delimiter else delimiter.join(row).split(header_delimiter)
                cells = _heading(cells, header_delimiter)
                is_prose = _is_comment(row) and len(cells) != len(section.heading)
                if recogniser.count_required(cells) >= 3 and not is_prose:
                    sections.append(Section(cells, dict(section.titles), section.units * (cells == section.heading)))
                    continue
                if not section.rows and not section.units:
                    section.units = cells
                if not section.rows or len(row) < len(section.heading):
                    continue
            if _is_comment(row):
                continue
        if titles:
            if section.rows:
                sections.append(Section(section.heading, dict(section.titles), section.units))
            sections[-1].titles |= titles
            titles = {}
        sections[-1].rows.append(row)

    sections = [section for section in sections if section.rows]
    if not sections:
        recogniser.locate(heading)
        raise NotALog("it has a header but no rows")
    sections[-1].titles = titles | sections[-1].titles  # from below the last row
    return sections


def _split(text: str, delimiter: str) -> list[list[str]]:
    try:
        return list(filter(None, csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)))
    except csv.Error as error:
        raise NotALog(f"not valid CSV: {error}") from None


def _find_header(lines: Sequence[str], recogniser: Recogniser) -> tuple[int, str, list[str]]:
    """The line that names most columns, its delimiter and its names. Of two as good, the one nearer to the rows."""
    best: tuple[int, str, list[str]] | None = None
    most = 0
    for index, line in enumerate(lines):
        marked = [delimiter for delimiter in _DELIMITERS[:-1] if delimiter in line]
        for delimiter in marked or " ":  # beside another delimiter, spaces lie within names
            for row in _split(line[:20_000], delimiter):
                if most >= 3 and best and sum(map(bool, map(_NUMBER.fullmatch, row))) >= 2:
                    return best
                count = recogniser.count_required(row)
                if best is None or count > most or (count == most >= 3):
                    best, most = (index, delimiter, _heading(row, delimiter)), count
    if best is None:
        raise NotALog("it is empty")
    return best


def _heading(row: list[str], delimiter: str) -> list[str]:
    """Without the mark of a comment, which is a cell of its own where spaces separate them."""
    cells = [cell.strip() for cell in row]
    return cells[1:] if delimiter == " " and cells[0] in _COMMENT_MARKS else cells


def _is_comment(row: list[str]) -> bool:
    """A spreadsheet's `#N/A` or `#REF!` is a damaged sample instead."""
    return row[0].startswith(_COMMENT_MARKS) and not re.fullmatch(r"#(N/?A|NV|[A-Z/0]+[!?]|#{3,})", row[0].upper())


def _add_titles(titles: dict[str, Title], row: list[str], delimiter: str) -> bool:
    """Take the figures of a row such as `# mass: 490 g` or `kp;32`, and say whether it had any."""
    filled = [cell.strip() for cell in row if cell.strip()]
    line = delimiter.join(filled)
    if ":" in line or "=" in line:
        pairs = [match.groups() for part in _BETWEEN_TITLES.split(line) if (match := _TITLE.fullmatch(part))]
    else:
        pairs = [tuple(filled)] if len(filled) == 2 else []
    found = False
    for name, text in pairs:
        role, unit = names.header_role(name)
        if role in names.PER_RUN:
            title, found = (text.strip(f'{delimiter}" '), unit), True
            if titles.setdefault(role, title) != title and role in names.FIGURES:
                raise ServowarpError(f"{role} is given twice, as {titles[role][0]} and as {title[0]}")
    return found
