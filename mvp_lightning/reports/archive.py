"""Finished runs in one small file, a line each, from which a report can be drawn again."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.runs.records import Record, is_ours

_RECORD = TypeAdapter(Record)


def read(path: Path) -> list[Record]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise MVPError(f"Cannot read {path}: {error.strerror}.") from error
    records = []
    for number, line in enumerate(lines, 1):
        if record := _parsed(line):
            records.append(record)
        elif line.strip():
            raise MVPError(f"Line {number} of {path} is not a run that `mvp report --keep` wrote.")
    return records


def _parsed(line: bytes) -> Record | None:
    try:
        record = _RECORD.validate_json(line)
    except ValidationError:
        return None
    return record if is_ours(record.settings) else None


def add(path: Path, records: Iterable[Record]) -> None:
    """The runs that the file holds already stay, and none is written twice."""
    kept: dict[str, dict[str, object]] = {}
    for record in [*(read(path) if path.exists() else []), *records]:
        entry = asdict(record)
        del entry["path"]
        if (model := entry["settings"]["model"])["start_from_head"]:
            model["backbone"] = Path(model["backbone"]).name  # Another run's folder, on this machine.
        if model.get("init_from"):
            model["init_from"] = Path(model["init_from"]).name
        if model.get("sources"):
            model["sources"] = [Path(source).name for source in model["sources"]]
        key = json.dumps([entry["settings"], entry["results"]], sort_keys=True)
        kept[key] = kept.get(key, {}) | {name: value for name, value in entry.items() if value is not None}
    atomic.write_text(path, "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in kept.values()))
