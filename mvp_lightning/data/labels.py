"""From the label in a row to its class."""

import re
from collections.abc import Sequence
from typing import Any

from mvp_lightning.data.inputs import Kind, Texts
from mvp_lightning.data.targets import read_target
from mvp_lightning.errors import MVPError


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
        problem = f"The label {text!r:.60} is unknown" if text else "A row has no label"
        raise MVPError(f"{problem}. The labels are {', '.join(self.names)}, or their numbers from 0.")


def spoken(label: str) -> str:
    """A label's name as words: `card_arrival` and `cardArrival` are "card arrival"."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).split()) or label


def numbered(kind: Kind, texts: Texts, cell: Any, index: LabelIndex) -> tuple[Texts, Any]:
    """A row's texts, and its target with the labels' numbers for their names, as the task kinds take it."""
    texts, target = read_target(kind, texts, cell, index.name)
    if target is None:
        raise MVPError("A row has no label.")
    if kind in ("multi_label", "tagging"):
        return texts, list(map(index, target))
    return texts, index(target) if kind == "classification" else target
