"""From a file's bytes to its lines."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
ENCODINGS = {"utf_32": 0, "utf_16": 0, "utf_8": 1, "cp1252": 2, "utf_16_le": 3, "utf_16_be": 3}
"""Lowest first. Left to rank all code pages, the library takes short Western files for Baltic or Cyrillic."""
MAX_CHAOS = 1.5
"""Above texts full of symbols, and below binary data."""
SAMPLE_BYTES = 1 << 20


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        guesses = charset_normalizer.from_bytes(_sample(path), cp_isolation=list(ENCODINGS), threshold=MAX_CHAOS)
        guess = min(guesses, key=lambda guess: ENCODINGS[guess.encoding], default=None)
        if guess is None or guess.chaos >= MAX_CHAOS:
            raise MVPError(f"{path} is binary, or text in an unknown encoding. Save it as CSV in UTF-8, or as .xlsx.")
        self.encoding = "utf_8_sig" if guess.encoding == "utf_8" else guess.encoding
        if not self.encoding.startswith("utf"):
            log.warning("%s: read as %s. If its letters come out wrong, save it as UTF-8.", path, self.encoding)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 30, 0) : error.end + 10]
            raise MVPError(f"{self.path} mixes encodings, near {near!r}. Save it as UTF-8.") from error

    def __iter__(self) -> Iterator[str]:
        with self.open() as file:
            yield from file


def _sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, since only that tells encodings apart. It ends with a whole line."""
    with path.open("rb") as file:
        block = file.read(SAMPLE_BYTES)
        while block.isascii() and b"\0" not in block and (following := file.read(SAMPLE_BYTES)):
            block = block[-4096:] + following
        block += file.readline()
        return block + file.read(len(block) % 2 if b"\0" in block else 0)  # UTF-16 comes in pairs of bytes.
