"""JSON Lines, and the shapes in which JSON holds a table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace
from typing import Any

import ijson

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import SPLIT_NAME, unnamed
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.file import File
from mvp_lightning.files.table import MAX_FIELD, Row, Table

_DECODER = json.JSONDecoder(strict=False)
_OPENING = re.compile(r'\{\s*"|\[[\s\[{\d,]*"')
LOOKAHEAD = 4 * MAX_FIELD


def is_json(text: TextFile) -> bool:
    """Whether the file is named as JSON, or starts with a value that is more than the first cell of a line."""
    if text.file.suffix in (".json", ".jsonl", ".ndjson"):
        return True
    if not _OPENING.match(start := _start(text)):
        return False
    try:
        return not re.match(r"[ \t]*\S", start[_DECODER.raw_decode(start)[1] :])
    except (ValueError, RecursionError):  # It is longer than `start`, or has a fault that reading will name.
        return not start.startswith('["')


def read_json(text: TextFile) -> Table:
    """Read JSON or JSON Lines. The contents decide which, since many a `.json` file holds JSON Lines."""
    file, start = text.file, _start(text)
    first_lines = [match[0] for match in islice(re.finditer(r"\S[^\r\n]*", start), 2)]
    is_lines = len(first_lines) == 2 and _is_json(first_lines[0])
    is_named_lines = file.suffix in (".jsonl", ".ndjson") and not re.match(r"\{\s*\n", start)
    if start.startswith("{") and not is_lines and not is_named_lines:
        items = _table_in(file, _whole(text))
        return _numbered(file, lambda: items)
    file.require_no_sheet()
    if start.startswith("[") and not is_lines:
        try:
            return _numbered(file, lambda: _items(text))
        except (ijson.JSONError, MVPError):  # `json` accepts the NaN that Python writes, and names a fault's line.
            items = _whole(text)
            return _numbered(file, lambda: items)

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
        cause = str(error)
        if isinstance(error, json.JSONDecodeError):  # Many an export is one line, so its column is needed too.
            line, cause = line + error.lineno - 1, f"{error.msg}: column {error.colno}"
        raise MVPError(f"{file}, line {line} is not valid JSON ({cause}). Correct it, or export it again.") from error


def _items(text: TextFile) -> Iterator[Any]:
    """The items of a JSON array, one at a time."""
    with text.open() as stream:
        as_utf8 = SimpleNamespace(read=lambda size: stream.read(size).encode())
        yield from ijson.items(as_utf8, "item", use_float=True)


def _whole(text: TextFile) -> Any:
    with text.open() as stream:
        return _parsed(text.file, stream.read(), 1)


def _numbered(file: File, items: Callable[[], Iterable[Any]]) -> Table:
    return Table(file.source, lambda: _rows(file, "row", enumerate(items(), 1)), unit="row")


def _table_in(file: File, document: dict[str, Any]) -> list[Any]:
    """The rows of an object: a list under some key, columns side by side, rows under their ids, or a single row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    nested = [key for key, value in document.items() if isinstance(value, list | dict)]
    records = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    are_uneven = len({len(value) for value in lists.values() if value and isinstance(value[0], list)}) > 1
    if isinstance(document.get("text"), str):
        return [document]
    if lists.keys() == {"classes", "annotations"}:  # NER Annotator wraps spaCy's examples so, and skips with null.
        return list(filter(None, lists["annotations"]))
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
