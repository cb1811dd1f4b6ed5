"""A task's input fields, and the forms in which a row may come."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.readers import READERS, Reader
from mvp_lightning.files.texts import SLOTS, is_missing, joined, passage, unpacked
from mvp_lightning.kinds import DEFAULT_KIND, KINDS, Kind, TaskKind, Texts


@dataclass(frozen=True)
class Inputs:
    """The fields that a task reads its texts from, and its kind."""

    fields: list[list[str]]
    """For the text and for its pair, if there is one, the columns that make it."""
    kind: Kind = DEFAULT_KIND

    def __post_init__(self) -> None:
        if (slots := self.task.slots) and len(self.fields) != len(slots):
            flags = zip(slots, SLOTS, strict=False)
            raise MVPError(f"A {self.kind} task reads {' and '.join(f'{a} (as {b})' for a, b in flags)}, and no more.")

    @classmethod
    def of(cls, text: Any, text_pair: Any = None, kind: Kind = DEFAULT_KIND) -> "Inputs":
        slots = ([slot] if isinstance(slot, str | int) else slot for slot in (text, text_pair) if slot)
        return cls([list(map(str, slot)) for slot in slots], kind)

    @property
    def task(self) -> type[TaskKind]:
        return KINDS[self.kind]

    @property
    def reader(self) -> type[Reader]:
        return READERS[self.kind]

    @property
    def columns(self) -> list[str]:
        return [column for slot in self.fields for column in slot]

    def spellings(self) -> list["Inputs"]:
        """A row may use the trained column names, `text` and `text_pair`, or its kind's usual names."""
        usual = filter(None, [SLOTS[: len(self.fields)], self.task.slots])
        return [self, *(replace(self, fields=[[name] for name in names]) for names in usual)]

    def found_in(self, columns: Collection[str]) -> "Inputs":
        """The first of the `spellings` whose columns are all among `columns`."""
        if all(column in columns for column in self.columns):
            return self
        for inputs in self.spellings():
            if all(column in columns for column in inputs.columns):
                return inputs
        missing = next(column for column in self.columns if column not in columns)
        raise MVPError(f"There is no field '{missing}', only: {', '.join(map(str, columns)) or 'nothing':.200}.")

    def texts(self, row: Any, packed: Collection[str] = ()) -> Texts:
        """The texts of a string, a sequence of strings, or a mapping of named fields. A missing value is empty.

        A string is always text, except in a file's `packed` columns, where the kind may take it for a list.
        """
        slots = self._slots(row, packed)
        readers = self.reader.slot_readers or [joined] * len(slots)
        return tuple(text for read, cells in zip(readers, slots, strict=True) for text in read(cells))

    def as_given(self, row: Any) -> str:
        """A row's first text with no character moved, which spans can point into. Its cells are joined by spaces."""
        return passage(self._slots(row, ())[0])[0]

    def _slots(self, row: Any, packed: Collection[str]) -> Sequence[list[Any]]:
        """Return the cells of each of a row's texts."""
        if is_missing(row) or (isinstance(row, str) and not row.strip()):
            slots = [[""] for _ in self.fields]
        elif isinstance(row, Mapping):
            slots = [
                [unpacked(row[column]) if column in packed and self._takes_list(at) else row[column] for column in slot]
                for at, slot in enumerate(self.found_in(row).fields)
            ]
        else:
            parts = row if isinstance(row, tuple | list) else [row]
            slots = self.reader.slot_cells(["" if is_missing(part) else part for part in parts]) or []
        if len(slots) != len(self.fields):
            wanted = self.reader.row_description or ("a string" if len(self.fields) == 1 else "a pair of strings")
            raise MVPError(f"This task takes {wanted} or the fields {', '.join(self.columns)}, not {row!r:.60}.")
        return slots

    def has_text(self, texts: Texts) -> bool:
        return self.task.has_text(texts)

    def _takes_list(self, slot: int) -> bool:
        return slot == self.task.list_slot and len(self.fields[slot]) == 1
