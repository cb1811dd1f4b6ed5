"""From rows of cells, as in a CSV file or on a sheet, to rows under named columns."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from statistics import multimode
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text, distinct_names, unnamed
from mvp_lightning.files.file import File
from mvp_lightning.files.header import find_header
from mvp_lightning.files.table import Row, Table, Tally, no_rows

log = logging.getLogger(__name__)
HEAD_ROWS = 500
Cells = tuple[int, Sequence[Any]]


def grid_table(file: File, read: Callable[[], Iterable[Cells]], delimiter: str | None) -> Table:
    """`delimiter` is `None` for a sheet, where a cell beyond the header cannot be a piece of its neighbour."""
    source, header, unit = file.source, file.options.header, "line" if delimiter else "row"
    head = list(islice(((line, list(map(cell_text, cells))) for line, cells in read() if _width(cells)), HEAD_ROWS))
    if not head:
        raise no_rows(source)
    found = None if header is False else find_header([cells for _, cells in head])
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
        cure = f" If it is not, pass {file.options.flags}header yes." * bool(file.options.flags)
        log.info("%s: no header, so %s %d is data.%s", source, unit, head[0][0], cure)
    elif found:
        log.info("%s: the header is on %s %d, and what is above it was left out.", source, unit, header_line)
    for tally, sort in ((empty, "empty"), (repeated, "a copy of the header")):
        if tally:
            log.info("%s: left out as %s: %s.", source, sort, tally)
    return table


def _width(cells: Sequence[Any]) -> int:
    """Up to the last cell that holds something."""
    width = len(cells)
    while width and not cell_text(cells[width - 1]).strip():
        width -= 1
    return width
