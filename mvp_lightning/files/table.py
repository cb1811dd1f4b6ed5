"""Rows under named columns, and how messages point at them."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mvp_lightning.atomic import is_private
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.texts import packed_columns

MAX_FIELD = 1_000_000
MAX_COLUMNS = 2_000
SAMPLE_ROWS = 2_000
HEAD_ROWS = 200
Row = tuple[int, dict[str, Any]]
"""A row's line number, and its cells by column."""


class Table:
    """Iterating reads the source again, a row at a time. Opening reads it once, so that its faults show early."""

    def __init__(
        self,
        source: str,
        read: Callable[[], Iterable[Row]],
        columns: Sequence[str] = (),
        unit: str = "line",
        schema: pa.Schema | None = None,
    ) -> None:
        self.source, self.name, self._read, self.schema = source, Path(source).stem, read, schema
        self.unit = unit
        """What the numbers of rows count, for messages: `line` or `row`."""
        self.path: Path | None = None
        """The file or folder that it is read from, if any."""
        self.texts: Sequence[str] = ()
        self.labels: Sequence[str] = ()
        """The columns that the file's format declares as its texts and its labels, if it does."""
        self.left_out: Callable[[Mapping[str, Any], Sequence[str]], str] = lambda cells, labels: ""
        """Why a row's labels in these columns do not count, such as "rejected". Such a row is still predicted."""
        self.head: list[Row] = []
        self.sample: list[dict[str, Any]] = []
        """Rows from all over the table, which may be sorted by label."""
        self.types: dict[str, set[type]] = defaultdict(set, {column: set() for column in columns})
        self._first_filled: dict[str, list[str]] = defaultdict(list)
        self._rows, rng = 0, random.Random(0)
        for line, cells in read():
            self._survey(line, cells)
            self._rows += 1
            if self._rows <= HEAD_ROWS:
                self.head.append((line, cells))
            if self._rows <= SAMPLE_ROWS:
                self.sample.append(cells)
            elif (slot := int(rng.random() * self._rows)) < SAMPLE_ROWS:
                self.sample[slot] = cells
        self.columns = list(self.types)
        if not self._rows or not self.columns:
            raise no_rows(source)
        self.packed = packed_columns(self.sample)
        """The columns whose texts spell lists."""
        self.last: Row = (line, cells)
        self._filled = {
            column: [text for row in self.sample if (text := cell_text(row.get(column)).strip())]
            for column in self.columns
        }

    def _survey(self, line: int, cells: dict[str, Any]) -> None:
        for column, value in cells.items():
            self.types[column].add(type(value))
            if isinstance(value, str) and len(value) > MAX_FIELD:
                raise field_too_long(self.where(line))
            if len(first := self._first_filled[column]) < HEAD_ROWS and (text := cell_text(value).strip()):
                first.append(text)
        if len(self.types) > MAX_COLUMNS:
            raise MVPError(f"{self.source} has more than {MAX_COLUMNS:,} columns. Keep those that you need.")

    def values(self, column: str) -> list[str]:
        """A sample of the column's filled cells, as text. For a sparse column, which a sample misses, the first."""
        return max(self._filled.get(column, []), self._first_filled[column], key=len)

    def share(self, column: str) -> float:
        """Of the rows in which the column is filled."""
        return len(self._filled[column]) / len(self.sample)

    def reshaped(
        self,
        read: Callable[[], Iterable[Row]],
        texts: Sequence[str] = (),
        labels: Sequence[str] = (),
        left_out: Callable[[Mapping[str, Any], Sequence[str]], str] | None = None,
    ) -> "Table":
        """Other rows from the same source."""
        table = Table(self.source, read, unit=self.unit)
        table.name, table.texts, table.labels, table.left_out = self.name, texts, labels, left_out or self.left_out
        return table

    @property
    def is_private(self) -> bool:
        """Whether other users cannot read the source, so that they must not read a copy of its rows either."""
        return self.path is None or is_private(self.path)

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Row]:
        return ((line, {column: cells.get(column) for column in self.columns}) for line, cells in self._read())

    def where(self, line: int) -> str:
        return f"{self.source}, {self.unit} {line}"


class Tally:
    """Counts rows of one sort, and keeps the first few line numbers for a notice."""

    def __init__(self, unit: str = "line") -> None:
        self.unit = unit
        self.clear()

    def clear(self) -> None:
        self.count = 0
        self.first: list[int] = []

    def add(self, line: int) -> None:
        self.count += 1
        if len(self.first) < 5:
            self.first.append(line)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        plural, more = "s" * (self.count > 1), ", ..." * (self.count > len(self.first))
        return f"{self.count:,} row{plural} ({self.unit}{plural} {', '.join(map(str, self.first))}{more})"


def listed(names: Iterable[str], most: int = 30) -> str:
    shown = [repr(name if len(name) <= 40 else f"{name[:37]}...") for name in names]
    return ", ".join(shown[:most]) + f" and {len(shown) - most} more" * (len(shown) > most)


def no_rows(source: str) -> MVPError:
    return MVPError(f"{source} is empty: it has no rows of data. Check that it is the right file.")


def field_too_long(where: str) -> MVPError:
    return MVPError(f"{where}: a field is longer than {MAX_FIELD:,} characters. Shorten it, or close its quote.")
