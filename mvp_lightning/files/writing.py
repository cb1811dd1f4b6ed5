"""Writes rows to a file, in the format that its extension names."""

import csv
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mvp_lightning.atomic import is_private, require_writable, staged
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text, defused
from mvp_lightning.files.table import Table

JSON_LINES = (".jsonl", ".ndjson")
SHEET_ROWS, SHEET_CELL = 1_048_575, 32_767
GROUP_ROWS = 8192
_MEASURED_ROWS, _MAX_WIDTH = 200, 70
"""A sheet's columns fit the cells of its first rows, up to so many characters."""
_NOT_EXCEL = "Write .csv, .parquet or .jsonl."
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ARROW = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), date: pa.date32(), datetime: pa.timestamp("us")}
Values = Iterator[list[Any]]


def require_output(path: Path, table: Table, overwrite: bool) -> Path:
    """Return where to write a file made from `table`, after refusing all that would fail later or lose a file."""
    _require_format(path)
    if path.is_dir():
        raise MVPError(f"{path} is a folder. Name a file.")
    cure = "Give --output another name" + ("." if overwrite else ", or pass --overwrite to replace an earlier output.")
    inputs = [table.path] if table.path else []
    resolved = require_writable(path, cure, is_ours=Path.is_file if overwrite else None, inputs=inputs)
    if resolved.suffix.lower() != path.suffix.lower():
        raise MVPError(f"{path} is a link to {resolved}, a file of another format. Give --output another name.")
    if path.suffix.lower() == ".xlsx":
        if len(table) > SHEET_ROWS:
            raise _too_many_rows()
        for line, cells in table:
            for column, value in cells.items():
                _sheet_text(value, table.where(line), column)
    if resolved.is_file() and os.access(resolved, os.W_OK):
        try:
            resolved.open("rb+").close()
        except PermissionError as error:  # On Windows, as long as Excel shows it.
            raise MVPError(f"Another program has {path} open. Close it, or give --output another name.") from error
    return resolved


def write_rows(
    path: str | Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    types: Mapping[str, pa.DataType] | None = None,
    *,
    private: bool = True,
) -> None:
    """Write a file that appears whole or not at all.

    Args:
        path: Its extension names the format.
        columns: The keys of each row to write, in order.
        rows: The cells of each row by column.
        types: The columns' types in a Parquet file. A column that is not named gets the type of its first values.
        private: Whether only the owner may read the file. One that replaces a private file is private in any case.
    """
    _require_format(path := Path(path))
    values = ([row.get(column) for column in columns] for row in rows)
    with staged(path, private=private or (path.exists() and is_private(path))) as draft:
        _WRITERS[path.suffix.lower()](draft, list(columns), values, types or {})


def _require_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise MVPError(f"Cannot tell which format to write {path} in. End its name in one of {', '.join(_WRITERS)}.")


def column_types(table: Table) -> dict[str, pa.DataType]:
    """The `types` that keep a table's columns as they are."""
    if table.schema is not None:
        return {field.name: field.type for field in table.schema}
    return {column: arrow_type(types) for column, types in table.types.items()}


def arrow_type(types: set[type]) -> pa.DataType:
    """The Arrow type for values of these types. It is text, unless they are all of one plain type."""
    types = types - {type(None)}
    if types == {int, float}:
        return pa.float64()
    return _ARROW.get(types.pop(), pa.string()) if len(types) == 1 else pa.string()


def _delimited(delimiter: str) -> Callable[[Path, list[str], Values, Any], None]:
    def write(path: Path, columns: list[str], rows: Values, _: Any) -> None:
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter)
            writer.writerows([defused(cell_text(value)) for value in row] for row in chain([columns], rows))

    return write


def _json_lines(path: Path, columns: list[str], rows: Values, _: Any) -> None:
    # Half an emoji cannot be UTF-8, and `backslashreplace` happens to write it as JSON does.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in rows:
            finite = (None if isinstance(value, float) and not math.isfinite(value) else value for value in row)
            print(json.dumps(dict(zip(columns, finite, strict=True)), ensure_ascii=False, default=str), file=file)


def _parquet(path: Path, columns: list[str], rows: Values, types: Mapping[str, pa.DataType]) -> None:
    group = list(islice(rows, GROUP_ROWS))
    schema = pa.schema(
        (column, types.get(column) or arrow_type({type(row[place]) for row in group}))
        for place, column in enumerate(columns)
    )
    with pq.ParquetWriter(path, schema) as writer:
        while group:
            arrays = [_array(field, [row[place] for row in group]) for place, field in enumerate(schema)]
            writer.write_batch(pa.record_batch(arrays, schema))
            group = list(islice(rows, GROUP_ROWS))


def _array(field: pa.Field, values: list[Any]) -> pa.Array:
    if field.type == pa.string():
        values = [None if value is None else cell_text(value).encode(errors="replace") for value in values]
    try:
        return pa.array(values, field.type)
    except (pa.ArrowException, OverflowError) as error:
        raise MVPError(f"The column {field.name!r} does not fit Parquet's {field.type}. Write .jsonl.") from error


def _workbook(path: Path, columns: list[str], rows: Values, _: Any) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    def cell(value: Any, row: int, column: str) -> Any:
        is_exact_number = isinstance(value, int | float) and abs(value) < 1e15
        if value is None or is_exact_number or (isinstance(value, date) and not getattr(value, "tzinfo", None)):
            return value
        typed = WriteOnlyCell(sheet, _sheet_text(value, f"Row {row} of the output", column))
        typed.data_type = "s"  # Never a formula.
        return typed

    book = Workbook(write_only=True)
    sheet, first = book.create_sheet(), list(islice(rows, _MEASURED_ROWS))
    sheet.freeze_panes = "A2"
    for place, column in enumerate(columns):
        longest = max(len(cell_text(value)) for value in (column, *(row[place] for row in first)))
        sheet.column_dimensions[get_column_letter(place + 1)].width = min(max(longest + 3, 10), _MAX_WIDTH)
    try:
        header = [cell(column, 1, column) for column in columns]
        for title in header:
            title.font = Font(bold=True)
        sheet.append(header)
        for count, row in enumerate(chain(first, rows), 1):
            if count > SHEET_ROWS:
                raise _too_many_rows()
            sheet.append([cell(value, count + 1, column) for value, column in zip(row, columns, strict=True)])
    finally:
        sheet.close()
    book.save(path)


def _sheet_text(value: Any, where: str, column: str) -> str:
    text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", cell_text(value))
    if len(text) > SHEET_CELL:  # openpyxl would cut it without a word.
        raise MVPError(
            f"{where}: {column!r} is longer than the {SHEET_CELL:,} characters of a cell in Excel. {_NOT_EXCEL}"
        )
    return text


def _too_many_rows() -> MVPError:
    return MVPError(f"Excel holds at most {SHEET_ROWS:,} rows on a sheet, and this table has more. {_NOT_EXCEL}")


_WRITERS: dict[str, Callable[[Path, list[str], Values, Any], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".xlsx": _workbook,
    ".parquet": _parquet,
    **dict.fromkeys(JSON_LINES, _json_lines),
}
