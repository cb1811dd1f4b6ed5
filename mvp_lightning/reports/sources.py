"""Where a report's runs come from: folders, W&B sweeps, and the files of `--keep`, which hold a run on each line."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from mvp_lightning import atomic
from mvp_lightning.config.identity import Identity
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.runs import is_run_config, wandb_record
from mvp_lightning.reports.scored_rows import packed_correct_rows
from mvp_lightning.runs.records import Record, finished_runs, read_record

_SWEEP_ID = re.compile(r"([\w.-]+/[\w.-]+/)?[a-z0-9]{8}")


class _KeptRun(BaseModel):
    """A line of a `--keep` file."""

    settings: dict[str, Any]
    results: dict[str, Any]
    finished_at: float
    identity: dict[str, Any] | None = None
    analysis: dict[str, Any] | None = None
    correct: dict[str, str] | None = None


def read_records(source: str | Path) -> list[Record]:
    if Path(source).is_dir():
        return finished_runs(Path(source))
    if Path(source).is_file():
        return read_kept(Path(source))
    if not _SWEEP_ID.fullmatch(sweep := Path(source).as_posix()):
        raise MVPError(f"'{source}' is neither a folder nor a W&B sweep, which is written ENTITY/PROJECT/ID.")
    return _from_wandb(sweep)


def read_kept(path: Path) -> list[Record]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise MVPError(f"Cannot read {path}: {error.strerror}.") from error
    records = []
    for number, line in enumerate(lines, 1):
        if record := _parse(line):
            records.append(record)
        elif line.strip():
            raise MVPError(f"Line {number} of {path} is not a run that `mvp report --keep` wrote.")
    return records


def open_kept(path: Path) -> list[Record]:
    """Return the runs of a `--keep` file that is to be added to. A new file has none, and any other is refused."""
    path = atomic.require_writable(path, "Choose another file for --keep.", is_ours=Path.is_file)
    return read_kept(path) if path.exists() else []


def keep_records(path: Path, records: Iterable[Record]) -> None:
    """Adds runs to a `--keep` file. Those that it holds already stay, and none is written twice."""
    path = path.resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):  # Several sweeps may add to one file.
        atomic.write_text(path, _as_lines([*open_kept(path), *records]))


def _as_lines(records: Iterable[Record]) -> str:
    kept: dict[str, dict[str, Any]] = {}
    for record in records:
        line = {
            "settings": record.settings | {"model": _without_folders(record.settings["model"])},
            "results": record.results,
            "finished_at": record.finished_at,
            "identity": _portable(record.identity).model_dump(mode="json"),
        }
        if record.analysis:
            line["analysis"] = record.analysis
        if correct := packed_correct_rows(record):
            line["correct"] = correct
        key = json.dumps([line["settings"], line["results"]], sort_keys=True)
        kept[key] = kept.get(key, {}) | line
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in kept.values())


def _parse(line: bytes) -> Record | None:
    try:
        kept = _KeptRun.model_validate_json(line)
        return read_record(**dict(kept)) if is_run_config(kept.settings) else None
    except ValidationError:
        return None


def _portable(identity: Identity) -> Identity:
    return identity.model_copy(update={"overrides": _without_folders(identity.overrides, "model.")})


def _without_folders(model: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The model's settings, where other runs go by their folders' names and not by their places on this machine."""
    backbone, start, sources = (f"{prefix}{key}" for key in ("backbone", "init_from", "sources"))
    named = dict(model)
    if model.get(f"{prefix}start_from_head") and backbone in model:
        named[backbone] = Path(model[backbone]).name
    if model.get(start):
        named[start] = Path(model[start]).name
    if model.get(sources):
        named[sources] = [Path(source).name for source in model[sources]]
    return named


def _from_wandb(sweep: str) -> list[Record]:
    import wandb

    try:
        runs = [run for run in wandb.Api().sweep(sweep).runs if "results" in run.summary_metrics]  # The finished ones.
    except (wandb.Error, ValueError) as error:
        raise MVPError(f"There is no folder '{sweep}', and W&B gives no such sweep: {first_line(error)}") from error
    records = []
    for run in runs:
        if stored := wandb_record(run.config, run.summary_metrics):
            records.append(read_record(**stored, finished_at=datetime.fromisoformat(run.created_at).timestamp()))
    return records
