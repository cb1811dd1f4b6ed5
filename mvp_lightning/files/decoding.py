"""From a file's bytes to its lines."""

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
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp866", "koi8-r"),
    *("iso8859-2", "iso8859-5", "iso8859-6", "iso8859-7", "gb18030", "big5", "cp932", "euc-jp", "cp949"),
    "mac-roman",
)
"""Given all that it knows, the library takes some Western files with few accents for Baltic or DOS code pages."""
SAMPLE_BYTES = 1 << 18
MAX_LINE = 16 * MAX_FIELD


class TextFile:
    def __init__(self, file: File) -> None:
        self.file, flag = file, f"{file.options.flags}encoding"
        self._cure = f"pass {flag}" if file.options.flags else "save it as UTF-8"
        if (name := file.options.encoding) is None:
            sample = _sample(file)
            name = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS)["encoding"]
        if name is None:
            raise MVPError(f"{file} is binary. Save it as CSV or .xlsx, or if it is text, {self._cure}.")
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


def _sample(file: File) -> bytes:
    """The first block that is not plain ASCII, since only that tells encodings apart. It ends with a whole line."""
    with file.open() as stream:
        while block := stream.read(SAMPLE_BYTES) + stream.readline(SAMPLE_BYTES):
            if not block.isascii() or b"\0" in block:
                return block + stream.read(-len(block) % 4 if b"\0" in block else 0)  # UTF-16 and 32 come in units.
    return b""
