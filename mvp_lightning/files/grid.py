"""Finds the header of a CSV file or a sheet, and turns its cells into rows under named columns."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import median, multimode
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import NUMBER, cell_text, distinct_names, folded, unnamed
from mvp_lightning.files.file import File
from mvp_lightning.files.roles import SOURCE_NAMES, TARGET_NAMES
from mvp_lightning.files.table import Row, Table, Tally, no_rows

log = logging.getLogger(__name__)
HEAD_ROWS = 500
MAX_TITLE_ROWS = 10
USUAL_NAME = re.compile(
    r"(text|sentence|review|comment|message|tweet|title|body|content|question|premise|hypothesis|description"
    r"|label|class|category|target|sentiment|intent|topic|id|idx|index|word|token|tag"
    rf"|{'|'.join((*SOURCE_NAMES, *TARGET_NAMES))})s?([ _]?(\d|pair|text|id))?"
)
NAME_SHAPE = re.compile(r"[^\s.!?]+( [^\s.!?]+){0,2}")
Cells = tuple[int, Sequence[Any]]


def grid_table(file: File, read: Callable[[], Iterable[Cells]], delimiter: str | None) -> Table:
    """Name the cells by their header. With a `delimiter`, a row that is wider than the table is an error."""
    source, header, unit = file.source, file.options.header, "line" if delimiter else "row"
    head = list(islice(((line, list(map(cell_text, cells))) for line, cells in read() if _width(cells)), HEAD_ROWS))
    if not head:
        raise no_rows(source)
    found = None if header is False else _find_header([cells for _, cells in head])
    if found is None and header:
        found = 0
    header_line, titles = (0, []) if found is None else head[found]
    names = distinct_names(titles[: _width(titles)])
    widest = len(titles) or max(multimode(len(cells) for _, cells in head))
    empty, repeated = Tally(unit), Tally(unit)

    def rows() -> Iterator[Row]:
        empty.clear()
        repeated.clear()
        for line, cells in read():
            if line <= header_line:
                continue
            width = _width(cells)
            if delimiter and width > widest:
                raise MVPError(
                    f"{source}, line {line} has {width} cells, but the table has {widest}. "
                    f"Put quotes around a text that holds {delimiter!r}, or remove the extra cells."
                )
            while width > len(names):
                names[:] = distinct_names([*names, unnamed(len(names))])
            if not width and (len(cells) != 1 or widest > 1 or cells[0] != ""):  # A lone "" is a row with no text.
                empty.add(line)
            elif width > 1 and list(cells) == titles:
                repeated.add(line)
            else:
                yield line, dict(zip(names, cells, strict=False))

    table = Table(source, rows, list(names), unit)
    if found is None and header is None:
        cure = f" If it is not, pass {file.options.flags}header yes." if file.options.flags else ""
        log.info("%s: no header, so %s %d is data.%s", source, unit, head[0][0], cure)
    elif found:
        log.info("%s: the header is on %s %d, and what is above it was left out.", source, unit, header_line)
    for tally, sort in ((empty, "empty"), (repeated, "a copy of the header")):
        if tally:
            log.info("%s: left out as %s: %s.", source, sort, tally)
    return table


def _width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that holds something."""
    width = len(cells)
    while width and not cell_text(cells[width - 1]).strip():
        width -= 1
    return width


def _find_header(head: list[list[str]]) -> int | None:
    """The row least like those under it, among the rows above the first that looks like data."""
    rows = [[folded(cell[:1000]) for cell in row] for row in head]
    if len(rows[0]) > 1 and rows[0] == [str(number) for number in range(len(rows[0]))]:
        return 0  # As pandas writes a frame whose columns have no names.
    is_wide = median(sum(map(bool, row)) for row in rows) > 1
    found, max_votes = None, 1
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if is_wide and not any(row[1:]):
            continue
        below = [other for other in rows[index + 1 :] if other != row]
        votes = sum(
            _vote(cell, [other[place] for other in below if other[place : place + 1] not in ([], [""])])
            for place, cell in enumerate(row)
            if cell
        )
        if votes > max_votes or (votes == max_votes and (found is None or len(row) > len(rows[found]))):
            found, max_votes = index, votes
        elif votes < 0 and len(row) == len(rows[-1]) and sum(map(bool, row)) > 1:
            break
        if not is_wide and found is None and not any(map(USUAL_NAME.fullmatch, chain(*rows[index + 1 : index + 4]))):
            break  # In a single column, a short text further down says nothing.
    return found


def _vote(cell: str, column: list[str]) -> int:
    """A score that is positive if the cell reads as the column's name, and negative if as one of its values."""
    counts = Counter(column)
    if cell in counts or NUMBER.fullmatch(cell):
        return -3
    if USUAL_NAME.fullmatch(cell):
        return 4
    if not column:
        return 0
    if sum(bool(NUMBER.fullmatch(value)) for value in column) >= 0.9 * len(column):
        return 3
    if sum(count == 1 for count in counts.values()) <= 0.02 * len(column):
        return 2  # A new value would be a surprise here.
    if not NAME_SHAPE.fullmatch(cell):
        return -1
    if sum(bool(NAME_SHAPE.fullmatch(value)) for value in column) <= 0.2 * len(column):
        return 1
    return int(not re.search(r"\d", cell) and all(re.search(r"\d", value) for value in column))  # Ids and dates.
