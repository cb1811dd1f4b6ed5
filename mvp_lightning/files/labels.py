"""Turns the label in a row into the target that a task is trained on."""

import re
from collections.abc import Sequence
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.readers import READERS, Name
from mvp_lightning.files.texts import unpacked
from mvp_lightning.kinds import KINDS, Kind, Texts


class LabelIndex:
    """Finds a class by its name, whatever the case and the spaces around it, or by its number from 0."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        numbers = {} if any(map(str.isdigit, names)) else {str(index): index for index in range(len(names))}
        self._index = numbers | {name.strip().casefold(): index for index, name in enumerate(names)}
        self._exact = {name: index for index, name in enumerate(names)}

    def name(self, label: Any) -> str:
        return self.names[self(label)]

    def __call__(self, label: Any) -> int:
        text = "" if label is None else str(label).strip()
        for index in (
            self._exact.get(text),
            *(self._index.get(key.casefold()) for key in (text, text.removesuffix(".0"))),
        ):
            if index is not None:
                return index
        raise self.refusal(f"The label {text!r:.60} is unknown" if text else "A row has no label")

    def refusal(self, problem: str) -> MVPError:
        return MVPError(f"{problem}. The labels are {', '.join(self.names)}, or their numbers from 0.")


def spoken(label: str) -> str:
    """A label's name as words: `card_arrival` and `cardArrival` are "card arrival"."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).split()) or label


def read_target(kind: Kind, texts: Texts, cell: Any, name: Name) -> tuple[Texts, Any]:
    """A row's texts, and its target, which is `None` if it has none."""
    if not isinstance(cell, str):
        cell = unpacked(cell)
    is_blank = cell is None or (isinstance(cell, str | float) and not cell_text(cell).strip())
    return (texts, None) if is_blank else READERS[kind].read_target(texts, cell, name)


def numbered(kind: Kind, texts: Texts, cell: Any, index: LabelIndex) -> tuple[Texts, Any]:
    """A row's texts, and its target with the labels' numbers for their names, as the task kinds take it."""
    texts, target = read_target(kind, texts, cell, index.name)
    if target is None:
        raise index.refusal("A row has no label") if index.names else MVPError("A row has no label.")
    if KINDS[kind].single_label:
        return texts, index(target)
    return texts, list(map(index, target)) if KINDS[kind].has_labels else target
