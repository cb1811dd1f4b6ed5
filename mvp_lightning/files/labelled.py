"""The rows of a table that can be trained on or scored."""

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import NUMBER, cell_text, folded, marks_of, undefused
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import LabelIndex, read_target
from mvp_lightning.files.leaks import leaking_columns
from mvp_lightning.files.readers import Name
from mvp_lightning.files.roles import vector_width
from mvp_lightning.files.table import Table, Tally, listed
from mvp_lightning.files.texts import unpacked
from mvp_lightning.kinds import Texts

log = logging.getLogger(__name__)
MAX_CLASSES = 1_000
_TOTAL = re.compile(r"((grand )?totals?|sum):?")
_SLIPS = re.compile(r"[\u0300-\u036f\u200b .,;_]|-(?=\w)")


def row_texts(table: Table, inputs: Inputs, line: int, cells: Mapping[str, Any]) -> Texts:
    try:
        return inputs.texts(cells, table.packed)
    except MVPError as error:
        raise MVPError(f"{table.where(line)}: {error} Correct it, or name another column as the text.") from error


class TargetRows:
    """Yields `(line, texts, target)` for each row that has both, as often as it is iterated.

    Labels that differ only by case or spaces take the commonest spelling. With `known`, the labels of a pack or a
    training file, each must be one of those, or its number from 0.
    """

    def __init__(
        self, table: Table, inputs: Inputs, columns: Sequence[str], known: Sequence[str] | None = None
    ) -> None:
        self.table, self.inputs, self.columns, self._known = table, inputs, list(columns), list(known or ())
        self._keys: dict[str, str] = {}
        """For each spelling of a label, what it has in common with the label's other spellings."""
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self._positions = self._vector_labels()
        self._total = _total_line(table, columns[0])
        skipped: dict[str, Tally] = defaultdict(lambda: Tally(table.unit))
        self._rows, occurrences = self._survey(skipped)
        commonest = {key: seen.most_common(1)[0][0].strip() for key, seen in self._spellings.items()}
        self._names = {key: key if known else spelling for key, spelling in commonest.items()}
        counts = {name: occurrences[key] for key, name in self._names.items()}
        names = (
            known or self._positions or (columns if len(columns) > 1 else sorted(counts, key=inputs.reader.label_order))
        )
        self.counts = {name: counts.get(name, 0) for name in names}
        """How often each label occurs: in the order of `known` or of the columns, or else sorted."""
        self._check()
        for reason, tally in skipped.items():
            log.warning("%s: skipped %s %s.", table.source, tally, reason)
        for column in leaking_columns(table, inputs.columns, columns[0]) if inputs.task.single_label else ():
            log.warning("%s: %r alone gives the label away, so scores on it say little.", table.source, column)
        groups = {self._names[key]: seen for key, seen in self._spellings.items()}
        if merged := [f"{listed(seen, 5)} as {name!r}" for name, seen in groups.items() if set(seen) - {name}]:
            log.warning("%s: read the labels %s%s.", table.source, "; ".join(merged[:10]), "; ..." * (len(merged) > 10))
        if alike := [] if known else _alike(self.counts):
            log.warning("%s: %s are separate classes. If they are one, spell them alike.", table.source, listed(alike))

    def __iter__(self) -> Iterator[tuple[int, Texts, Any]]:
        rows = self._read(lambda label: self._names[self._keys[cell_text(label)]])
        return ((line, texts, target) for line, texts, target, _ in rows if target is not None)

    def __len__(self) -> int:
        return self._rows

    def _vector_labels(self) -> list[str]:
        """Where the column holds vectors of 0 and 1, the label of each place."""
        task, known = self.inputs.task, self._known
        has_classes = (task.single_label or task.multi_label) and len(self.columns) == 1
        width = vector_width(self.table, self.columns[0]) if has_classes else 0
        if known and width not in (0, len(known)):
            if set(self.table.values(self.columns[0])) <= {*known, "[0, 1]", "[1, 0]"}:
                return []  # They are labels' names, or the numbers of two labels.
            raise MVPError(
                f"{self.table.source} has vectors of {width} in {self.columns[0]!r}, "
                f"but there are {len(known)} labels: {listed(known)}. Give each label one place."
            )
        return known[:width] or list(map(str, range(width)))

    def _target_cell(self, cells: Mapping[str, Any]) -> Any:
        if len(self.columns) > 1:
            return {column: cells[column] for column in self.columns}
        cell = cells[self.columns[0]]
        if not (text := cell_text(cell).strip()) or text in self._known:
            return cell
        if isinstance(cell, str):
            cell = undefused(cell)
        if self._positions:
            if len(marks := marks_of(text) or ()) != len(self._positions):
                raise MVPError(
                    f"{text:.60} is not a vector of 0 and 1 with {len(self._positions)} places, as others are."
                )
            cell = list(compress(self._positions, marks))
        if self.inputs.task.single_label and isinstance(labels := unpacked(cell), list):
            # Labelling tools put a row's one class in a list, which is empty until it is labelled.
            return labels if len(labels) > 1 else next(iter(labels), None)
        return cell

    def _read(self, name: Name) -> Iterator[tuple[int, Texts, Any, str]]:
        """Every row, and why it is skipped if it has no target."""
        no_label = f"with no label in {self.columns[0]!r}"
        for line, cells in self.table:
            texts, target = row_texts(self.table, self.inputs, line, cells), None
            if verdict := self.table.left_out(cells, self.columns):
                yield line, texts, None, f"marked as {verdict}"
            elif line == self._total:
                yield line, texts, None, "as the total of those above"
            elif not self.inputs.has_text(texts):
                yield line, texts, None, "with no text"
            else:
                try:
                    texts, target = read_target(self.inputs.kind, texts, self._target_cell(cells), name)
                except MVPError as error:
                    raise MVPError(f"{self.table.where(line)}: {error}") from error
                yield line, texts, target, no_label

    def _survey(self, skipped: Mapping[str, Tally]) -> tuple[int, Counter[str]]:
        """The number of usable rows, and how often each label's key occurs."""
        task, rows, occurrences = self.inputs.task, 0, Counter[str]()
        for line, _, target, reason in self._read(self._noted_key):
            if target is None:
                skipped[reason].add(line)
                continue
            rows += 1
            occurrences.update([target] if task.single_label else target if task.has_labels else ())
            if len(occurrences) > MAX_CLASSES and not self._known:
                raise MVPError(
                    f"{self.table.source} has more than {MAX_CLASSES:,} classes in {self.columns[0]!r}. "
                    f"Merge classes{self._other_column}."
                )
        return rows, occurrences

    def _noted_key(self, label: Any) -> str:
        if (spelling := cell_text(label)) not in self._keys:
            key = self._known_name(spelling) if self._known else folded(self.inputs.reader.new_label(label))
            self._keys[spelling] = key
        self._spellings[self._keys[spelling]][spelling] += 1
        return self._keys[spelling]

    def _known_name(self, spelling: str) -> str:
        if spelling.strip() in (known := self._known):
            return spelling.strip()
        try:
            return known[LabelIndex(list(map(folded, known)))(folded(spelling))]
        except MVPError:
            raise MVPError(
                f"the label {listed([spelling])} was never trained on. "
                f"Correct or remove the row. The labels are {listed(known)}."
            ) from None

    @property
    def _other_column(self) -> str:
        """A cure, where it can work."""
        return ", or name another column as the label" * bool(
            set(self.table.columns) - {*self.inputs.columns, *self.columns}
        )

    def _check(self) -> None:
        source, column = self.table.source, self.columns[0]
        if not self._rows:
            raise MVPError(
                f"No row of {source} has both a text and a label in {column!r}. Label some rows{self._other_column}."
            )
        if self.inputs.task.has_labels and len(self.counts) < 2:
            found = f"only one class in {column!r}: {listed(self.counts)}" if self.counts else f"no class in {column!r}"
            raise MVPError(f"{source} has {found}. Add rows of a second class{self._other_column}.")


def _total_line(table: Table, column: str) -> int | None:
    """The last row's, if it is called a total and holds the sum of the column."""

    def number(row: Mapping[str, Any]) -> float:
        text = folded(cell_text(row.get(column)))
        return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else 0

    line, last = table.last
    if not any(_TOTAL.fullmatch(folded(cell_text(cell))) for cell in last.values()):
        return None
    *above, total = (number(cells) for _, cells in table)
    return line if total > max(above, default=total) and math.isclose(total, sum(above), rel_tol=0.01) else None


def _alike(names: Iterable[str]) -> list[str]:
    """Names that differ only by accents or by punctuation between or after words, which may be typing slips."""
    groups = defaultdict(list)
    for name in names:
        if any(map(str.isalpha, name)):
            groups[_SLIPS.sub("", unicodedata.normalize("NFD", folded(name)))].append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]
