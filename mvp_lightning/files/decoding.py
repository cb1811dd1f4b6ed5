"""Decodes a file's bytes into lines of text."""

import codecs
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import chardet

from mvp_lightning.errors import MVPError
from mvp_lightning.files.file import File
from mvp_lightning.files.table import MAX_FIELD, field_too_long

log = logging.getLogger(__name__)
MAX_DETECTED_BYTES = 1 << 23
"""chardet holds what it reads in memory, so it stops here."""
MAX_LINE = 16 * MAX_FIELD


class TextFile:
    """A file with its encoding: the one that the user names, or else the one that chardet finds."""

    def __init__(self, file: File) -> None:
        self.file, flag = file, f"{file.options.flags}encoding"
        self._cure = f"pass {flag}" if file.options.flags else "save it as UTF-8"
        if (name := file.options.encoding) is None:
            with file.open() as stream:
                start = stream.read(MAX_DETECTED_BYTES + 1)
            # Excel's cp1252 is far commoner than ISO 8859-15, and chardet confuses the two.
            name = chardet.detect(start, max_bytes=MAX_DETECTED_BYTES, exclude_encodings=["iso8859-15"])["encoding"]
        if name is None:
            raise MVPError(
                f"{file} is binary. Give it the extension of its format, such as .xlsx, .parquet or .gz, "
                f"or if it is text, {self._cure}."
            )
        try:
            "".encode(name)
        except LookupError:
            raise MVPError(f"{name!r} is no encoding. Give {flag} a name such as utf-8 or cp1252.") from None
        self.encoding = "utf-8-sig" if (name := codecs.lookup(name).name) in ("ascii", "utf-8") else name
        self.is_guessed = file.options.encoding is None and not self.encoding.startswith("utf")

    def report(self) -> None:
        if self.is_guessed:
            log.warning("%s: read as %s. If its letters come out wrong, %s.", self, self.encoding, self._cure)

    def __str__(self) -> str:
        return self.file.source

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.file.open() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as stream:
                yield stream
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f", near {error.object[max(error.start - 30, 0) : error.end + 10]!r}"
            raise MVPError(
                f"{self} is not all {self.encoding.removesuffix('-sig')}{near}. "
                f"If it has another encoding, {self._cure}. If it mixes several, correct that text."
            ) from error

    def __iter__(self) -> Iterator[str]:
        with self.open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise field_too_long(f"{self}, line {number}")
                yield line
