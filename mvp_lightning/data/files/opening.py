"""Which reader a source gets."""

import os
import re
from pathlib import Path
from typing import Any

from mvp_lightning.data.files.conll import is_conll, read_conll
from mvp_lightning.data.files.delimited import read_delimited
from mvp_lightning.data.files.frames import read_dataset, read_frame, read_hub, read_parquet
from mvp_lightning.data.files.json_rows import read_json
from mvp_lightning.data.files.table import Table, no_rows
from mvp_lightning.data.files.workbook import read_workbook
from mvp_lightning.errors import MVPError

HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?(?:@(.+))?", re.ASCII)
EXTENSION = re.compile(r"\.[A-Za-z]{2,8}$")
WORKBOOKS = (".xlsx", ".xlsm")


def open_table(source: Any, sheet: str | int | None = None, header: bool | None = None) -> Table:
    """Open a user's data, and check that all of it can be read.

    Args:
        source: A path, a hub name as `namespace/name[:subset][@split]`, a DataFrame or a `datasets.Dataset`.
        sheet: A workbook's sheet, by name or by number from 1. Default: the first that holds a table.
        header: Whether a CSV file or a sheet names its columns. Default: as its contents suggest.
    """
    is_path = isinstance(source, str | os.PathLike)
    if sheet is not None and not (is_path and Path(source).suffix.lower() in WORKBOOKS):
        raise MVPError("Only an Excel workbook has sheets. Leave out --sheet.")
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return read_frame(source)
    if hasattr(source, "features") and hasattr(source, "num_rows"):
        return read_dataset(source)
    if not is_path:
        raise MVPError(f"Cannot read a {type(source).__name__}. Pass a path, a DataFrame or one split's Dataset.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises on Excel's lock files, `~$a.xlsx`.)
    if path.is_file():
        try:
            return _read_file(path, sheet, header)
        except OSError as error:
            raise MVPError(f"Cannot read {path}: {error.strerror or error}.") from error
    if path.exists():
        raise MVPError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}. Name a file.")
    hub = HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if hub and not EXTENSION.search(hub[1]) and not Path(hub[1]).parent.is_dir():
        return read_hub(hub[1], hub[2], hub[3])
    raise MVPError(f"There is no file {path}. Check the path.")


def _read_file(path: Path, sheet: str | int | None, header: bool | None) -> Table:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise no_rows(str(path))
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise MVPError(f"Cannot read {suffix} files. Save {path} as .xlsx or CSV.")
    if suffix in (".gz", ".zip", ".bz2", ".xz", ".zst"):
        raise MVPError(f"{path} is compressed. Unpack it first.")
    if suffix in WORKBOOKS:
        return read_workbook(path, sheet, header)
    if suffix in (".parquet", ".pq"):
        return read_parquet(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return read_json(path)
    return read_conll(path) if suffix != ".csv" and is_conll(path) else read_delimited(path, header)
