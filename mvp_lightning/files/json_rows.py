"""JSON Lines, and the shapes in which JSON holds a table."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import SPLIT_NAME, unnamed
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.file import File
from mvp_lightning.files.table import MAX_FIELD, Row, Table

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_OPENING = re.compile(r'\{\s*"|\[[\s\[{\d,]*"')
LOOKAHEAD = 4 * MAX_FIELD


def is_json(text: TextFile) -> bool:
    """Under other names, JSON shows by its start, unless that is only the first cell or word of a line."""
    if text.file.suffix in (".json", ".jsonl", ".ndjson"):
        return True
    if not _OPENING.match(start := _start(text)):
        return False
    try:
        return not re.match(r"[ \t]*\S", start[_DECODER.raw_decode(start)[1] :])
    except (ValueError, RecursionError):  # It is longer than `start`, or has a fault that reading will name.
        return not start.startswith('["')


def read_json(text: TextFile) -> Table:
    """The contents decide, since many a `.json` file holds JSON Lines."""
    file, start = text.file, _start(text)
    first, second, *_ = [*islice(re.finditer(r"\S[^\r\n]*", start), 2), None, None]
    is_lines = first and second and _is_json(first[0])
    if (
        start.startswith("{")
        and not is_lines
        and (file.suffix not in (".jsonl", ".ndjson") or re.match(r"\{\s*\n", start))
    ):
        with text.open() as stream:
            items = _table_in(file, _parsed(file, stream.read(), 1))
        return Table(file.source, lambda: _rows(file, "row", enumerate(items, 1)), unit="row")
    file.require_no_sheet()
    if start.startswith("[") and not is_lines:
        return Table(file.source, lambda: _rows(file, "row", enumerate(_array(text), 1)), unit="row")

    def lines() -> Iterator[tuple[int, Any]]:
        return ((number, _parsed(file, line.rstrip(), number)) for number, line in enumerate(text, 1) if line.strip())

    return Table(file.source, lambda: _rows(file, "line", lines()))


def _start(text: TextFile) -> str:
    with text.open() as stream:
        return stream.read(LOOKAHEAD).lstrip()


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parsed(file: File, text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{file}, line {line + getattr(error, 'lineno', 1) - 1}", error) from error


def _invalid(where: str, error: Exception) -> MVPError:
    return MVPError(f"{where} is not valid JSON ({getattr(error, 'msg', error)}). Correct it, or export it again.")


def _array(file: TextFile) -> Iterator[Any]:
    """Item by item: `json.load` would hold them all, and streaming parsers refuse the NaN that pandas writes."""
    with file.open() as stream:
        text, count = stream.read(LOOKAHEAD), 0
        at = text.index("[") + 1
        while True:
            if len(text) - at < LOOKAHEAD and (more := stream.read(LOOKAHEAD)):
                text, at = text[at:] + more, 0
            at = next(_BETWEEN_ITEMS.finditer(text, at)).end()
            if text.startswith("]", at) and not text[at + 1 :].strip():
                return
            try:
                item, at = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                raise _invalid(f"{file}, row {count + 1}", error) from error
            count += 1
            yield item


def _table_in(file: File, document: dict[str, Any]) -> list[Any]:
    """A list of rows under some key, columns side by side, rows under their ids, or a single row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    nested = [key for key, value in document.items() if isinstance(value, list | dict)]
    records = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    are_uneven = len({len(value) for value in lists.values() if value and isinstance(value[0], list)}) > 1
    if isinstance(document.get("text"), str):
        return [document]
    if file.options.sheet is not None or len(records) > 1 or are_uneven or sum(map(_is_split, nested)) > 1:
        if not nested:
            file.require_no_sheet()
        table = document[file.chosen(nested, "key")]
        rest = replace(file, options=replace(file.options, sheet=None))
        return _table_in(rest, table if isinstance(table, dict) else {"data": table}) if _is_nested(table) else table
    if records:
        return _questions(file, lists[records[0]]) if "paragraphs" in lists[records[0]][0] else lists[records[0]]
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    if len(lists) == len(document):
        if len(set(map(len, lists.values()))) > 1:
            raise MVPError(f"The lists in {file} differ in length, so they are not columns. Save one object a row.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not all(isinstance(value, dict) for value in document.values()):
        return [document]
    keys = dict.fromkeys(key for value in document.values() for key in value)
    if all(map(str.isdecimal, keys)):  # What `DataFrame.to_json` writes by default.
        return [{column: cells.get(key) for column, cells in document.items()} for key in keys]
    return list(document.values())


def _is_split(key: str) -> bool:
    return bool(SPLIT_NAME.search(key.lower()))


def _is_nested(table: Any) -> bool:
    return isinstance(table, dict) or any(isinstance(row, dict) for row in table[:1])


def _questions(file: File, articles: list[Any]) -> list[Any]:
    """SQuAD's nesting of articles, paragraphs and questions, as one row for each question."""
    try:
        return [
            {"title": article.get("title"), "context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise MVPError(f"{file} is not laid out like SQuAD: each paragraph needs `context` and `qas`.") from error


def _rows(file: File, unit: str, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    for number, item in items:
        if isinstance(item, dict):
            yield number, item
        elif isinstance(item, list):
            yield number, {unnamed(position): value for position, value in enumerate(item)}
        elif isinstance(item, str):
            yield number, {"text": item}
        else:
            raise MVPError(f'{file}, {unit} {number} holds {json.dumps(item)}. Write each row as {{"text": ...}}.')
