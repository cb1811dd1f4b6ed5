"""A benchmark's splits as `datasets` tables, from the hub or from local files. They stay on disk, memory-mapped."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.store import BATCH_ROWS, batches_of, stored
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files import open_table
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.containers import class_paths

if TYPE_CHECKING:
    from mvp_lightning.data.options import DataOptions

DATA_DIR = "MVP_DATA_DIR"
_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv", ".xlsx")
_GLUE_COLUMNS = {"premise": "sentence1", "hypothesis": "sentence2", "label": "gold_label"}
"""What GLUE's original files call MNLI's columns. VALUE keeps that layout."""


@dataclass(frozen=True)
class Source:
    """Where a benchmark's splits come from: a local folder if one is set, and otherwise the hub."""

    name: str
    hub: str | None
    folder: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)
    """This source's name for a column, where it is not the task's."""

    def load(self, split: str, columns: Sequence[str]) -> Dataset:
        """Load a split, with just `columns` under the task's names."""
        table = self._local(split) if self._folder() else self._from_hub(split)
        names = {self._column(table, column): column for column in columns}
        if not names.keys() <= set(table.column_names):  # Translation sets keep their languages in one struct.
            table = table.flatten()
            inner = {name.rpartition(".")[2]: name for name in table.column_names}
            names = {name if name in table.column_names else inner.get(name, name): own for name, own in names.items()}
        if missing := [name for name in names if name not in table.column_names]:
            raise MVPError(
                f"{self.name}/{split} has no column '{missing[0]}', only: {', '.join(table.column_names)}. "
                "Name the right ones with --data.text, --data.text_pair and --data.label, or --data.dialect_columns."
            )
        if not len(table):
            raise MVPError(f"{self.name}/{split} has no rows.")
        return table.select_columns(list(names)).rename_columns(names)

    def _column(self, table: Dataset, column: str) -> str:
        """The table's name for one of the task's columns."""
        is_original = column not in table.column_names and _GLUE_COLUMNS.get(column) in table.column_names
        return self.renamed.get(column) or (_GLUE_COLUMNS[column] if is_original else column)

    def is_labelled(self, split: str, label: str) -> bool:
        """Whether there is such a local file, with labels. GLUE's test splits have -1 for all of them."""
        if not (path := self._file(split)):
            return False
        return str(_read(path)[0].get(self.renamed.get(label, label))) not in ("None", "", "-1")

    def stamp(self) -> list[str | None]:
        """Digests that change when the data does, but not when it moves."""
        folder = self._folder()
        files = sorted(path for path in folder.glob("*") if path.suffix in _SUFFIXES) if folder else []
        return [_file_digest(path, path.stat().st_mtime_ns) for path in files] or [self.hub]

    def _folder(self) -> Path | None:
        if not self.folder and not os.environ.get(DATA_DIR):
            return None
        return Path(self.folder or Path(os.environ[DATA_DIR], self.name)).expanduser().resolve()

    def _file(self, split: str) -> Path | None:
        folder = self._folder()
        names = (f"{name}{suffix}" for name in _split_names(split) for suffix in _SUFFIXES)
        return next(filter(Path.is_file, map(folder.joinpath, names)), None) if folder else None

    def _local(self, split: str) -> Dataset:
        if path := self._file(split):
            return _read(path)
        setting = "--data.folder" if self.folder else f"{DATA_DIR}, or unset it to read from the hub"
        raise MVPError(f"There is no {split}{' or '.join(_SUFFIXES)} in {self._folder()}. Check {setting}.")

    def _from_hub(self, split: str) -> Dataset:
        cure = f"Set {DATA_DIR} to a folder that holds {self.name}/{split}.parquet."
        if not self.hub:
            raise MVPError(f"The data set '{self.name}' has no place on the hub. {cure}")
        path, _, subset = self.hub.partition(":")
        errors = []
        for name in _split_names(split):
            try:
                return datasets.load_dataset(path, subset or None, split=name)
            except Exception as error:  # The hub's client raises many kinds, with no common base.
                errors.append(error)
                if not isinstance(error, ValueError):  # Only that can mean an unknown split.
                    break
        raise MVPError(f"Cannot load '{self.hub}' from the hub ({first_line(errors[0]):.160}). {cure}") from errors[0]


def _split_names(split: str) -> list[str]:
    """A split's name, and then what GLUE's original files and VALUE call it: `dev_matched` for `validation_matched`."""
    return list(dict.fromkeys([split, split.replace("validation", "dev", 1)]))


def stamp(source: str) -> str:
    """A digest of the contents of a user's file or folder of classes. A hub name stands for itself."""
    if (path := Path(source).expanduser()).is_dir():
        files = [(file.parts[-2:], stamp(str(file))) for file in class_paths(path)]
        return hashlib.sha256(repr(files).encode()).hexdigest()
    return _file_digest(path.resolve(), path.stat().st_mtime_ns) if path.is_file() else source


def stamps(options: "DataOptions") -> list[Any]:
    """The stamps of all the data that a run reads."""
    if options.train:
        return [stamp(source) for source in (options.train, options.validation) if source]
    return [source.stamp() for source in sources_of(options).values()]


@cache
def _file_digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> Dataset:
    """Load a split's file. Parquet keeps its types, and in any other format every cell is read as text."""

    def parquet() -> Iterator[pa.RecordBatch]:
        try:
            with pq.ParquetFile(path) as file:
                yield pa.RecordBatch.from_pylist([], file.schema_arrow)  # A file of no rows still has columns.
                yield from file.iter_batches(BATCH_ROWS)
        except (pa.ArrowException, OSError) as error:
            raise MVPError(f"Cannot read {path}: {first_line(error)}") from error

    def text() -> Iterator[pa.RecordBatch]:
        table = open_table(path, flags="")
        return batches_of({column: cell_text(value) for column, value in row.items()} for _, row in table)

    return stored([stamp(str(path)), path.suffix], parquet if path.suffix == ".parquet" else text)


def sources_of(options: "DataOptions") -> dict[str, Source]:
    """A run's sources, by the prefix that their splits are reported with. The one with no prefix is trained on."""
    standard = Source(str(options.name), options.hub, options.folder)
    if not options.dialect:
        return {"": standard}
    return {"": Source(options.dialect, options.dialect_hub, renamed=options.dialect_columns), "standard_": standard}


def sample_order(rows: int, seed: int) -> Indices:
    """A random order of a split's rows. A sample of any size is the start of this order."""
    return np.random.default_rng(seed).permutation(rows)


def class_names(table: Dataset, column: str, expected: Sequence[str]) -> list[str] | None:
    """The names that a table gives its label numbers. Their order may differ from the task's, but not their set."""
    feature = getattr(table.features[column], "feature", table.features[column])
    if not isinstance(feature, ClassLabel):
        return None
    if {name.casefold() for name in feature.names} != {name.casefold() for name in expected}:
        raise MVPError(f"The data's labels are {feature.names}, but --data.labels is {list(expected)}.")
    return feature.names
