"""Rows under named columns, and how messages point at them."""

import logging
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

log = logging.getLogger(__name__)
MAX_FIELD = 1_000_000
MAX_COLUMNS = 2_000
SAMPLE_ROWS = 2_000
HEAD_ROWS = 200
Row = tuple[int, dict[str, Any]]
"""A row's line number, and its cells by column."""


class FaultyRow(MVPError):  # noqa: N818
    """A row whose annotation does not fit its text. A file with few of them is read without them."""


class Table:
    """The rows of a user's data, under named columns.

    Opening a table reads its source once, so that faults show early. Iterating reads it again, a row at a time.
    """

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
        self.flags = "--"
        """How the caller's flags begin, for messages."""
        self.texts: Sequence[str] = ()
        self.labels: Sequence[str] = ()
        self.targets: Sequence[str] = ()
        """The columns that the file's format declares as its texts, its labels and its texts to write, if it does."""
        self.left_out: Callable[[Mapping[str, Any], Sequence[str]], str] = lambda cells, labels: ""
        """Why a row's labels in these columns do not count, such as "rejected". Such a row is still predicted."""
        self._said: set[str] = set()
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
        """The share of the sampled rows in which the column is filled."""
        return len(self._filled[column]) / len(self.sample)

    def reshaped(self, read: Callable[[], Iterable[Row]], **declared: Any) -> "Table":
        """A table of other rows from the same source. `declared` sets attributes such as `texts` and `labels`."""
        table = Table(self.source, read, unit=self.unit)
        vars(table).update({"name": self.name, "left_out": self.left_out} | declared)
        return table

    def mapped(self, change: Callable[[dict[str, Any]], dict[str, Any]], **declared: Any) -> "Table":
        """A table with `change` applied to the cells of each row."""
        return self.reshaped(lambda: ((line, change(cells)) for line, cells in self), **declared)

    @property
    def is_private(self) -> bool:
        """Whether other users cannot read the source, so that they must not read a copy of its rows either."""
        return self.path is None or is_private(self.path)

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Row]:
        blank = dict.fromkeys(self.columns)
        return ((line, blank | cells) for line, cells in self._read())

    def warn(self, notice: str, level: int = logging.WARNING) -> None:
        """Log a notice about these rows, once however many tasks read them."""
        if notice not in self._said:
            self._said.add(notice)
            log.log(level, "%s", notice)

    def where(self, line: int) -> str:
        return f"{self.source}, {self.unit} {line}"


class Tally:
    """Counts rows of one sort, and keeps the first few line numbers for a notice."""

    def __init__(self, unit: str = "line") -> None:
        self.unit = unit
        self.clear()

    def clear(self) -> None:
        self.count = self._last = 0
        self.first: list[int] = []

    def add(self, line: int) -> None:
        if line == self._last:
            return
        self.count, self._last = self.count + 1, line
        if len(self.first) < 5:
            self.first.append(line)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        plural = "s" if self.count > 1 else ""
        more = ", ..." if self.count > len(self.first) else ""
        return f"{self.count:,} row{plural} ({self.unit}{plural} {', '.join(map(str, self.first))}{more})"


def listed(names: Iterable[str], max_names: int = 30) -> str:
    """Quote names for a message, and shorten them if they are long or many."""
    shown = [repr(name if len(name) <= 40 else f"{name[:37]}...") for name in names]
    return ", ".join(shown[:max_names]) + (f" and {len(shown) - max_names} more" if len(shown) > max_names else "")


def no_rows(source: str) -> MVPError:
    return MVPError(f"{source} is empty: it has no rows of data. Check that it is the right file.")


def field_too_long(where: str) -> MVPError:
    return MVPError(f"{where}: a field is longer than {MAX_FIELD:,} characters. Shorten it, or close its quote.")
