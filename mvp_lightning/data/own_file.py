"""The rows of `--data.train` and `--data.validation`. Each source is read through once, and its notices given once."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets import Dataset

from mvp_lightning.data.holdout import text_hash
from mvp_lightning.data.names import are_words, phrases
from mvp_lightning.data.sources import stamp
from mvp_lightning.errors import MVPError
from mvp_lightning.files import Table, open_table
from mvp_lightning.files.columns import task_inputs, trained_targets
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows, row_texts, unlabelled_rows
from mvp_lightning.files.roles import TEST, TRAIN, VALIDATION
from mvp_lightning.files.table import Row, listed
from mvp_lightning.kinds import Texts

if TYPE_CHECKING:
    from mvp_lightning.data.options import DataOptions

MAX_UNLABELLED = 4000
IN_MEMORY = "<in memory>"
"""What saved settings have in place of a DataFrame or a `Dataset`."""
LABEL_NAMES = "<label names>"
"""What saved settings have in place of a file, when a pack is made from phrases with each label's name."""


class InMemory:
    """A DataFrame or a `Dataset` as the value of a setting. It is never written to disk."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.table = open_table(rows, flags="--data.")

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self.rows,)


def as_source(rows: Any) -> Any:
    """The value of `train` or `validation` for a path, a hub name, a DataFrame or a `Dataset`."""
    if isinstance(rows, str | os.PathLike):
        return os.fspath(rows)
    return rows if rows is None or isinstance(rows, InMemory) else InMemory(rows)


def savable(data: dict[str, Any]) -> dict[str, Any]:
    return {key: IN_MEMORY if isinstance(value, InMemory) else value for key, value in data.items()}


def absolute(source: Any) -> Any:
    """The absolute path of a file or folder. A hub name, or rows in memory, stay as they are."""
    is_path = isinstance(source, str) and Path(source).expanduser().exists()
    return str(Path(source).expanduser().absolute()) if is_path else source


def training_table(options: "DataOptions") -> Table:
    return _table(options.train, options, "sheet")


def validation_table(options: "DataOptions") -> Table:
    return _table(options.validation, options, "validation_sheet")


def training_rows(options: "DataOptions") -> TargetRows:
    """The file's rows, less those that a column sets aside for scoring. A run that scores nothing takes them all."""
    whole = rows(training_table(options), options.inputs, options.label_columns, options.label_names)
    return whole.only(TRAIN) if whole.splits and options.splits else whole


def set_aside_rows(options: "DataOptions") -> dict[str, TargetRows]:
    """The rows that a column of the training file sets aside, under the names that they are reported with."""
    whole = training_rows(options)
    parts = [whole.only(split) for split in (VALIDATION, TEST) if split in whole.splits]
    is_scored = options.splits and not isinstance(options.folds, int)
    return dict(zip((VALIDATION, TEST), parts, strict=False)) if is_scored else {}


def validation_rows(options: "DataOptions") -> TargetRows:
    """The rows of `--data.validation`, whose columns may have other names than the training file's."""
    table, trained, task = validation_table(options), options.label_columns, options.task_class
    try:
        inputs = task_inputs(table, options.inputs, labels=trained)
        columns = trained_targets(table, task.kind, trained[0], options.label_names, inputs)
    except MVPError as error:
        raise MVPError(
            f"Cannot tell which of {listed(table.columns)} in {table.source} hold the text and the label. "
            f"Name them as in the training file: {listed([*options.inputs.columns, *trained])}."
        ) from error
    return rows(table, inputs, columns, options.label_names).to_score()


def unlabelled_texts(options: "DataOptions") -> list[Texts]:
    """A sample of the distinct texts of `--data.unlabelled`, and of the training file's rows that have no label."""
    found: dict[int, Texts] = {}

    def add(table: Table, inputs: Inputs, chosen: Iterable[Row]) -> int:
        count = 0
        for line, cells in chosen:
            if inputs.has_text(texts := row_texts(table, inputs, line, cells)):
                found[text_hash(texts)], count = texts, count + 1
            if len(found) > 2 * MAX_UNLABELLED:
                for key in sorted(found)[MAX_UNLABELLED:]:
                    del found[key]
        return count

    if options.train not in (None, LABEL_NAMES):
        table, inputs, columns = training_table(options), options.inputs, options.label_columns
        blank = unlabelled_rows(table, inputs, columns[0], options.label_names)
        add(table, inputs, ((line, cells) for line, cells in blank if not table.left_out(cells, columns)))
    if options.unlabelled is not None:
        table = _table(options.unlabelled, replace(options, sheet=None), "sheet")
        if not add(table, task_inputs(table, options.inputs, labels=options.label_columns), table):
            raise MVPError(f"{table.source} has no text. Name another file as --data.unlabelled, or leave that out.")
    return [found[key] for key in sorted(found)[:MAX_UNLABELLED]]


def rows(table: Table, inputs: Inputs, columns: list[str], known: list[str]) -> TargetRows:
    """A table's labelled rows. They are checked once, however often they are asked for."""
    surveyed, key = _surveys(table), repr((inputs, columns))
    if key not in surveyed or list(surveyed[key].counts) != known:
        surveyed[key] = TargetRows(table, inputs, columns, known or None)
    return surveyed[key]


@lru_cache(maxsize=2)
def _surveys(table: Table) -> dict[str, TargetRows]:
    return {}


def _table(source: Any, options: "DataOptions", sheet: str) -> Table:
    if isinstance(source, InMemory):
        return source.table
    if source == LABEL_NAMES:
        return _phrases(tuple(options.label_names))
    if source == IN_MEMORY:
        raise MVPError("This run's rows were a DataFrame or a Dataset, which was not saved. Pass them again.")
    return _opened(absolute(source), stamp(source), getattr(options, sheet), options.header, options.encoding, sheet)


@lru_cache(maxsize=3)
def _opened(source: str, contents: str, sheet: Any, header: bool | None, encoding: str | None, option: str) -> Table:
    return open_table(source, sheet, header, encoding, flags="--data.", sheet_flag=f"--data.{option}")


@lru_cache(maxsize=1)
def _phrases(labels: tuple[str, ...]) -> Table:
    if len(labels) < 2 or not are_words(labels):
        raise MVPError("With no rows, --data.labels must be two or more words or phrases, such as '[sport,politics]'.")
    return open_table(Dataset.from_list(phrases(labels)))
