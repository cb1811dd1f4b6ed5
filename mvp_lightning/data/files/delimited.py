"""CSV, its relatives, and plain text with one text a line."""

import csv
import logging
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mvp_lightning.data.files.decoding import TextFile
from mvp_lightning.data.files.grid import Cells, grid_table
from mvp_lightning.data.files.table import MAX_FIELD, Row, Table, Tally, field_too_long
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
OWN_DELIMITER = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
DELIMITERS = "\t;|,"
"""Rarest in prose first, which settles ties."""


def read_delimited(path: Path, header: bool | None) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    file = TextFile(path)
    head = [line[:MAX_FIELD] for line in islice(filter(str.strip, file), 200)]
    delimiter = _delimiter(head, OWN_DELIMITER.get(path.suffix.lower()))
    if delimiter is None:
        return Table(str(path), lambda: islice(_plain_lines(file), int(bool(header)), None))
    dialect = {
        "delimiter": delimiter,
        "skipinitialspace": sum(f"{delimiter} " in line for line in head) > 0.9 * len(head),
        "quoting": csv.QUOTE_NONE if delimiter == "\t" and _quotes_are_text(file) else csv.QUOTE_MINIMAL,
    }
    spanning = Tally()
    table = grid_table(str(path), lambda: _records(file, dialect, spanning), header, delimiter)
    if spanning:
        log.info("%s: line breaks inside quotes were kept as text in %s.", path, spanning)
    return table


def _delimiter(head: list[str], own: str | None) -> str | None:
    """The one that cuts most lines into the same number of cells. Unless the extension names it, prose must not."""

    def agreement(delimiter: str) -> float:
        shares = [0.0]
        for quote in ('"', None) if delimiter == "\t" else ('"',):
            try:
                rows = list(csv.reader(head, delimiter=delimiter, quotechar=quote))
            except csv.Error:  # An overlong field, which the real reading reports with its line.
                continue
            if delimiter not in (own, "\t"):
                rows = [row if not any(cell[:1] == " " for cell in row[1:2]) else [] for row in rows]
            shares += [count / len(rows) for width, count in Counter(map(len, rows)).items() if width > 1]
        return max(shares)

    best = max(DELIMITERS, key=agreement)
    return best if agreement(best) >= (0.5 if own or best == "\t" else 0.75) else own


def _quotes_are_text(file: TextFile) -> bool:
    """Spreadsheets quote tab-separated fields and scripts do not. One stray quote gives a script's file away."""
    lines: list[str] = []
    width = 0

    def watched() -> Iterator[str]:
        for line in file:
            lines.append(line)
            yield line

    try:
        for cells in csv.reader(watched(), delimiter="\t", strict=True):
            # Two stray quotes can pair up across lines that are each a whole row.
            width = max(width, len(cells))
            if len(lines) > 1 and min(lines[0].count("\t"), lines[-1].count("\t")) >= width - 1 > 0:
                return True
            lines.clear()
    except csv.Error:
        return True
    return False


def _records(file: TextFile, dialect: dict[str, Any], spanning: Tally) -> Iterator[Cells]:
    reader, line = csv.reader(file, strict=True, **dialect), 1
    spanning.clear()
    try:
        for cells in reader:
            if reader.line_num > line:
                spanning.add(line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise field_too_long(f"{file.path}, line {line}") from error
        raise MVPError(
            f"{file.path}, line {line}: a field opens with a quote but does not end with one. "
            'Put the whole field in quotes, and double the quotes inside it ("").'
        ) from error


def _plain_lines(file: TextFile) -> Iterator[Row]:
    """A blank line between texts is a row, so that predictions line up with the file."""
    last = 0
    for number, line in enumerate(file, 1):
        if line.strip():
            yield from ((blank, {"text": ""}) for blank in range(last + 1, number))
            yield number, {"text": line.rstrip("\r\n")}
            last = number
