"""Excel workbooks."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile
from zlib import error as ZlibError

from mvp_lightning.data.files.cells import folded
from mvp_lightning.data.files.grid import Cells, grid_table
from mvp_lightning.data.files.table import Table, listed, no_rows
from mvp_lightning.errors import MVPError, first_line

log = logging.getLogger(__name__)
TABLE_CELLS = 30


def read_workbook(path: Path, sheet: str | int | None, header: bool | None) -> Table:
    with _opened(path) as book:
        names = [page.title for page in book.worksheets]
        name = _first_table(path, book) if sheet is None else _named(path, names, str(sheet))

    def read() -> Iterator[Cells]:
        with _opened(path) as book:
            yield from _cells(book[name])

    return grid_table(str(path), read, header, delimiter=None)


def _first_table(path: Path, book: Any) -> str:
    """A sheet of notes often comes before the data, so one of only a few cells gives way to a fuller one."""
    sizes = {}
    for page in (page for page in book.worksheets if page.sheet_state == "visible"):
        cells = (cell for _, row in _cells(page) for cell in row if cell is not None)
        sizes[page.title] = len(list(islice(cells, TABLE_CELLS)))
    filled = sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])
    if not filled:
        raise no_rows(str(path))
    if filled[1:]:
        log.warning(
            "%s: reading the sheet %r. For %s, pass --sheet (to `fit`, --data.sheet).",
            path,
            filled[0],
            listed(filled[1:]),
        )
    return filled[0]


def _named(path: Path, names: list[str], sheet: str) -> str:
    choices = {str(number): name for number, name in enumerate(names, 1)} | {folded(name): name for name in names}
    if folded(sheet) not in choices:
        raise MVPError(f"{path} has no sheet {sheet!r}. Its sheets are {listed(names)}.")
    return choices[folded(sheet)]


def _cells(page: Any) -> Iterator[Cells]:
    from openpyxl.utils.escape import unescape

    page.reset_dimensions()  # Some programs record a wrong size, at which reading would stop.
    for number, row in enumerate(page.iter_rows(), 1):
        values = (None if cell.data_type == "e" else cell.value for cell in row)  # `#N/A` and the like.
        yield number, [unescape(value) if isinstance(value, str) else value for value in values]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl  # A tenth of a second, which other formats need not wait.

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            yield book
    except (BadZipFile, KeyError, ParseError, ZlibError) as error:
        raise MVPError(
            f"{path} is not a workbook, or is damaged or has a password ({first_line(error)}). Save it again as .xlsx."
        ) from error
