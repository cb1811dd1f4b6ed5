"""CoNLL files: a word and its tag on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mvp_lightning.data.files.decoding import TextFile
from mvp_lightning.data.files.table import Row, Table
from mvp_lightning.errors import MVPError

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_COMMENT = re.compile(r"# \S+ ?=.*|# new(doc|par).*|-DOCSTART-.*")
_TAG = re.compile(r"O|[BIESLU]-\S+")


def is_conll(path: Path) -> bool:
    """Under other names, CoNLL shows by its tags, after as many columns in every line."""
    if path.suffix.lower() in SUFFIXES:
        return True
    lines = [fields for line in islice(TextFile(path), 200) if (fields := _fields(line))]
    has_tags = all(len(fields) == len(lines[0]) > 1 and _TAG.fullmatch(fields[-1]) for fields in lines)
    return has_tags and any(fields[-1] == "O" for fields in lines) and not any(" " in fields[0] for fields in lines)


def read_conll(path: Path) -> Table:
    """The word is the first column and the tag the last. CoNLL-U gives its forms and parts of speech."""
    file = TextFile(path)

    def rows() -> Iterator[Row]:
        sentence: list[list[str]] = []
        first = width = 0
        for number, line in enumerate(file, 1):
            if fields := _fields(line):
                if len(fields) != (width := width or len(fields)):
                    raise MVPError(f"{path}, line {number} has {len(fields)} columns, and the lines before it {width}.")
                first = first if sentence else number
                if not (width == 10 and fields[0][:1].isdecimal()):
                    sentence.append(fields)
                elif fields[0].isdecimal():  # The others are contractions and empty nodes.
                    sentence.append([fields[1], fields[3]])
            elif sentence and not line.strip():
                yield first, _cells(sentence)
                sentence = []
        if sentence:
            yield first, _cells(sentence)

    return Table(str(path), rows)


def _fields(line: str) -> list[str]:
    line = line.strip(" \t\r\n")
    if not line.strip() or _COMMENT.fullmatch(line):
        return []
    return [field.strip(" ") for field in re.split(r"\t+" if "\t" in line else " +", line)]


def _cells(sentence: list[list[str]]) -> dict[str, list[str]]:
    tags = {"tags": [fields[-1] for fields in sentence]} if len(sentence[0]) > 1 else {}
    return {"tokens": [fields[0] for fields in sentence], **tags}
