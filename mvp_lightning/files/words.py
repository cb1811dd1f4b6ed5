"""Files with a word and its tag on each line: CoNLL, and tables that number their sentences."""

import logging
import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise
from statistics import mode
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text, folded
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.table import Row, Table, Tally

log = logging.getLogger(__name__)
SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
HEAD_LINES = 200
_COMMENT = re.compile(r"# \S+ ?=.*|# new(doc|par).*|# id \S\S+(\s+\S+=\S+)?|-DOCSTART-.*")
_HEADER = re.compile(r"(?i)(.*\s)?(word|token|form)s?\s(.*\s)?(\w+_)?(tag|label|ner)s?")
_TAG = re.compile(r"O|[BIESLU](-\S+)?")
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _-]*(#|id|idx|index|no\.?|nr|num|number)?")
_WORD_NAME = re.compile(r"(word|token|form)s?")


def is_conll(text: TextFile) -> bool:
    """Whether the file is named as CoNLL, or nearly every line starts with a word and ends with a tag.

    With a header and tabs, it is read as a table, whose columns may come in any order.
    """
    if text.file.suffix in SUFFIXES:
        return True
    if text.file.suffix == ".csv" or "\t" in _header(text):
        return False
    lines = _head(text)
    tags = [fields[-1] for fields in lines if len(fields) > 1 and " " not in fields[0] and _TAG.fullmatch(fields[-1])]
    return len(tags) > 0.9 * len(lines) and "O" in tags


def read_conll(text: TextFile) -> Table:
    """Read sentences. A line's word comes first or after a number, and its tag last. CoNLL-U gives parts of speech."""
    head, has_header = _head(text), bool(_header(text))
    blank, uneven = Tally(), Tally()
    width = mode(map(len, head)) if head else 0
    head = [fields for fields in head if len(fields) == width]
    is_numbered = all(len(fields) > 2 and re.fullmatch(r"\d+([-.]\d+)?", fields[0]) for fields in head)
    numbers_sentences = is_numbered and 2 * sum(a[0] == b[0] for a, b in pairwise(head)) >= len(head)

    def words() -> Iterator[tuple[Any, int, list[str]]]:
        sentence = 0
        blank.clear()
        uneven.clear()
        for number, line in islice(enumerate(text, 1), has_header, None):
            sentence += not line.strip()
            if not (fields := _fields(line)):
                continue
            if _has_blank_word(line, fields, width):
                blank.add(number)
                continue
            if len(fields) != width:
                uneven.add(number)
                fields = [*fields[: 1 + is_numbered], *[""] * width][:width]
            if not (is_numbered and width == 10):
                yield fields[0] if numbers_sentences else sentence, number, fields[is_numbered:]
            elif fields[0].isdecimal():  # The others are contractions and empty nodes.
                yield sentence, number, [fields[1], fields[3]]

    def rows() -> Iterator[Row]:
        for _, group in groupby(words(), lambda word: word[0]):
            _, numbers, lines = zip(*group, strict=True)
            tags = {"tags": [fields[-1] for fields in lines]} if len(lines[0]) > 1 else {}
            yield numbers[0], {"tokens": [fields[0] for fields in lines], **tags}

    table = Table(str(text), rows)
    if blank:
        log.warning("%s: left out the blank word in %s.", text, blank)
    if uneven:
        log.warning("%s: no tag was read in %s, which should have %d columns like the others.", text, uneven, width)
    return table


def _header(text: TextFile) -> str:
    """The first line if it names a column of words and one of tags, and otherwise an empty string."""
    line = next(iter(text), "").strip()
    return line if len(line) < 200 and _HEADER.fullmatch(line) else ""


def _head(text: TextFile) -> list[list[str]]:
    """The fields of the first lines that hold a word."""
    lines = [(line, _fields(line)) for line in islice(text, bool(_header(text)), HEAD_LINES) if _fields(line)]
    width = mode(len(fields) for _, fields in lines) if lines else 0
    return [fields for line, fields in lines if not _has_blank_word(line, fields, width)]


def _has_blank_word(line: str, fields: list[str], width: int) -> bool:
    """Whether the line's word is white space. Splitting the line then loses it, and an editor may have trimmed it."""
    is_lost = len(fields) == width - 1 and (line[0].isspace() or bool(_TAG.fullmatch(fields[-1])))
    return is_lost or not fields[0].strip()


def _fields(line: str) -> list[str]:
    line = line.strip(" \t\r\n")
    if not line.strip() or _COMMENT.fullmatch(line):
        return []
    return [field.strip(" ") for field in re.split(r"\t+" if "\t" in line else " +", line)]


def as_sentences(table: Table) -> Table:
    """A table of one word a row, with a row for each sentence and lists in its cells. Any other is unchanged."""
    if any(types & {list, dict} for types in table.types.values()):
        return table
    head = {name: [cell_text(row.get(name)).strip() for _, row in table.head] for name in table.columns}
    tags = [name for name, cells in head.items() if _are_tags(cells)]
    numbers = [name for name, cells in head.items() if _numbers_sentences(cells)]
    named = [name for name in (head if tags else numbers) if _SENTENCE_NAME.fullmatch(folded(name)) and any(head[name])]
    words = [name for name, cells in head.items() if name not in tags + numbers + named and _are_words(cells)]
    word = next((name for name in words if _WORD_NAME.fullmatch(folded(name))), None)
    if not words or not (tags or (named and word)):
        return table
    word, number = word or words[0], next(iter(named or numbers), None)
    if not number and all(b - a == 1 for (a, _), (b, _) in pairwise(table.head)):
        raise MVPError(
            f"{table.source} has a word and its tag in each row, but does not show where sentences end. "
            "Add a column that numbers the sentences."
        )

    def numbered() -> Iterator[tuple[Any, Row]]:
        """Pair each row with its sentence, whose number may stand on its first row only, or be left to empty lines."""
        sentence: Any = None
        for count, (line, cells) in enumerate(table):
            sentence = (folded(cell_text(cells[number])) or sentence) if number else line - count
            yield sentence, (line, cells)

    def rows() -> Iterator[Row]:
        for sentence, group in groupby(numbered(), lambda item: item[0]):
            lines, cells = zip(*(row for _, row in group), strict=True)
            lists = {name: [cell_text(row[name]).strip() for row in cells] for name in table.columns}
            yield (
                lines[0],
                {name: values if any(values) else None for name, values in lists.items()}
                | ({number: sentence} if number else {}),
            )

    log.info("%s: one word a row, read as sentences by %s.", table.source, repr(number) if number else "empty lines")
    return table.reshaped(rows, texts=[word], labels=tags)


def _are_tags(cells: list[str]) -> bool:
    tags = set(filter(None, cells))
    return all(map(_TAG.fullmatch, tags)) and (
        tags >= {"B", "I", "O"} or any(re.match(r"[BI]-\w\w", tag) for tag in tags)
    )


def _are_words(cells: list[str]) -> bool:
    are_single = sum(len(cell.split()) == 1 and len(cell) < 40 for cell in cells) > 0.9 * len(cells)
    return are_single and sum(cell.isdecimal() for cell in cells) < len(cells) / 2 and len(set(cells)) > 1


def _numbers_sentences(cells: list[str]) -> bool:
    """Whether each value has one run of rows, and is a number, an id or the like of `Sentence: 1`."""
    runs = [value for value, _ in groupby(filter(None, cells), folded)]
    is_numbers = bool(cells[0]) and all(re.search(r"\d", value) and len(value.split()) <= 2 for value in runs)
    return is_numbers and len(set(runs)) == len(runs) <= len(cells) / 2
