"""A task's input fields, and the forms in which a row may come."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mvp_lightning.errors import MVPError

SLOTS = ("text", "text_pair")
Texts = tuple[str, ...]
"""One text, or a pair."""


@dataclass(frozen=True)
class Inputs:
    fields: list[list[str]]
    """For the text and for its pair, if there is one, the columns that are joined to make it."""

    @classmethod
    def of(cls, text: str | Sequence[str], text_pair: str | Sequence[str] | None = None) -> "Inputs":
        return cls([[slot] if isinstance(slot, str) else list(slot) for slot in (text, text_pair) if slot])

    @property
    def columns(self) -> list[str]:
        return [column for slot in self.fields for column in slot]

    def spellings(self) -> list["Inputs"]:
        """A row may use the trained column names, or `text` and `text_pair`."""
        return [self, Inputs.of(*SLOTS[: len(self.fields)])]

    def found_in(self, columns: Collection[str]) -> "Inputs":
        for inputs in self.spellings():
            if all(column in columns for column in inputs.columns):
                return inputs
        missing = next(column for column in self.columns if column not in columns)
        raise MVPError(f"There is no field '{missing}', only: {', '.join(map(str, columns)) or 'nothing'}.")

    def texts(self, row: Any) -> Texts:
        """From a string, a pair of strings, or a mapping of named fields."""
        if isinstance(row, Mapping):
            slots = self.found_in(row).fields
            return tuple(" ".join(filter(None, (_text(row[column]) for column in slot))) for slot in slots)
        parts = row if isinstance(row, tuple | list) else [row]
        if len(parts) != len(self.fields) or not all(isinstance(part, str) for part in parts):
            wanted = "a string" if len(self.fields) == 1 else "a pair of strings"
            raise MVPError(f"This task takes {wanted} or the fields {', '.join(self.columns)}, not {row!r:.60}.")
        return tuple(map(_text, parts))


def _text(value: Any) -> str:
    if value is None or value != value:  # NaN is how pandas says "missing".
        return ""
    if isinstance(value, list | dict | bytes):
        raise MVPError(f"A field must hold text, not {value!r:.60}.")
    text = str(value).replace("\r\n", "\n").replace("\r", "\n").strip()
    return text.encode(errors="replace").decode()  # Tokenizers refuse half an emoji, which JSON allows.
