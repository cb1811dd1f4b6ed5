"""Runs on disk, as later runs, sweeps and reports see them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mvp_lightning.config.identity import Identity, identify, result_settings
from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.options import Settings
from mvp_lightning.config.reading import read_data, stored_request
from mvp_lightning.config.rows import DEFAULT_COLUMNS
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.formats.runs import is_run_config, upgrade_settings, upgraded_identity
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.training.scores import selection_rank


@dataclass
class Record:
    """A run, in the present format. An unfinished one has no results."""

    settings: Settings
    results: dict[str, Any]
    """The contents of `metrics.json`."""
    finished_at: float
    identity: Identity
    path: Path | None = None
    """`None` for a run that is known only from W&B, or from a file of kept runs."""
    analysis: dict[str, Any] | None = None
    """The analysis of its gate, once a report has asked for it."""
    correct: dict[str, str] | None = None
    """For a run from a file of kept runs, the rows of each split that it got right: a bit each, in Base64."""

    @property
    def seed(self) -> int:
        return self.identity.seed

    @property
    def selection_rank(self) -> tuple[float, float]:
        return selection_rank(self.results["selection"])

    @cached_property
    def request(self) -> Request:
        return stored_request(self.settings)

    @cached_property
    def asked(self) -> Settings:
        """The settings that decide its results, by dotted key, and still `auto` where they were."""
        return result_settings(self.request, self.identity.auto)

    @property
    def parts(self) -> list["Record"]:
        """The record of each task. A finished run on one task is its own."""
        if not isinstance(self.request, JointRequest):
            return [self]
        results, identities = self.results["tasks"], self.identity.tasks
        return [
            Record(task.settings(), results[name], self.finished_at, identities[name], self.path and self.path / name)
            for name, task in self.request.listed.items()
        ]


def read_record(
    settings: Mapping[str, Any],
    results: dict[str, Any],
    finished_at: float,
    identity: Mapping[str, Any] | None = None,
    path: Path | None = None,
    analysis: dict[str, Any] | None = None,
    correct: dict[str, str] | None = None,
) -> Record:
    """Make the record of a run as its folder, a `--keep` line or W&B stores it, in any format."""
    request = stored_request(upgrade_settings(settings))
    known = complete_identity(request, identity or upgraded_identity(settings, results))
    return Record(request.settings(), results, finished_at, known, path, analysis, correct)


def complete_identity(request: Request, stored: Mapping[str, Any]) -> Identity:
    """Return a stored identity. What a migration could not know of it follows from the run's settings."""
    named = {} if "overrides" in stored else identify(request, stored["auto"]).model_dump()
    return Identity.model_validate({**named, **stored})


def read_run(run: RunDir) -> Record | None:
    """Return the record of the run in a folder, or `None` if no run has started there."""
    if not run.config.is_file():
        return None
    settings, identity = run.read_settings()
    if not is_run_config(settings):
        return None
    try:
        if not run.metrics.is_file():
            return read_record(settings, {}, 0.0, identity, run.path)
        return read_record(
            settings, json.loads(run.metrics.read_bytes()), run.metrics.stat().st_mtime, identity, run.path
        )
    except (json.JSONDecodeError, UnicodeError) as error:
        raise MVPError(f"Cannot read {run.metrics}: {first_line(error)}") from error
    except (ValidationError, MVPError, KeyError) as error:
        raise MVPError(f"Cannot read the settings of the run in {run.path}: {first_line(error)}") from error


def finished_runs(root: Path) -> list[Record]:
    """Return the finished runs at any depth under a folder, the oldest first. A run on several tasks is one."""
    records = filter(None, (read_run(RunDir(path.parent)) for path in root.rglob("metrics.json")))
    whole = [record for record in records if record.path == root or not _is_task(record)]
    return sorted(whole, key=lambda record: record.finished_at)


def _is_task(record: Record) -> bool:
    """Whether a record is that of one task's folder in a run on several."""
    return isinstance(record.settings["data"].get("tasks"), list)


def data_options(config: str | Path) -> DataOptions:
    """Return the data settings in a run's `config.yaml` or a benchmark's config. No class of a user's is imported."""
    defaults = {f"data.{key}": value for key, value in DEFAULT_COLUMNS.items()}
    return read_data(defaults | Stack(config).unconditional)
