"""A file to read, and the user's options for reading it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.files.table import listed


@dataclass(frozen=True)
class ReadOptions:
    """The options of `open_table`."""

    sheet: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    flags: str = "--"
    """How the caller's flags begin, for messages. Empty if it has none."""
    sheet_flag: str = "--sheet"


@dataclass(frozen=True)
class File:
    """A file that is on disk, compressed or in an archive. It can be opened any number of times."""

    source: str
    """The file's name in messages."""
    name: PurePath
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    options: ReadOptions

    @classmethod
    def on_disk(cls, path: Path, options: ReadOptions) -> "File":
        return cls(str(path), path, lambda: path.open("rb"), options)

    def __str__(self) -> str:
        return self.source

    @property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    def chosen(self, names: Sequence[str], noun: str) -> str:
        """The sheet, key or member that `options.sheet` gives by name or by number from 1."""
        if (sheet := self.options.sheet) is None:
            raise MVPError(f"{self} has several {noun}s: {listed(names)}. Choose one with {self.options.sheet_flag}.")
        choices = {str(number): name for number, name in enumerate(names, 1)} | {folded(name): name for name in names}
        if folded(str(sheet)) not in choices:
            raise MVPError(f"{self} has no {noun} {str(sheet)!r}. Its {noun}s are {listed(names)}.")
        return choices[folded(str(sheet))]

    def require_no_sheet(self) -> None:
        if self.options.sheet is not None:
            raise MVPError(f"{self} holds one table, and has no sheets. Leave out {self.options.sheet_flag}.")
