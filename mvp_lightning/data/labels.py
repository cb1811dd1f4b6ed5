"""From the label in a row to its class."""

from collections.abc import Sequence
from typing import Any

from mvp_lightning.errors import MVPError


class LabelIndex:
    """Finds a class by its name, whatever the case and the spaces around it, or by its number from 0."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        numbers = {} if any(map(str.isdigit, names)) else {str(index): index for index in range(len(names))}
        self._index = numbers | {name.strip().casefold(): index for index, name in enumerate(names)}
        self._exact = {name: index for index, name in enumerate(names)}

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
