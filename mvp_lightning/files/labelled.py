"""The rows of a table that can be trained on or scored."""

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import compress
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.cells import NO_LABEL, NUMBER, cell_text, folded, marks_of, undefused
from mvp_lightning.files.columns import matching
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import LabelIndex, read_target
from mvp_lightning.files.leaks import leaking_columns
from mvp_lightning.files.readers import Name, Note
from mvp_lightning.files.table import FaultyRow, Row, Table, Tally, listed
from mvp_lightning.files.texts import unpacked
from mvp_lightning.kinds import Texts

MAX_CLASSES = 1_000
MAX_FAULTY_SHARE = 0.1
"""With more faulty rows than this, the fault is likely in how the file is read, so it is refused."""
_FAULTY = "skipped {} with a faulty annotation"
_NO_ENTITY = (
    "most rows have no entity: {}. They teach that there is none, so remove any that were never annotated, "
    "which doccano exports in the same way"
)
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
        self._no_label = missing_marks(self._known) if inputs.reader.has_missing_marks else frozenset()
        self._reader = inputs.reader(table, self._sample(), self._known)
        self._split_column = roles.split_column(table, [*inputs.columns, *columns])
        self.split: str | None = None
        """The one split whose rows are yielded, in a copy that `only` made."""
        self._notices: dict[str, Tally] = defaultdict(lambda: Tally(table.unit))
        """The rows that each notice is about. A notice has `{}` where they are named."""
        self._first_fault = ""
        self._rows, occurrences = self._survey()
        commonest = {key: seen.most_common(1)[0][0].strip() for key, seen in self._spellings.items()}
        self._names = {key: key if known else spelling for key, spelling in commonest.items()}
        counts = {name: occurrences[key] for key, name in self._names.items()}
        in_order = sorted(counts, key=inputs.reader.label_order)
        names = known or self._positions or (columns if len(columns) > 1 else in_order)
        self.counts = {name: counts.get(name, 0) for name in names}
        """How often each label occurs: in the order of `known` or of the columns, or else sorted."""
        self.splits = dict(self._rows) if roles.TRAIN in self._rows and len(self._rows) > 1 else {}
        """The number of rows in each split, if a column sets some aside for scoring."""
        self._check()
        self._report()

    def __iter__(self) -> Iterator[tuple[int, Texts, Any]]:
        rows = self._read(lambda label: self._names[self._keys[cell_text(label)]], lambda line, notice: None)
        return ((line, texts, target) for line, texts, target, split in rows if self.split in (None, split))

    def __len__(self) -> int:
        return self._rows[self.split] if self.split else self._rows.total()

    def only(self, split: str) -> "TargetRows":
        """The rows of one of the `splits`."""
        rows = copy(self)
        rows.split = split
        return rows

    def to_score(self) -> "TargetRows":
        """The file's test rows, or else its validation rows, or else all its rows."""
        for split in (roles.TEST, roles.VALIDATION):
            if split in self.splits:
                self.table.warn(f"{self.table.source}: only the {split} rows are scored.", logging.INFO)
                return self.only(split)
        return self

    def _sample(self) -> Iterator[tuple[Texts, Any]]:
        for cells in self.table.sample:
            with suppress(MVPError):
                texts = self.inputs.texts(dict.fromkeys(self.inputs.columns) | cells, self.table.packed)
                yield texts, unpacked(cells.get(self.columns[0]))

    def _vector_labels(self) -> list[str]:
        """Where the column holds vectors of 0 and 1, the label of each place."""
        task, known = self.inputs.task, self._known
        has_classes = (task.single_label or task.multi_label) and len(self.columns) == 1
        width = roles.vector_width(self.table, self.columns[0]) if has_classes else 0
        if known and width not in (0, len(known)):
            if set(self.table.values(self.columns[0])) <= {*known, "[0, 1]", "[1, 0]"}:
                return []  # They are labels' names, or the numbers of two labels.
            raise MVPError(
                f"{self.table.source} has vectors of {width} in {self.columns[0]!r}, "
                f"but there are {len(known)} labels: {listed(known)}. Give each label one place."
            )
        return known[:width] or list(map(str, range(width)))

    def _target_cell(self, texts: Texts, cells: Mapping[str, Any], note: Note) -> Any:
        if len(self.columns) > 1:
            return {column: cells[column] for column in self.columns}
        cell = cells[self.columns[0]]
        text = cell_text(cell).strip()
        if not text or text in self._no_label:
            return None
        if text in self._known and self.inputs.task.single_label:
            return cell
        if self._positions and text not in self._known:
            marks = marks_of(text) or ()
            if len(marks) != len(self._positions):
                raise FaultyRow(
                    f"{text:.60} is not a vector of 0 and 1 with {len(self._positions)} places, as others are."
                )
            cell = list(compress(self._positions, marks))
        elif isinstance(cell, str) and text not in self._known:
            cell = undefused(cell)
        return self._reader.cleaned(texts, cell, note)

    def _read(self, name: Name, notify: Callable[[int, str], None]) -> Iterator[tuple[int, Texts, Any, str]]:
        """Each usable row's line, texts, target and split. `notify` is told of the rows that are skipped or mended."""
        table, inputs, line = self.table, self.inputs, 0

        def note(mend: str) -> None:
            notify(line, f"{mend}, in {{}}")

        for line, cells in table:
            texts = row_texts(table, inputs, line, cells)
            if verdict := table.left_out(cells, self.columns):
                notify(line, f"skipped {{}} marked as {verdict}")
            elif line == self._total:
                notify(line, "skipped {} as the total of those above")
            elif not inputs.has_text(texts):
                notify(line, "skipped {} with no text")
            else:
                try:
                    cell = self._target_cell(texts, cells, note)
                    texts, target = read_target(inputs.kind, texts, cell, name)
                except FaultyRow as error:
                    self._first_fault = self._first_fault or f"{table.where(line)}: {error}"
                    notify(line, _FAULTY)
                    continue
                except MVPError as error:
                    raise MVPError(f"{table.where(line)}: {error}") from error
                if target is None:
                    notify(line, self._unlabelled_notice(cells))
                    continue
                if inputs.task.per_token and cell == []:
                    notify(line, _NO_ENTITY)
                split = roles.split_of(cell_text(cells[self._split_column])) if self._split_column else roles.TRAIN
                yield line, texts, target, split

    def _unlabelled_notice(self, cells: Mapping[str, Any]) -> str:
        notice, mark = f"skipped {{}} with no label in {self.columns[0]!r}", cell_text(cells[self.columns[0]]).strip()
        if mark not in self._no_label:
            return notice
        is_open = self.inputs.task.has_labels and not self._known
        cure = f". If that is a class, list all the classes in {self.table.flags}labels" if is_open else ""
        return f"{notice}, only {mark!r}{cure}"

    def _survey(self) -> tuple[Counter[str], Counter[str]]:
        """The number of usable rows in each split, and how often each label's key occurs."""
        task, rows, occurrences = self.inputs.task, Counter[str](), Counter[str]()
        for _, _, target, split in self._read(self._noted_key, lambda line, notice: self._notices[notice].add(line)):
            rows[split] += 1
            if task.single_label:
                occurrences[target] += 1
            elif task.has_labels:
                occurrences.update(target)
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
        """The end of a cure, if the table has another column that could be named."""
        is_spare = set(self.table.columns) - {*self.inputs.columns, *self.columns}
        return ", or name another column as the label" if is_spare else ""

    def _check(self) -> None:
        source, column = self.table.source, self.columns[0]
        if self._notices[_FAULTY].count > max(MAX_FAULTY_SHARE * len(self), 1 if len(self) > 1 else 0):
            raise MVPError(self._first_fault)
        if not len(self):
            if not any(map(self.table.values, self.inputs.columns)):
                empty = listed(self.inputs.columns)
                raise MVPError(f"{source}: the column {empty} is empty. Fill it, or name another as the text.")
            raise MVPError(
                f"No row of {source} has both a text and a label in {column!r}. Label some rows{self._other_column}."
            )
        if self.inputs.task.has_labels and len(self.counts) < 2:
            found = f"only one class in {column!r}: {listed(self.counts)}" if self.counts else f"no class in {column!r}"
            raise MVPError(f"{source} has {found}. Add rows of a second class{self._other_column}.")
        numbers = list(map(folded, self.counts))
        if not self._known and numbers[:3] == ["-1", "0", "1"] and all(map(str.isdecimal, numbers[1:])):
            raise MVPError(
                f"{source}: -1 in {column!r} could be a class, or mark rows that have no label. For a class, pass "
                f"{self._labels_flag(numbers)}. To skip those rows, pass {self._labels_flag(numbers[1:])}."
            )

    def _labels_flag(self, labels: list[str]) -> str:
        is_fit = self.table.flags == "--data."
        return f"--data.labels '[{','.join(labels)}]'" if is_fit else f"--labels {' '.join(labels)}"

    def _report(self) -> None:
        table, source = self.table, self.table.source
        notices = {notice: rows for notice, rows in self._notices.items() if rows}
        if _NO_ENTITY in notices and notices[_NO_ENTITY].count <= len(self) / 2:
            del notices[_NO_ENTITY]
        for notice, rows in notices.items():
            example = f" {self._first_fault}" if notice == _FAULTY else ""
            table.warn(f"{source}: {notice.replace('{}', str(rows), 1)}.{example}")
        if self.splits:
            sizes = ", ".join(f"{count:,} {split}" for split, count in self.splits.items())
            table.warn(f"{source}: {self._split_column!r} splits the rows: {sizes}.", logging.INFO)
        is_classes = self.inputs.task.single_label
        for column in leaking_columns(table, self.inputs.columns, self.columns[0]) if is_classes else ():
            table.warn(f"{source}: {column!r} alone gives the label away, so scores on it say little.")
        groups = {self._names[key]: seen for key, seen in self._spellings.items()}
        if merged := [f"{listed(seen, 5)} as {name!r}" for name, seen in groups.items() if set(seen) - {name}]:
            table.warn(f"{source}: read the labels {'; '.join(merged[:10])}{'; ...' if len(merged) > 10 else ''}.")
        if not self._known and (alike := _alike(self.counts)):
            table.warn(f"{source}: {listed(alike)} are separate classes. If they are one, spell them alike.")


def missing_marks(known: Sequence[str]) -> frozenset[str]:
    """The cells that mean "no label". Once the labels are known, -1 is one of them, unless it is a label."""
    marks = NO_LABEL | {"-1", "-1.0"} if known else NO_LABEL
    return frozenset(mark for mark in marks if folded(mark) not in map(folded, known))


def unlabelled_rows(table: Table, inputs: Inputs, trained: str, labels: Sequence[str]) -> Iterator[Row]:
    """The rows that have no label yet, for a pack with these `labels` whose targets were in the column `trained`."""
    names = labels if inputs.task.multi_label and trained in labels else [trained]
    own = [column for column in (matching(table, name) for name in names) if column and column not in inputs.columns]
    columns = own or roles.named_labels(table, inputs.columns)
    blank = {"", "[]", "{}", *missing_marks(labels)}
    return ((line, cells) for line, cells in table if all(cell_text(cells[name]).strip() in blank for name in columns))


def _total_line(table: Table, column: str) -> int | None:
    """The last row's line, if that row is called a total and holds the sum of the column."""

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
