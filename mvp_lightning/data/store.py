"""Our copies of rows, as Arrow files under MVP_CACHE_DIR. They are memory-mapped, so a large split takes no memory."""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash
from datasets import Dataset
from filelock import FileLock

from mvp_lightning.atomic import staged
from mvp_lightning.disk_cache import ROWS, cause_of
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
BATCH_ROWS = 1000
_LAYOUT = 5
"""This number is part of every key. Raise it when the same key would give other rows."""
Batches = Callable[[], Iterable[pa.RecordBatch]]


def stored(key: Any, make: Batches) -> Dataset:
    """The table that `make` gives. The first process to need it writes it; with no `key`, it stays in memory."""
    if key is None:
        return Dataset(pa.Table.from_batches(make()), fingerprint=secrets.token_hex(8))
    name = xxhash.xxh3_128_hexdigest(repr((_LAYOUT, key)).encode())
    folder = None
    try:
        folder = ROWS.make()
        with FileLock(folder / f"{name}.lock", mode=0o600):
            return _opened_or_made(folder / f"{name}.arrow", make)
    except (OSError, MVPError) as error:
        if folder and not isinstance(error, OSError) and not isinstance(error.__cause__, OSError):
            raise  # The rows are at fault, not the cache.
        log.warning(
            "Cannot keep the rows in %s (%s), so they stay in memory. Make room with `mvp cache --clear`, or set "
            "MVP_CACHE_DIR to another folder.",
            ROWS.path,
            cause_of(error),
        )
        return stored(None, make)


def batches_of(rows: Iterable[dict[str, Any]], schema: pa.Schema | None = None) -> Iterator[pa.RecordBatch]:
    rows = iter(rows)
    while batch := list(islice(rows, BATCH_ROWS)):
        yield pa.RecordBatch.from_pylist(batch, schema)


def _opened_or_made(path: Path, make: Batches) -> Dataset:
    """Open a stored table, after writing it if its file is missing, cut short or damaged."""
    try:
        return _opened(path)
    except (OSError, pa.ArrowException):
        batches = iter(make())
    first = next(batches)
    # The writer does not close a file that it opened, and Windows does not move an open file.
    with staged(path, private=True) as draft, draft.open("wb") as file, pa.ipc.new_file(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    return _opened(path)


def _opened(path: Path) -> Dataset:
    """Map a file, whose footer Arrow checks. `datasets` is not told its name, and so caches nothing beside it."""
    return Dataset(pa.ipc.open_file(pa.memory_map(str(path))).read_all(), fingerprint=path.stem)
