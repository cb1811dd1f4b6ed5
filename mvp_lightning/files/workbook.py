"""Spreadsheets. openpyxl streams `.xlsx`. calamine reads the other formats, but holds a whole sheet in memory."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files.containers import ZIP, opened_zip
from mvp_lightning.files.file import File
from mvp_lightning.files.grid import Cells, grid_table
from mvp_lightning.files.table import Table, listed, no_rows

log = logging.getLogger(__name__)
TABLE_CELLS = 30


class Book(NamedTuple):
    is_visible: dict[str, bool]
    """By sheet."""
    cells: Callable[[str], Iterator[Cells]]


def is_workbook(file: File) -> bool:
    return file.suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods") or file.starts_with(*ZIP, b"\xd0\xcf\x11\xe0")


def read_workbook(file: File) -> Table:
    with _opened(file) as book:
        name = _first_table(file, book) if file.options.sheet is None else file.chosen(list(book.is_visible), "sheet")

    def read() -> Iterator[Cells]:
        with _opened(file) as book:
            yield from book.cells(name)

    return grid_table(file, read, delimiter=None)


def _first_table(file: File, book: Book) -> str:
    """A sheet of notes often comes before the data, so one of only a few cells gives way to a fuller one."""
    sizes = {}
    for name in filter(book.is_visible.get, book.is_visible):
        cells = (cell for _, row in book.cells(name) for cell in row if cell is not None)
        sizes[name] = len(list(islice(cells, TABLE_CELLS)))
    if not (filled := sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])):
        raise no_rows(file.source)
    if others := listed(filled[1:]):
        log.warning("%s: reading the sheet %r. For %s, pass %s.", file, filled[0], others, file.options.sheet_flag)
    return filled[0]


@contextmanager
def _opened(file: File) -> Iterator[Book]:
    try:
        with file.open() as stream:
            is_xlsx = is_zipfile(stream) and "xl/workbook.xml" in opened_zip(file, stream).namelist()
            stream.seek(0)
            with (_streamed if is_xlsx else _whole)(stream) as book:
                yield book
    except (BadZipFile, CalamineError, KeyError, ParseError) as error:
        raise MVPError(
            f"{file} is not a workbook, or is damaged or has a password ({first_line(error):.80}). "
            "Save it again as .xlsx or CSV."
        ) from error


@contextmanager
def _streamed(stream: Any) -> Iterator[Book]:
    import openpyxl  # A tenth of a second, which other formats need not wait.
    from openpyxl.utils.escape import unescape

    def cells(name: str) -> Iterator[Cells]:
        (page := book[name]).reset_dimensions()  # Some programs record a wrong size, at which reading would stop.
        for number, row in enumerate(page.iter_rows(), 1):
            values = (None if cell.data_type == "e" else cell.value for cell in row)  # `#N/A` and the like.
            yield number, [unescape(value) if isinstance(value, str) else value for value in values]

    with warnings.catch_warnings(action="ignore"):  # They are about styles.
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    with closing(book):
        yield Book({page.title: page.sheet_state == "visible" for page in book.worksheets}, cells)


@contextmanager
def _whole(stream: Any) -> Iterator[Book]:
    def cells(name: str) -> Iterator[Cells]:
        for number, row in enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1):
            yield number, list(map(_plain, row))

    with closing(CalamineWorkbook.from_filelike(stream)) as book:
        pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        yield Book({page.name: page.visible == SheetVisibleEnum.Visible for page in pages}, cells)


def _plain(value: Any) -> Any:
    """These formats store every number as a float, and an empty cell as an empty text."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return None if value == "" else value
