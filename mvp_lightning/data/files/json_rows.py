"""JSON Lines, and the shapes in which JSON holds a table."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mvp_lightning.data.files.cells import unnamed
from mvp_lightning.data.files.decoding import TextFile
from mvp_lightning.data.files.table import MAX_FIELD, Row, Table
from mvp_lightning.errors import MVPError

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
LOOKAHEAD = 4 * MAX_FIELD


def read_json(path: Path) -> Table:
    """The contents decide, since many a `.json` file holds JSON Lines."""
    file = TextFile(path)
    with file.open() as stream:
        start = stream.read(LOOKAHEAD).lstrip()
    first, second, *_ = [*islice(re.finditer(r"\S[^\r\n]*", start), 2), None, None]
    is_whole_line = first and _is_json(first[0])
    if start.startswith("[") and not (is_whole_line and second):
        return Table(str(path), lambda: _rows(path, "row", enumerate(_array(file), 1)), unit="row")
    if start.startswith("{") and not (is_whole_line and second) and (path.suffix.lower() == ".json"):
        with file.open() as stream:
            items = _table_in(path, _parsed(path, stream.read(), 1))
        return Table(str(path), lambda: _rows(path, "row", enumerate(items, 1)), unit="row")

    def lines() -> Iterator[tuple[int, Any]]:
        return ((number, _parsed(path, line.rstrip(), number)) for number, line in enumerate(file, 1) if line.strip())

    return Table(str(path), lambda: _rows(path, "line", lines()))


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parsed(path: Path, text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{path}, line {line + getattr(error, 'lineno', 1) - 1}", error) from error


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
                raise _invalid(f"{file.path}, row {count + 1}", error) from error
            count += 1
            yield item


def _table_in(path: Path, document: dict[str, Any]) -> list[Any]:
    """A list of rows under some key, columns side by side, rows under their ids, or a single row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    records = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    if len(records) > 1:
        raise MVPError(f"{path} holds several tables ({', '.join(records)}). Save each in a file of its own.")
    if records:
        return _questions(path, lists[records[0]]) if "paragraphs" in lists[records[0]][0] else lists[records[0]]
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    if len(lists) == len(document):
        if len(set(map(len, lists.values()))) > 1:
            raise MVPError(f"The lists in {path} differ in length, so they are not columns. Save one object a row.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not all(isinstance(value, dict) for value in document.values()):
        return [document]
    keys = dict.fromkeys(key for value in document.values() for key in value)
    if all(map(str.isdecimal, keys)):  # What `DataFrame.to_json` writes by default.
        return [{column: cells.get(key) for column, cells in document.items()} for key in keys]
    return list(document.values())


def _questions(path: Path, articles: list[Any]) -> list[Any]:
    """SQuAD's nesting of articles, paragraphs and questions, as one row for each question."""
    try:
        return [
            {"title": article.get("title"), "context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise MVPError(f"{path} is not laid out like SQuAD: each paragraph needs `context` and `qas`.") from error


def _rows(path: Path, unit: str, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    for number, item in items:
        if isinstance(item, dict):
            yield number, item
        elif isinstance(item, list):
            yield number, {unnamed(position): value for position, value in enumerate(item)}
        elif isinstance(item, str):
            yield number, {"text": item}
        else:
            raise MVPError(f'{path}, {unit} {number} holds {json.dumps(item)}. Write each row as {{"text": ...}}.')
