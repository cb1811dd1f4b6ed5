"""Sources that already have columns: Parquet files, data frames and Hugging Face data sets."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files.cells import distinct_names
from mvp_lightning.files.file import File
from mvp_lightning.files.table import Row, Table

BATCH_ROWS = 2048


def read_parquet(file: File) -> Table:
    def rows() -> Iterator[Row]:
        with file.open() as stream, pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False) as parquet:
            batches = parquet.iter_batches(BATCH_ROWS, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)

    try:
        with file.open() as stream:
            return Table(file.source, rows, unit="row", schema=pq.read_schema(stream))
    except (pa.ArrowException, OSError) as error:
        raise MVPError(f"{file} is not Parquet, or is damaged ({first_line(error):.120}). Export it again.") from error


def read_frame(frame: Any) -> Table:
    names = distinct_names(map(str, frame.columns))

    def rows() -> Iterator[Row]:
        for start in range(0, len(frame), BATCH_ROWS):
            part = frame.iloc[start : start + BATCH_ROWS].astype(object)
            for number, cells in enumerate(part.where(part.notna(), None).to_numpy().tolist(), start + 1):
                yield number, dict(zip(names, map(_plain, cells), strict=True))

    return Table("data", rows, unit="row")


def _plain(cell: Any) -> Any:
    """Turn the arrays in which pandas keeps lists back into lists."""
    if isinstance(cell, dict):
        return {key: _plain(value) for key, value in cell.items()}
    return list(map(_plain, cell.tolist())) if getattr(cell, "ndim", 0) else cell


def read_dataset(dataset: Any, source: str = "data") -> Table:
    """Read a `Dataset`. Class numbers become their names, and -1, which marks an unlabelled row, becomes `None`."""
    features = {column: getattr(feature, "feature", feature) for column, feature in dataset.features.items()}
    classes = {column: feature.names for column, feature in features.items() if hasattr(feature, "names")}

    def rows() -> Iterator[Row]:
        batches = dataset.with_format("arrow").iter(BATCH_ROWS)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            for column, names in classes.items():
                row[column] = class_name(row[column], names)
            yield number, row

    return Table(source, rows, unit="row")


def class_name(number: Any, names: Sequence[str]) -> Any:
    if isinstance(number, list):
        return [class_name(item, names) for item in number]
    return None if number in (None, -1) else names[number]


def read_hub(name: str, subset: str | None, split: str | None) -> Table:
    import datasets

    try:
        dataset = datasets.load_dataset(name, subset, split=split or "train")
    except Exception as error:  # The hub's client raises many kinds, with no common base.
        raise MVPError(
            f"There is no file {name}, and it cannot be loaded from the hub ({first_line(error):.200}). "
            "Give a file's path, or NAMESPACE/NAME[:SUBSET][@SPLIT]."
        ) from error
    table = read_dataset(dataset, name)
    table.name = subset or name.partition("/")[2]
    return table
