"""The rows of a table that can be trained on or scored."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mvp_lightning.data.files.cells import cell_text, folded
from mvp_lightning.data.files.table import Table, Tally, listed
from mvp_lightning.data.inputs import Inputs, Texts
from mvp_lightning.data.labels import LabelIndex
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
MAX_CLASSES = 1_000
_SLIPS = re.compile(r"[\u0300-\u036f\u200b .,;_]|-(?=\w)")


def row_texts(table: Table, inputs: Inputs, line: int, cells: Mapping[str, Any]) -> Texts:
    try:
        return inputs.texts(cells)
    except MVPError as error:
        raise MVPError(f"{table.where(line)}: {error} Correct it, or name another column as the text.") from error


class LabelledRows:
    """Yields `(line, texts, label)` for each row that has a text and a label, as often as it is iterated."""

    def __init__(self, table: Table, inputs: Inputs, column: str, known: Sequence[str] | None = None) -> None:
        self.table, self.inputs, self.column = table, inputs, column
        self.no_text, self.no_label = Tally(table.unit), Tally(table.unit)
        spellings = self._spellings(known)
        self._names = {spelling: name for name, group in spellings.items() for spelling in group}
        self.counts = {name: spellings[name].total() for name in known or sorted(spellings, key=_in_order)}
        """Rows for each label: in the order of `known`, or else sorted, numbers by value."""
        if not self._names:
            raise MVPError(f"No row of {table.source} has both a text and a label in {column!r}. Check the columns.")
        if len(self.counts) == 1:
            raise MVPError(
                f"{table.source} has only one class in {column!r}: {listed(self.counts)}. "
                "Add rows of a second class, or name another column as the label."
            )
        for tally, lacking in ((self.no_text, "text"), (self.no_label, f"label in {column!r}")):
            if tally:
                log.warning("%s: skipped %s with no %s.", table.source, tally, lacking)
        if merged := [f"{listed(group, 5)} as {name!r}" for name, group in spellings.items() if set(group) - {name}]:
            log.warning("%s: read the labels %s%s.", table.source, "; ".join(merged[:10]), "; ..." * (len(merged) > 10))
        if alike := [] if known else _alike(self.counts):
            log.warning("%s: %s are separate classes. If they are one, spell them alike.", table.source, listed(alike))

    def _spellings(self, known: Sequence[str] | None) -> dict[str, Counter[str]]:
        """Under each label's name, how often it was written in each way."""
        groups: dict[str, Counter[str]] = defaultdict(Counter)
        keys: dict[str, str] = {}
        for line, texts, spelling in self._all_rows():
            if not any(texts):
                self.no_text.add(line)
            elif not spelling.strip():
                self.no_label.add(line)
            else:
                if spelling not in keys:
                    keys[spelling] = self._known_name(known, spelling, line) if known else folded(spelling)
                groups[keys[spelling]][spelling] += 1
                if len(groups) > MAX_CLASSES and not known:
                    raise MVPError(
                        f"{self.table.source} has more than {MAX_CLASSES:,} classes in {self.column!r}. "
                        "Name another column as the label, or merge classes."
                    )
        return groups if known else {group.most_common(1)[0][0].strip(): group for group in groups.values()}

    def _known_name(self, known: Sequence[str], spelling: str, line: int) -> str:
        keys = [folded(name) for name in known]
        try:
            return spelling if spelling in known else known[LabelIndex(keys)(folded(spelling))]
        except MVPError:
            raise MVPError(
                f"{self.table.where(line)}: the label {listed([spelling])} was never trained on. "
                f"Correct or remove the row. The labels are {listed(known)}."
            ) from None

    def _all_rows(self) -> Iterator[tuple[int, Texts, str]]:
        for line, cells in self.table:
            if isinstance(label := cells[self.column], list | dict):
                raise MVPError(f"{self.table.where(line)}: {label!r:.60} is not one label. Give each row one.")
            yield line, row_texts(self.table, self.inputs, line, cells), cell_text(label)

    def __iter__(self) -> Iterator[tuple[int, Texts, str]]:
        for line, texts, spelling in self._all_rows():
            if any(texts) and spelling.strip():
                yield line, texts, self._names[spelling]

    def __len__(self) -> int:
        return sum(self.counts.values())


def labelled_rows(table: Table, inputs: Inputs, label_column: str, known: Sequence[str] | None = None) -> LabelledRows:
    """With `known`, the labels of a pack or a training file, every row must have one of those, or its number from 0."""
    return LabelledRows(table, inputs, label_column, known)


def _alike(names: Iterable[str]) -> list[str]:
    """Names that differ only by accents or by punctuation between or after words, which may be typing slips."""
    groups = defaultdict(list)
    for name in names:
        if any(map(str.isalpha, name)):
            groups[_SLIPS.sub("", unicodedata.normalize("NFD", folded(name)))].append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]


def _in_order(name: str) -> tuple[float, str]:
    key = folded(name)
    return (int(key), "") if key.removeprefix("-").isdecimal() and len(key) < 20 else (float("inf"), key)
