"""A run's rows before they are tokenised: those to train on, to choose the epoch on, and to report."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.holdout import folds_of, hold_out
from mvp_lightning.data.own_file import LABEL_NAMES, training_rows, validation_rows
from mvp_lightning.data.sources import class_names, sample_order, sources_of, stamp
from mvp_lightning.data.store import batches_of, stored
from mvp_lightning.data.texts import PROBED_ROWS, Texts, packed_columns
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.files.frames import named
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.table import listed

if TYPE_CHECKING:
    from mvp_lightning.config.options import DataOptions

log = logging.getLogger(__name__)
SELECTION, VALIDATION = "selection", "validation"
_OWN_SCHEMA = pa.schema({"row": pa.large_string(), **dict.fromkeys(("line", "stratum", "group"), pa.int64())})


@dataclass(frozen=True)
class Split:
    table: Dataset
    size: int
    """Rows in the whole split, of which the table may be a sample."""
    read: Callable[[Mapping[str, Any]], tuple[Texts, Any]]
    """From a row of the table to its texts and its label as written."""
    key: str | None
    """Equal for equal rows. Rows that must stay off the disk have none."""

    def only(self, rows: Indices) -> "Split":
        rows = np.sort(rows)
        key = self.key and f"{self.key} {xxhash.xxh3_128_hexdigest(rows.tobytes())}"
        return replace(self, table=self.table.select(rows, keep_in_memory=True), key=key)

    def sample(self, rows: int | None, seed: int) -> "Split":
        return self.only(sample_order(len(self.table), seed)[:rows])


class Splits(NamedTuple):
    train: Split
    selection: Split | None
    reported: dict[str, Split]


def whole_splits(options: "DataOptions") -> Splits:
    """As their sources have them, before any row is held out or sampled."""
    if options.train is not None:
        train = _own_split(options, training_rows(options), options.train, options.sheet)
        if options.validation is None:
            return Splits(train, None, {})
        validation = _own_split(options, validation_rows(options), options.validation, options.validation_sheet)
        return Splits(train, None, {VALIDATION: validation})
    sources, train = sources_of(options), benchmark_split(options, "train")
    reported = {f"{tag}{name}": benchmark_split(options, name, tag) for tag in sources for name in options.splits}
    if reported and "test" not in reported and sources[""].is_labelled("test", options.label_columns[0]):
        reported["test"] = benchmark_split(options, "test")
    return Splits(train, None, reported)


def divided(whole: Splits, options: "DataOptions", fold: int | None = None) -> Splits:
    """With rows held out and samples drawn. Of `options.folds`, only the one that is named is held out."""
    is_own = options.train is not None
    train, selection, reported = _of_own_file(whole, options, fold) if is_own else _of_benchmark(whole, options)
    samples = {name: split.sample(options.eval_rows, options.sample_seed) for name, split in reported.items()}
    return Splits(train, selection, samples)


def unseen_rows(splits: Splits) -> Indices:
    """The validation rows whose text is in no training row, and one of each text. Only these calibrate a model."""
    validation = splits.reported[VALIDATION]
    if "group" not in validation.table.column_names:
        return np.arange(len(validation.table))
    groups, first = np.unique(_column(validation, "group"), return_index=True)
    return np.sort(first[~np.isin(groups, _column(splits.train, "group"))])


def splits_of(options: "DataOptions") -> Splits:
    return divided(whole_splits(options), options)


def benchmark_split(options: "DataOptions", name: str, source: str = "") -> Split:
    inputs, column = options.inputs, options.label_columns[0]
    table = sources_of(options)[source].load(name, [*inputs.columns, column])
    names = class_names(table, column, options.label_names) if options.label_names else None
    packed = packed_columns(list(islice(table, PROBED_ROWS)))

    def read(row: Mapping[str, Any]) -> tuple[Texts, Any]:
        return inputs.texts(row, packed), named(row[column], names) if names else row[column]

    return Split(table, len(table), read, repr((table._fingerprint, inputs, column)))


def training_sizes(options: "DataOptions", rows: int) -> tuple[int, int]:
    """How many of a benchmark's training rows are held out, and how many trained on."""
    asked, held_out = options.train_rows or rows, int(options.selection_rows or 0)
    if asked < rows:
        return min(held_out, rows - asked), asked
    if held_out >= rows:
        raise MVPError(f"The training split has {rows} rows, too few to hold {held_out} out and train on the rest.")
    return held_out, rows - held_out


def _of_benchmark(whole: Splits, options: "DataOptions") -> Splits:
    train, order = whole.train, sample_order(whole.train.size, options.sample_seed)
    held_out, trained = training_sizes(options, train.size)
    if trained < (options.train_rows or 0):
        log.warning("The training split has %d rows: %d are trained on, and the rest held out.", train.size, trained)
    return Splits(train.only(order[held_out : held_out + trained]), train.only(order[:held_out]), whole.reported)


def _of_own_file(whole: Splits, options: "DataOptions", fold: int | None) -> Splits:
    """The reported rows serve only for scoring and calibration, so the epoch is chosen on selection rows, if any."""
    train, selection, reported = whole
    if options.folds:
        folds = folds_of(_column(train, "stratum"), _column(train, "group"), options.sample_seed, options.folds)
        if folds.max() + 1 < options.folds:
            raise MVPError(f"{options.name} has {folds.max() + 1} different texts, too few for {options.folds} folds.")
        if len(held := np.flatnonzero(folds == fold)):
            reported = {VALIDATION: replace(train.only(held), size=len(held))}
            train = train.only(np.flatnonzero(folds != fold))
    elif not options.splits:
        reported = {}
    elif reported:
        if shared := int(np.isin(_column(reported[VALIDATION], "group"), _column(train, "group")).sum()):
            log.warning(
                "%d validation rows have a text that is also trained on, which flatters the scores. "
                "They are left out of the calibration.",
                shared,
            )
    elif options.train != LABEL_NAMES:
        train, validation = _held_out(train, options, None)
        reported, unseen = (
            {VALIDATION: validation},
            set(_column(train, "stratum")) - set(_column(validation, "stratum")),
        )
        if unseen and options.task_class.single_label:
            names = (options.label_names[at] for at in sorted(unseen))
            log.warning("Too few rows to hold any out, so not scored: %s.", listed(names))
    if isinstance(options.selection_rows, int):
        train, selection = _held_out(train, options, options.selection_rows)
    return Splits(train.sample(options.train_rows, options.sample_seed), selection, reported)


def _held_out(split: Split, options: "DataOptions", rows: int | None) -> tuple[Split, Split]:
    held = hold_out(_column(split, "stratum"), _column(split, "group"), options.sample_seed, rows)
    if not len(held):
        raise MVPError(
            f"No row of {options.name} can be held out: that takes two different texts with one label, or for "
            "questions, two contexts. Add rows, or pass --data.validation."
        )
    return split.only(np.setdiff1d(np.arange(len(split.table)), held)), replace(split.only(held), size=len(held))


def _column(split: Split, name: str) -> Indices:
    return split.table.with_format("numpy")[name][:]


def _own_split(options: "DataOptions", rows: TargetRows, source: Any, sheet: str | int | None) -> Split:
    inputs, about = (
        options.inputs,
        [sheet, options.header, options.encoding, rows.inputs, options.label_columns, options.labels],
    )
    key = repr([stamp(source), *about]) if isinstance(source, str) else None
    table = stored(key, lambda: batches_of(_records(rows, options), _OWN_SCHEMA))

    def read(row: Mapping[str, Any]) -> tuple[Texts, Any]:
        texts, target = json.loads(row["row"])
        return inputs.texts(texts), target

    return Split(table, len(table), read, key)


def _records(rows: TargetRows, options: "DataOptions") -> Iterator[dict[str, Any]]:
    """A row's stratum is its class. The rows of a group are held out together or not at all."""
    strata, task = {name: index for index, name in enumerate(options.label_names)}, options.task_class
    for line, texts, target in rows:
        yield {
            "row": json.dumps([[getattr(text, "words", text) for text in texts], target]),
            "line": line,
            "stratum": strata[target] if task.single_label else 0,
            "group": xxhash.xxh3_64_intdigest(json.dumps(list(map(folded, task.shared_texts(texts)))).encode()) >> 1,
        }
