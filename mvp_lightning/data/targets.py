"""The right answer of a row, for each task kind, from the ways in which people write it.

A reader returns the row's texts and its target, or `None` for the target of a row that has none. What it returns, it
also accepts.
"""

import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mvp_lightning.data.inputs import Kind, Texts, Words, unpacked, word_spans
from mvp_lightning.errors import MVPError

Name = Callable[[Any], str]
"""From a label as written, or its number, to its name."""
Span = tuple[int, int, str]
OUTSIDE = "O"
_TAG = re.compile(r"(?:([BIESLU])-)?(.+)", re.DOTALL)
_YES, _NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "", "none", "nan")


def read_target(kind: Kind, texts: Texts, cell: Any, name: Name) -> tuple[Texts, Any]:
    if kind == "classification":
        return texts, name(cell)
    cell = unpacked(cell)
    is_blank = (
        cell is None or (isinstance(cell, float) and math.isnan(cell)) or (isinstance(cell, str) and not cell.strip())
    )
    return (texts, None) if is_blank else _READERS[kind](texts, cell, name)


def spans_of(tags: Sequence[str]) -> list[Span]:
    """Each entity's first word, the word after its last, and its type. A tag with no prefix covers one word."""
    spans: list[Span] = []
    for index, tag in enumerate(tags):
        prefix, kind = _parts(tag)
        if prefix == "I" and spans and spans[-1][1:] == (index, kind):
            spans[-1] = (spans[-1][0], index + 1, kind)
        elif tag != OUTSIDE:
            spans.append((index, index + 1, kind))
    return spans


def _parts(tag: str) -> tuple[str, str]:
    match = _TAG.fullmatch(tag)
    return (match[1] or "", match[2]) if match else ("", tag)


def as_bio(tag: str) -> str:
    """BIOES and BILOU say nothing that BIO does not."""
    prefix, kind = _parts(tag)
    return f"{'B' if prefix in 'BSU' else 'I'}-{kind}" if prefix else tag


def _value(texts: Texts, cell: Any, name: Name) -> tuple[Texts, float]:
    text = str(cell).strip()
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise MVPError(f"The comma in {text!r} may mark thousands or decimals. Write a point, or no comma.")
    try:
        if abs(value := float(text.replace(",", "."))) < 1e30:
            return texts, value
    except ValueError:
        pass
    raise MVPError(f"The value {cell!r:.60} is not a number.")


def _labels(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
    if isinstance(cell, Mapping):
        marks = {label: str(mark).strip().casefold() for label, mark in cell.items()}
        if odd := [label for label, mark in marks.items() if mark not in _YES + _NO]:
            raise MVPError(f"The column {odd[0]!r} must hold 0 or 1, not {cell[odd[0]]!r:.60}.")
        cell = [label for label, mark in marks.items() if mark in _YES]
    elif not isinstance(cell, list):
        cell = re.split(r"[,;|]", cell) if isinstance(cell, str) else [cell]
    return texts, list(dict.fromkeys(name(label) for label in cell if str(label).strip()))


def _tags(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
    text, tags = texts[0], cell if isinstance(cell, list) else str(cell).split()
    if all(isinstance(tag, list | tuple | Mapping) for tag in tags):
        tags = _tags_of_spans(text, tags)
    elif not isinstance(text, Words) and len(tags) == len(text.split()):
        text = Words.of(text.split())
    if len(tags) != (words := len(word_spans(text))):
        raise MVPError(f"There are {words} words but {len(tags)} tags.")
    return (text,), [name(as_bio(tag.strip()) if isinstance(tag, str) else tag) for tag in tags]


def _tags_of_spans(text: str, spans: Sequence[Any]) -> list[str]:
    words = word_spans(text)
    tags = [OUTSIDE] * len(words)
    for span in spans:
        parts: Any = [span.get(key) for key in ("start", "end", "label")] if isinstance(span, Mapping) else span
        if [type(part) for part in parts] != [int, int, str]:
            raise MVPError(f"An entity must be [start, end, label], not {span!r:.60}.")
        start, end, kind = parts
        inside = [index for index, word in enumerate(words) if word[0] < end and start < word[1]]
        if not inside or any(tags[index] != OUTSIDE for index in inside):
            raise MVPError(f"The entity {span!r:.60} covers no word, or overlaps another.")
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{kind}"
    return tags


def _answers(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[dict[str, Any]] | None]:
    if isinstance(cell, Mapping) and isinstance(written := unpacked(cell.get("text")), list):
        starts = iter(list(unpacked(cell.get("answer_start")) or []))
        cell = [{"text": text, "answer_start": next(starts, None)} for text in written]
    answers = []
    for answer in cell if isinstance(cell, list) else [cell]:
        text, hint = (answer.get("text"), answer.get("answer_start")) if isinstance(answer, Mapping) else (answer, 0)
        if not (text := "" if text is None else str(text).strip()):
            continue
        if not (found := [match.start() for match in re.finditer(f"(?={re.escape(text)})", texts[1])]):
            raise MVPError(f"The answer {text!r:.60} is not in its context.")
        near = hint if isinstance(hint, int) else 0
        answers.append({"text": text, "answer_start": min((abs(start - near), start) for start in found)[1]})
    return texts, answers or None


def _choice(texts: Texts, cell: Any, name: Name) -> tuple[Texts, int]:
    choices, text = texts[1:], str(cell).strip()
    by_place = {str(index): index for index in range(len(choices))}
    letters = dict(zip(string.ascii_uppercase, range(len(choices)), strict=False))
    by_text = {choice: index for index, choice in enumerate(choices)}
    if isinstance(cell, str) and text in by_text and by_text[text] != (by_place | letters).get(text, by_text[text]):
        raise MVPError(
            f"The label {text!r} is one choice's text and another's place. "
            "Write places as letters or as numbers, whichever no choice is."
        )
    for known, key in ((by_place, text.removesuffix(".0")), (by_text, text), (letters, text.upper())):
        if key in known:
            return texts, known[key]
    raise MVPError(
        f"The label {text!r:.60} names none of {len(choices)} choices. Give a number from 0, a letter or the text."
    )


_READERS: dict[str, Callable[[Texts, Any, Name], tuple[Texts, Any]]] = {
    "regression": _value,
    "multi_label": _labels,
    "tagging": _tags,
    "qa": _answers,
    "multiple_choice": _choice,
}
