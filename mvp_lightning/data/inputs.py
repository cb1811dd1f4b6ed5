"""A task's input fields, and the forms in which a row may come."""

import ast
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from mvp_lightning.errors import MVPError

Kind = Literal["classification", "regression", "multi_label", "tagging", "qa", "multiple_choice"]
SLOTS = ("text", "text_pair")
MOST_CHOICES = 64
Texts = tuple[str, ...]
"""One text, a pair, or a text and its choices."""
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""Chinese and Japanese have no spaces between words, so each character counts as one."""
_LETTERS = rf"[^\W{_UNSPACED}]+"
_WORD = re.compile(
    rf"https?://\S+|[{_UNSPACED}]|[@#]?{_LETTERS}(?:[-.&]{_LETTERS})*|['\u2019](?:s|m|d|re|ve|ll|t)\b|([^\w\s])\1*"
)


class Words(str):
    """A text that came split into words, joined by spaces."""

    words: list[str]

    @classmethod
    def of(cls, words: Sequence[str]) -> "Words":
        text = cls(" ".join(words))
        text.words = list(words)
        return text


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends. Running text is split at spaces and punctuation."""
    if not isinstance(text, Words):
        return [match.span() for match in _WORD.finditer(text)]
    spans, start = [], 0
    for word in text.words:
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans


def unpacked(cell: Any) -> Any:
    """A list or mapping, also from the text that pandas writes for one in a CSV file. Anything else as it is."""
    if isinstance(cell, str) and cell.strip()[:1] + cell.strip()[-1:] in ("[]", "{}"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(cell.strip())
    if isinstance(cell, tuple):
        return list(cell)
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _exact(value: Any) -> str:
    """Character for character, so that spans point into what the caller has."""
    if isinstance(value, list | tuple | dict | bytes) or getattr(value, "ndim", 0) > 0:
        raise MVPError(f"A field must hold text, not {value!r:.60}.")
    if value is None or value != value:  # NaN is how pandas says "missing".
        return ""
    return str(value).encode(errors="replace").decode()  # Tokenizers refuse half an emoji, which JSON allows.


def _tidy(value: Any) -> str:
    return _exact(value).replace("\r\n", "\n").replace("\r", "\n").strip()


def _joined(cells: list[Any]) -> Texts:
    return (" ".join(filter(None, map(_tidy, cells))),)


def _passage(cells: list[Any]) -> Texts:
    return (" ".join(map(_exact, cells)),)


def _words(cells: list[Any]) -> Texts:
    words = cells[0].words if isinstance(cells[0], Words) else unpacked(cells[0])
    return (Words.of(list(map(_exact, words))),) if isinstance(words, list) else _passage(cells)


def _choices(cells: list[Any]) -> Texts:
    listed = unpacked(cells[0]) if len(cells) == 1 else cells
    choices = list(map(_tidy, listed if isinstance(listed, list) else cells))
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) == 1 or len(choices) > MOST_CHOICES:
        raise MVPError(f"A row needs from 2 to {MOST_CHOICES} choices, not {len(choices)}.")
    return tuple(choices)


_Reader = Callable[[list[Any]], Texts]
_SPECIAL: dict[str, dict[str, _Reader]] = {
    "tagging": {"tokens": _words},
    "qa": {"question": _joined, "context": _passage},
    "multiple_choice": {"text": _joined, "choices": _choices},
}
"""For kinds that do not read one text or a pair: each slot's usual name, and how its cells are read."""


@dataclass(frozen=True)
class Inputs:
    fields: list[list[str]]
    """For the text and for its pair, if there is one, the columns that make it."""
    kind: Kind = "classification"

    def __post_init__(self) -> None:
        if self.kind in _SPECIAL and len(self.fields) != len(_SPECIAL[self.kind]):
            flags = zip(_SPECIAL[self.kind], SLOTS, strict=False)
            raise MVPError(f"A {self.kind} task reads {' and '.join(f'{a} (as {b})' for a, b in flags)}, and no more.")

    @classmethod
    def of(cls, text: Any, text_pair: Any = None, kind: Kind = "classification") -> "Inputs":
        slots = ([slot] if isinstance(slot, str | int) else slot for slot in (text, text_pair) if slot)
        return cls([list(map(str, slot)) for slot in slots], kind)

    @property
    def columns(self) -> list[str]:
        return [column for slot in self.fields for column in slot]

    def spellings(self) -> list["Inputs"]:
        """A row may use the trained column names, `text` and `text_pair`, or its kind's usual names."""
        usual = filter(None, [SLOTS[: len(self.fields)], _SPECIAL.get(self.kind)])
        return [self, *(replace(self, fields=[[name] for name in names]) for names in usual)]

    def found_in(self, columns: Collection[str]) -> "Inputs":
        for inputs in self.spellings():
            if all(column in columns for column in inputs.columns):
                return inputs
        missing = next(column for column in self.columns if column not in columns)
        raise MVPError(f"There is no field '{missing}', only: {', '.join(map(str, columns)) or 'nothing':.200}.")

    def texts(self, row: Any) -> Texts:
        """From a string, a sequence of strings, or a mapping of named fields."""
        if isinstance(row, Mapping):
            slots = [[row[column] for column in slot] for slot in self.found_in(row).fields]
        else:
            slots = self._slots(row)
        readers = _SPECIAL[self.kind].values() if self.kind in _SPECIAL else [_joined] * len(slots)
        return tuple(text for read, cells in zip(readers, slots, strict=True) for text in read(cells))

    def answerable(self, row: Any) -> Texts:
        """`texts`, for a row that must get an answer."""
        if not self.has_text(texts := self.texts(row)) and self.kind in ("qa", "multiple_choice"):
            raise MVPError(f"A row has no {list(_SPECIAL[self.kind])[1]}: {row!r:.60}.")
        return texts

    def has_text(self, texts: Texts) -> bool:
        """Whether there is anything to answer from."""
        return any(text.strip() for text in (texts[1:] if self.kind in ("qa", "multiple_choice") else texts))

    def _slots(self, row: Any) -> list[list[Any]]:
        parts = list(row) if isinstance(row, tuple | list) else [row]
        is_flat = all(isinstance(part, str) for part in parts)
        if self.kind == "tagging" and (is_flat or (len(parts) == 1 and isinstance(parts[0], list))):
            return [parts if len(parts) == 1 else [parts]]
        if self.kind == "multiple_choice" and len(parts) > 1 and isinstance(parts[0], str):
            return [parts[:1], parts[1:]]
        if len(parts) != len(self.fields) or not is_flat or self.kind == "multiple_choice":
            wanted = "a string" if len(self.fields) == 1 else "a pair of strings"
            wanted = "a text and a list of choices" if self.kind == "multiple_choice" else wanted
            raise MVPError(f"This task takes {wanted} or the fields {', '.join(self.columns)}, not {row!r:.60}.")
        return [[part] for part in parts]
