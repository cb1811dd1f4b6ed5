"""A trial: one `mvp fit`, in a directory that follows from its settings.

So tables that share a trial share its run, and a run with other settings is never taken for it.
"""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from mvp_lightning import configs
from mvp_lightning.experiments.grid import Grid
from mvp_lightning.experiments.tuning import Winners
from mvp_lightning.training.command_line import CommandLine
from mvp_lightning.training.records import MissingBackboneError, finished_runs, with_standard_run
from mvp_lightning.training.run_dir import RunDir, result_settings
from mvp_lightning.training.setup import Setup


@dataclass
class Trial:
    label: str
    settings: dict[str, Any]
    run_dir: RunDir
    waits_for: str | None
    """Why it cannot start yet."""

    @property
    def finished(self) -> bool:
        return self.run_dir.finished and self.run_dir.has_settings(self.settings)

    def progress(self) -> float:
        """The share of its steps that its newest log shows."""
        with suppress(OSError, ValueError, KeyError):
            log = max(self.run_dir.path.glob("logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime)
            with log.open() as file:
                return max(float(row["progress"] or 0) for row in csv.DictReader(file))
        return 0.0


def plan(grids: Sequence[Grid], flags: Sequence[str], out: Path) -> list[Trial]:
    """The distinct trials of some grids, with their settings checked."""
    winners = Winners(finished_runs(out))
    trials: dict[Path, Trial] = {}
    for grid in grids:
        for point in grid.points:
            label = " ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in point.items())
            settings = CommandLine("fit", [*grid.arguments(point), *flags]).settings
            _tune(settings, winners, fixed=set(configs.flatten(point)) | _named(flags))
            Setup(settings)  # Raises on bad settings.
            trial = _placed(label.replace('"', ""), settings, out)
            trials.setdefault(trial.run_dir.path, trial)
    return list(trials.values())


def _tune(settings: dict[str, Any], winners: Winners, fixed: set[str]) -> None:
    """Take the winning rate and epochs, unless the grid or the flags set them, or the backbone is a fine-tuned one."""
    if fixed.isdisjoint({"model.lr", "model.on_standard_run"}):
        for key, value in winners.of(settings).items():
            group, name = key.split(".")
            settings[group][name] = settings[group][name] if key in fixed else value


def _named(flags: Sequence[str]) -> set[str]:
    return {flag.removeprefix("--").partition("=")[0] for flag in flags}


def replanned(trial: Trial, out: Path) -> Trial:
    """The same trial, once the runs that it may build on have finished."""
    return _placed(trial.label, trial.settings, out)


def _placed(label: str, settings: dict[str, Any], out: Path) -> Trial:
    waits_for = None
    try:
        settings = with_standard_run(settings, out)
    except MissingBackboneError as error:
        waits_for = str(error)
    # Without unset options, so that a release that adds one still finds the runs of the release before.
    decisive = {key: value for key, value in result_settings(settings).items() if value is not None}
    digest = xxhash.xxh3_64_hexdigest(json.dumps(decisive, sort_keys=True).encode())[:10]
    data = settings["data"]
    words = f"{data['dialect'] or data['name']}-{settings['model']['method']['name']}-seed{settings['seed_everything']}"
    return Trial(label, settings, RunDir(out / f"{re.sub(r'[^A-Za-z0-9_-]', '_', words)}-{digest}"), waits_for)
