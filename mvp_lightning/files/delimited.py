"""CSV, its relatives, and plain text with one text a line."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.grid import Cells, grid_table
from mvp_lightning.files.table import MAX_FIELD, Row, Table, Tally, field_too_long

log = logging.getLogger(__name__)
OWN_DELIMITER = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
DELIMITERS = "\t;|,"
"""The delimiter that is rarest in prose comes first, and wins a tie."""
DETECTED_CHARACTERS = 50_000
_PLAIN_RUN = re.compile(r"""[^\t;|,'"\\\r\n]{40,}|\0""")


def read_delimited(text: TextFile) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    head = [line[:MAX_FIELD] for line in islice(filter(str.strip, text), 200)]
    delimiter = _delimiter(head, OWN_DELIMITER.get(text.file.suffix))
    if delimiter is None:
        return Table(str(text), lambda: islice(plain_lines(text), int(bool(text.file.options.header)), None))
    dialect, spanning = _dialect(text, head, delimiter), Tally()
    table = grid_table(text.file, lambda: _records(text, dialect, spanning), delimiter)
    if spanning:
        log.info("%s: line breaks inside quotes were kept as text in %s.", text, spanning)
    return table


def _delimiter(head: list[str], own: str | None) -> str | None:
    """The delimiter that cuts most lines into the same number of cells. Unless the extension names it, prose must not.

    CleverCSV is no help here: it takes any prose with commas for a table.
    """

    def agreement(delimiter: str) -> float:
        shares = [0.0]
        for quote in ('"', None) if delimiter == "\t" else ('"',):
            try:
                rows = list(csv.reader(head, delimiter=delimiter, quotechar=quote))
            except csv.Error:  # An overlong field, which the real reading reports with its line.
                continue
            is_sure = own and delimiter != "," and len(head) > 2 and all(delimiter in line for line in head)
            if delimiter not in (own, "\t") and not is_sure:
                rows = [row if not any(cell[:1] == " " for cell in row[1:2]) else [] for row in rows]
            shares += [count / len(rows) for width, count in Counter(map(len, rows)).items() if width > 1]
        return max(shares)

    best = max(DELIMITERS, key=agreement)
    return best if agreement(best) >= (0.5 if own or best == "\t" else 0.75) else own


def _dialect(text: TextFile, head: list[str], delimiter: str) -> dict[str, Any]:
    """The standard quoting, unless the whole file reads better as CleverCSV finds its first lines to be quoted."""
    import clevercsv  # A tenth of a second, which other formats need not wait.

    is_spaced = sum(f"{delimiter} " in line for line in head) > 0.9 * len(head)
    standard: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": is_spaced}
    unquoted = standard | {"quoting": csv.QUOTE_NONE}
    # Its parser raises on a NUL, and its time grows with the square of a field's length.
    sample = _PLAIN_RUN.sub("x", "".join(head)[:DETECTED_CHARACTERS])
    found = clevercsv.Detector().detect(sample, delimiters=[delimiter])
    quote, escape = (found.quotechar, found.escapechar == "\\") if found else ('"', False)
    # A few texts between apostrophes keep them, unless that would cut a text in two.
    is_single = quote == "'" and (
        2 * sum("'" in line for line in head) > len(head)
        or len(set(map(len, csv.reader(sample.splitlines(), **standard)))) > 1
    )
    candidates = [
        (is_single, standard | {"quotechar": "'", "escapechar": "\\" if escape else None}),
        (True, standard),
        (escape, standard | {"escapechar": "\\"}),
        (not quote or delimiter == "\t", unquoted),
    ]
    dialects = [dialect for is_possible, dialect in candidates if is_possible]
    if len(dialects) == 1:
        return standard
    # Without quotes nothing fails to parse, so there the first lines say how wide a row may be.
    max_cells = math.inf if delimiter == "\t" else 1 + max((line.count(delimiter) for line in head), default=0)
    for dialect in dialects:
        if _parses(text, dialect, max_cells if dialect is unquoted else math.inf):
            return dialect
    return standard


def _parses(text: TextFile, dialect: dict[str, Any], max_cells: float) -> bool:
    """Whether the whole file can be read with this dialect, in rows of at most `max_cells` cells."""
    lines: list[str] = []
    width = 0

    def watched() -> Iterator[str]:
        for line in text:
            lines.append(line)
            yield line

    try:
        for cells in csv.reader(watched(), strict=True, **dialect):
            width = max(width, len(cells))
            # Scripts do not quote between tabs, and two stray quotes can pair up across lines that are each a row.
            tabs = min(lines[0].count("\t"), lines[-1].count("\t")) if dialect["delimiter"] == "\t" else 0
            if width > max_cells or (len(lines) > 1 and tabs >= width - 1 > 0):
                return False
            lines.clear()
    except csv.Error:
        return False
    return True


def _records(text: TextFile, dialect: dict[str, Any], spanning: Tally) -> Iterator[Cells]:
    reader, line = csv.reader(text, strict=True, **dialect), 1
    spanning.clear()
    try:
        for cells in reader:
            if reader.line_num > line:
                spanning.add(line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise field_too_long(f"{text}, line {line}") from error
        raise MVPError(
            f"{text}, line {line}: a field opens with a quote but does not end with one. "
            'Put the whole field in quotes, and double the quotes inside it ("").'
        ) from error


def plain_lines(text: TextFile) -> Iterator[Row]:
    """Yield a row for each line. A blank line between texts is a row, so that predictions line up with the file."""
    last = 0
    for number, line in enumerate(text, 1):
        if line.strip():
            yield from ((blank, {"text": ""}) for blank in range(last + 1, number))
            yield number, {"text": line.rstrip("\r\n")}
            last = number
