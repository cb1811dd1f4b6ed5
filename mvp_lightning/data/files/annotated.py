"""The rows of a table that can be trained on or scored, for the task kinds that are not classification."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mvp_lightning.data.files.cells import cell_text, folded
from mvp_lightning.data.files.labelled import MAX_CLASSES, LabelledRows, row_texts
from mvp_lightning.data.files.table import Table, Tally
from mvp_lightning.data.inputs import Inputs, Texts
from mvp_lightning.data.labels import LabelIndex
from mvp_lightning.data.targets import OUTSIDE, read_target
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)


class AnnotatedRows:
    """Yields `(line, texts, target)` for each row that has both, as often as it is iterated."""

    def __init__(self, table: Table, inputs: Inputs, columns: Sequence[str], known: Sequence[str] | None) -> None:
        self.table, self.inputs, self.columns = table, inputs, list(columns)
        self._known, self._spellings = LabelIndex(known) if known else None, dict[str, str]()
        self._no_text, self._no_target = Tally(table.unit), Tally(table.unit)
        self._rows, counts = 0, Counter[str]()
        for _, _, target in self:
            self._rows += 1
            counts.update(target if inputs.kind in ("multi_label", "tagging") else ())
        names = known or (columns if len(columns) > 1 else sorted(counts, key=lambda name: (name != OUTSIDE, name)))
        self.counts = {name: counts[name] for name in names}
        """How often each label or tag occurs."""
        if not self._rows:
            raise MVPError(
                f"No row of {table.source} has both a text and a label in {columns[0]!r}. Check the columns."
            )
        if inputs.kind in ("multi_label", "tagging") and len(self.counts) < 2:
            raise MVPError(f"{table.source} has fewer than two different labels in {columns[0]!r}.")
        for tally, lacking in ((self._no_text, "text"), (self._no_target, f"label in {columns[0]!r}")):
            if tally:
                log.warning("%s: skipped %s with no %s.", table.source, tally, lacking)

    def __iter__(self) -> Iterator[tuple[int, Texts, Any]]:
        for line, cells in self.table:
            if not self.inputs.has_text(texts := row_texts(self.table, self.inputs, line, cells)):
                self._no_text.add(line)
                continue
            cell = {name: cells[name] for name in self.columns} if len(self.columns) > 1 else cells[self.columns[0]]
            try:
                texts, target = read_target(self.inputs.kind, texts, cell, self._name)
            except MVPError as error:
                raise MVPError(f"{self.table.where(line)}: {error}") from error
            if target is None:
                self._no_target.add(line)
            else:
                yield line, texts, target

    def __len__(self) -> int:
        return self._rows

    def _name(self, label: Any) -> str:
        """Spellings that differ only by case or spaces take the first one's name."""
        if self._known:
            return self._known.name(label)
        if self.inputs.kind == "tagging" and not isinstance(label, str):
            raise MVPError("The tags are numbers. Give their names, in order, with --data.labels.")
        if len(self._spellings) > MAX_CLASSES:
            raise MVPError(f"There are more than {MAX_CLASSES:,} labels. Name another column as the label.")
        return self._spellings.setdefault(folded(text := cell_text(label).strip()), text)


TargetRows = LabelledRows | AnnotatedRows


def target_rows(table: Table, inputs: Inputs, columns: Sequence[str], known: Sequence[str] | None = None) -> TargetRows:
    """With `known`, the labels of a pack or a training file, every row must keep to those."""
    if inputs.kind == "classification":
        return LabelledRows(table, inputs, columns[0], known)
    return AnnotatedRows(table, inputs, columns, known)
