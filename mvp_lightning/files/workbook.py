"""Spreadsheets, as calamine reads them. It holds the whole sheet in memory."""

import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any
from zipfile import BadZipFile, is_zipfile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files.containers import opened_zip
from mvp_lightning.files.file import File
from mvp_lightning.files.grid import Cells, grid_table
from mvp_lightning.files.table import Table, listed, no_rows

log = logging.getLogger(__name__)
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_CELLS = 30
"""A sheet with fewer filled cells than this may be notes, so a fuller one is preferred."""


def read_workbook(file: File) -> Table:
    try:
        with file.open() as stream:
            if is_zipfile(stream):
                opened_zip(file, stream)
            stream.seek(0)
            with closing(CalamineWorkbook.from_filelike(stream)) as book:
                sheet = _chosen_sheet(file, book)
    except (BadZipFile, CalamineError) as error:
        if "Cell limit" in str(error):
            raise MVPError(
                f"{file} has a sheet that spans too many cells. Delete any stray cell far from the table, "
                "or save the table as CSV."
            ) from error
        raise MVPError(
            f"{file} is not a workbook, or is damaged or has a password ({first_line(error):.80}). "
            "Save it again as .xlsx or CSV."
        ) from error
    return grid_table(file, lambda: _cells(sheet), delimiter=None)


def _chosen_sheet(file: File, book: CalamineWorkbook) -> CalamineSheet:
    """The sheet that the user names, or else the first visible one that holds a table."""
    pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
    if file.options.sheet is not None:
        return book.get_sheet_by_name(file.chosen([page.name for page in pages], "sheet"))
    sheets = [book.get_sheet_by_name(page.name) for page in pages if page.visible == SheetVisibleEnum.Visible]
    filled = sorted(filter(_size, sheets), key=_size, reverse=True)
    if not filled:
        raise no_rows(file.source)
    if others := listed(sheet.name for sheet in filled[1:]):
        log.warning("%s: reading the sheet %r. For %s, pass %s.", file, filled[0].name, others, file.options.sheet_flag)
    return filled[0]


def _size(sheet: CalamineSheet) -> int:
    cells = (cell for _, row in _cells(sheet) for cell in row if cell is not None)
    return len(list(islice(cells, TABLE_CELLS)))


def _cells(sheet: CalamineSheet) -> Iterator[Cells]:
    if sheet.start is not None:
        margin = [None] * sheet.start[1]
        for number, row in enumerate(sheet.iter_rows(), 1):
            yield number, [*margin, *map(_plain, row)]


def _plain(value: Any) -> Any:
    """Undo calamine's habit of giving every number as a float, and an empty cell as an empty text."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return None if value == "" else value
