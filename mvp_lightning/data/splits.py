"""A run's rows before they are tokenised: those to train on, to choose the epoch on, and to report."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.holdout import Learned, Mask, folds_of, hold_out, hold_out_again, is_representative, text_hash
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.own_file import LABEL_NAMES, set_aside_rows, training_rows, validation_rows
from mvp_lightning.data.sources import class_names, sample_order, sources_of, stamp
from mvp_lightning.data.store import BATCH_ROWS, batches_of, stored
from mvp_lightning.errors import MVPError
from mvp_lightning.files.frames import class_name
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.table import listed
from mvp_lightning.files.texts import PROBED_ROWS, packed_columns
from mvp_lightning.kinds import Texts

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

    @cached_property
    def hashes(self) -> Indices:
        """A hash of each row's texts, whatever their case and spacing."""
        batches = (zip(*batch.values(), strict=True) for batch in self.table.iter(BATCH_ROWS))
        columns = self.table.column_names
        rows = (dict(zip(columns, cells, strict=True)) for batch in batches for cells in batch)
        return np.fromiter((text_hash(self.read(row)[0]) for row in rows), np.int64, len(self.table))

    def without(self, hashes: Indices) -> "Split":
        """The rows whose texts are not among `hashes`."""
        if not len(hashes) or (kept := ~np.isin(self.hashes, hashes)).all():
            return self
        return replace(self.only(np.flatnonzero(kept)), size=self.size - int((~kept).sum()))


class Splits(NamedTuple):
    train: Split
    selection: Split | None
    reported: dict[str, Split]


def whole_splits(options: DataOptions) -> Splits:
    """As their sources have them, before any row is held out or sampled."""
    if options.train is not None:
        train = _own_split(options, training_rows(options), options.train, options.sheet)
        if options.validation is None:
            set_aside = set_aside_rows(options).items()
            reported = {name: _own_split(options, rows, options.train, options.sheet) for name, rows in set_aside}
            return Splits(train, None, reported)
        validation = _own_split(options, validation_rows(options), options.validation, options.validation_sheet)
        return Splits(train, None, {VALIDATION: validation})
    sources, train = sources_of(options), benchmark_split(options, "train")
    reported = {f"{tag}{name}": benchmark_split(options, name, tag) for tag in sources for name in options.splits}
    if reported and "test" not in reported and sources[""].is_labelled("test", options.label_columns[0]):
        reported["test"] = benchmark_split(options, "test")
    return Splits(train, None, reported)


def divided(whole: Splits, options: DataOptions, fold: int | None = None, learned: Learned | None = None) -> Splits:
    """Hold rows out and draw the samples. Of `options.folds`, only the one that is named is held out.

    No row that the run's starting packs have `learned` is among the selection rows or the reported ones.
    """
    learned = learned or Learned()
    if options.train is None:
        train, selection, reported = _of_benchmark(whole, options, learned)
    else:
        train, selection, reported = _of_own_file(whole, options, fold, learned)
    samples = {name: split.sample(options.eval_rows, options.sample_seed) for name, split in reported.items()}
    return Splits(train, selection, samples)


def unseen_rows(splits: Splits) -> Indices:
    """The validation rows whose text is in no training row, and one of each text. Only these calibrate a model."""
    validation = splits.reported[VALIDATION]
    if "group" not in validation.table.column_names:
        return np.arange(len(validation.table))
    groups, first = np.unique(_column(validation, "group"), return_index=True)
    return np.sort(first[~np.isin(groups, _column(splits.train, "group"))])


def divisible_texts(whole: Splits, options: DataOptions) -> int:
    """Count the distinct texts of a user's file, if a run uses them all and has no other rows to score. Otherwise 0."""
    if options.train == LABEL_NAMES or whole.reported or not options.divides_whole_file:
        return 0
    return len(np.unique(_column(whole.train, "group")))


def splits_of(options: DataOptions, learned: Learned | None = None) -> Splits:
    return divided(whole_splits(options), options, learned=learned)


def benchmark_split(options: DataOptions, name: str, source: str = "") -> Split:
    inputs, column = options.inputs, options.label_columns[0]
    table = sources_of(options)[source].load(name, [*inputs.columns, column])
    names = class_names(table, column, options.label_names) if options.label_names else None
    packed = packed_columns(list(islice(table, PROBED_ROWS)))

    def read(row: Mapping[str, Any]) -> tuple[Texts, Any]:
        return inputs.texts(row, packed), class_name(row[column], names) if names else row[column]

    return Split(table, len(table), read, repr((table._fingerprint, inputs, column)))


def training_sizes(options: DataOptions, rows: int) -> tuple[int, int]:
    """How many of a benchmark's training rows are held out, and how many trained on."""
    asked, held_out = options.train_rows or rows, int(options.selection_rows or 0)
    if asked < rows:
        return min(held_out, rows - asked), asked
    if held_out >= rows:
        raise MVPError(f"The training split has {rows} rows, too few to hold {held_out} out and train on the rest.")
    return held_out, rows - held_out


def _of_benchmark(whole: Splits, options: DataOptions, learned: Learned) -> Splits:
    train, order = whole.train, sample_order(whole.train.size, options.sample_seed)
    held_out, trained = training_sizes(options, train.size)
    if trained < (options.train_rows or 0):
        log.warning("The training split has %d rows: %d are trained on, and the rest held out.", train.size, trained)
    selection = train.only(order[:held_out]).without(learned.trained)
    reported = _unlearned(whole.reported, learned.trained)
    return Splits(train.only(order[held_out : held_out + trained]), selection, reported)


def _of_own_file(whole: Splits, options: DataOptions, fold: int | None, learned: Learned) -> Splits:
    """The reported rows serve only for scoring and calibration, so the epoch is chosen on selection rows, if any."""
    train, selection, reported = whole
    if options.refit is True and reported:
        raise MVPError("--data.refit is not for a file that names its own rows to score. Set it to false.")
    if options.folds:
        if len(held := np.flatnonzero(_folds(train, options, learned) == fold)):
            train, validation = _apart(train, held)
            reported = {VALIDATION: validation}
    elif not options.splits:
        reported = {}
    elif not reported and options.train != LABEL_NAMES and len(held := _validation_rows(train, options, learned)):
        train, validation = _apart(train, held)
        reported = {VALIDATION: validation}
        unscored = set(_column(train, "stratum")) - set(_column(validation, "stratum"))
        if unscored and options.task_class.single_label:
            names = (options.label_names[at] for at in sorted(unscored))
            log.warning("Too few rows to hold any out, so not scored: %s.", listed(names))
    if isinstance(options.selection_rows, int):
        free = np.flatnonzero(_free_rows(train, learned, "--data.selection_rows"))
        train, selection = _apart(train, free[_hold_out(train, options, free, options.selection_rows)])
    train = train.sample(options.train_rows, options.sample_seed)
    if whole.reported:
        reported = _unlearned(reported, np.union1d(train.hashes, learned.trained))
    return Splits(train, selection, reported)


def _unlearned(splits: dict[str, Split], hashes: Indices) -> dict[str, Split]:
    """Take the rows with these hashes out of each split. A split of which nothing is left goes too."""
    kept = {name: split.without(hashes) for name, split in splits.items()}
    for name, split in splits.items():
        if count := len(split.table) - len(kept[name].table):
            log.warning(
                "%d of the %d %s rows are not scored: this run, or a pack that it builds on, trains on their texts.",
                *(count, len(split.table), name),
            )
    return {name: split for name, split in kept.items() if len(split.table)}


def _validation_rows(split: Split, options: DataOptions, learned: Learned) -> Indices:
    """The rows to hold out of a file. There are none if no honest score can be had."""
    if learned.unknown:
        log.warning(
            "%s So no row is held out, and this run has no scores. To get them, pass rows that it never saw as "
            "--data.validation.",
            _no_record(learned),
        )
        return np.zeros(0, np.int64)
    if (free := _is_free(split, learned)).all():
        return _hold_out(split, options, np.arange(len(free)))
    classes, groups = _column(split, "stratum"), _column(split, "group")
    held = hold_out_again(classes, groups, options.sample_seed, free, np.isin(split.hashes, learned.held_out))
    if len(held):
        log.info("%d rows were learned by a pack that this run builds on, so none of them is held out.", (~free).sum())
    else:
        log.warning("%s So this run has no scores. To get them, pass new rows as --data.validation.", _too_few(free))
    return held


def _folds(split: Split, options: DataOptions, learned: Learned) -> Indices:
    """Each row's fold. A row that a starting pack has learned is in none, so it is always trained on."""
    free, classes = _free_rows(split, learned, "--data.folds"), _column(split, "stratum")
    folds, count = np.full(len(free), -1), int(options.folds or 1)
    folds[free] = folds_of(classes[free], _column(split, "group")[free], options.sample_seed, count)
    if folds.max() + 1 < count:
        texts = "different texts" if free.all() else "new texts"
        raise MVPError(f"{options.name} has {folds.max() + 1} {texts}, too few for {options.folds} folds.")
    return folds


def _is_free(split: Split, learned: Learned) -> Mask:
    """Whether each row may be held out, which takes a group of which no row has been learned."""
    groups = _column(split, "group")
    if not len(learned.trained):
        return np.ones(len(groups), bool)
    return ~np.isin(groups, groups[np.isin(split.hashes, learned.trained)])


def _free_rows(split: Split, learned: Learned, flag: str) -> Mask:
    """`_is_free`, for a flag that cannot be obeyed without such rows."""
    if learned.unknown:
        raise MVPError(f"{_no_record(learned)} Leave out {flag}, and pass rows that it never saw as --data.validation.")
    if not is_representative(_column(split, "stratum"), free := _is_free(split, learned)):
        raise MVPError(f"{_too_few(free)} Leave out {flag}, or add new rows of every label.")
    return free


def _no_record(learned: Learned) -> str:
    return (
        f"The pack {learned.unknown[0]} may have learned any of these rows: only the directory of the run that "
        "trained a pack records that."
    )


def _too_few(free: Mask) -> str:
    return (
        f"The packs that this run builds on have learned {(~free).sum()} of these {len(free)} rows, and the rest "
        "cannot stand for the file."
    )


def _hold_out(split: Split, options: DataOptions, among: Indices, rows: int | None = None) -> Indices:
    """The rows to hold out, as positions in `among`."""
    held = hold_out(_column(split, "stratum")[among], _column(split, "group")[among], options.sample_seed, rows)
    if not len(held):
        raise MVPError(
            f"No row of {options.name} can be held out: that takes two different texts with one label, or for "
            "questions, two contexts. Add rows, or pass --data.validation."
        )
    return held


def _apart(split: Split, held: Indices) -> tuple[Split, Split]:
    """The other rows, and the `held` ones."""
    return split.only(np.setdiff1d(np.arange(len(split.table)), held)), replace(split.only(held), size=len(held))


def _column(split: Split, name: str) -> Indices:
    return split.table.with_format("numpy")[name][:]


def _own_split(options: DataOptions, rows: TargetRows, source: Any, sheet: str | int | None) -> Split:
    inputs, about = (
        options.inputs,
        [sheet, options.header, options.encoding, rows.inputs, options.label_columns, options.labels],
    )
    key = repr([stamp(source), rows.split, *about]) if isinstance(source, str) else None
    table = stored(key, lambda: batches_of(_records(rows, options), _OWN_SCHEMA))

    def read(row: Mapping[str, Any]) -> tuple[Texts, Any]:
        texts, target = json.loads(row["row"])
        return inputs.texts(texts), target

    return Split(table, len(table), read, key)


def _records(rows: TargetRows, options: DataOptions) -> Iterator[dict[str, Any]]:
    """A row's stratum is its class. The rows of a group are held out together or not at all."""
    strata, task = {name: index for index, name in enumerate(options.label_names)}, options.task_class
    for line, texts, target in rows:
        yield {
            "row": json.dumps([[getattr(text, "words", text) for text in texts], target]),
            "line": line,
            "stratum": strata[target] if task.single_label else 0,
            "group": text_hash(task.shared_texts(texts)),
        }
