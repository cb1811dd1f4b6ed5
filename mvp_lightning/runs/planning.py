"""From configs to the runs that they ask for: each one's settings, its directory, and the checkpoint it continues."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from mvp_lightning.atomic import folder_names
from mvp_lightning.config.auto import resolve
from mvp_lightning.config.checks import check
from mvp_lightning.config.comparing import changes, continued
from mvp_lightning.config.options import DataOptions, Settings
from mvp_lightning.config.recipes import method_of_start, settings_of
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data import own_file
from mvp_lightning.errors import MVPError
from mvp_lightning.runs.records import with_standard_run
from mvp_lightning.runs.references import with_named_runs
from mvp_lightning.runs.run_dir import RunDir, runs_root
from mvp_lightning.training.checkpoints import KEY, modules_named, read_checkpoint

LAST = "last"


class Plan(NamedTuple):
    settings: Settings
    run_dir: RunDir
    may_continue: bool
    """Whether the directory may hold this run already."""
    ckpt_path: Path | None = None

    @property
    def is_finished(self) -> bool:
        return self.may_continue and self.run_dir.finished and self.run_dir.has_settings(self.settings)


def plan_runs(stack: Stack, command: str) -> list[Plan]:
    """One, or with several label columns, one for each in a folder named after it."""
    settings = settings_of(stack, command, _earlier_method)
    run_dir, ckpt_path = _place(settings)
    # `last` may find no checkpoint, and must then start on the file.
    starts_from_file = settings["data"]["train"] and (stack.given or ckpt_path == LAST)
    if ckpt_path and not (settings["data"]["name"] or starts_from_file) and (path := _checkpoint(run_dir, ckpt_path)):
        # The checkpoint's own settings lie under the flags, which say what has moved.
        settings = settings_of(stack.on(_without_classes(_saved(path, settings))), command, _earlier_method)
    del settings["run_dir"], settings["ckpt_path"]
    runs = resolve(with_named_runs(with_standard_run(settings, runs_root()), runs_root()))
    if len(runs) == 1:
        return [_plan(runs[0], run_dir, ckpt_path)]

    if ckpt_path not in (None, LAST):
        raise MVPError("Several label columns make several runs. Continue them all with --ckpt_path last.")
    home = RunDir(run_dir) if run_dir else RunDir.new(runs[0]["data"]["name"])
    home.require_no_run()
    folders = folder_names(DataOptions(**run["data"]).label_columns[0] for run in runs)
    plans = [_plan(run, home.path / folder, ckpt_path) for run, folder in zip(runs, folders, strict=True)]
    for plan in plans:  # A later run's bad input should not wait for the earlier runs.
        check(plan.settings)
        if plan.settings["data"]["validation"] is not None:
            own_file.validation_rows(DataOptions(**plan.settings["data"]))
        if not ckpt_path:
            plan.run_dir.require_free(plan.settings, None)
    return plans


def _plan(settings: Settings, run_dir: str | Path | None, ckpt_path: str | None) -> Plan:
    home = RunDir(run_dir) if run_dir else None
    if path := _checkpoint(run_dir, ckpt_path):
        saved = _saved(path, settings)
        if changed := changes(saved, settings):  # Lightning would silently keep its rates.
            raise MVPError(f"The checkpoint is from a run with other settings: its {changed[0]}.")
        settings, own = continued(settings, saved), RunDir(path.parent.parent)
        if not home and own.holds(path) and (not own.finished or own.has_settings(settings)):
            home = own  # Unless told otherwise, a resumed run stays where it was.
    home = home or RunDir.new(settings["name"] or settings["data"]["dialect"] or settings["data"]["name"])
    return Plan(settings, home, home.holds(path) or ckpt_path == LAST, path)


def _earlier_method(settings: Settings) -> str | None:
    """That of the checkpoint, of the run that the directory holds, or else of the pack that the run starts from."""
    run_dir, ckpt_path = _place(settings)
    if path := _checkpoint(run_dir, ckpt_path):
        return _saved(path, settings)["model"]["method"]["name"]
    if run_dir and (method := RunDir(run_dir).method):
        return method
    return method_of_start(with_named_runs(settings, runs_root()))


def _place(settings: Settings) -> tuple[str | Path | None, str | None]:
    """The run's directory and its checkpoint."""
    run_dir, ckpt_path = settings["run_dir"], settings["ckpt_path"]
    trial = None if run_dir or ckpt_path else RunDir.of_sweep_trial()
    return (trial.path, LAST) if trial else (run_dir, ckpt_path)


def _checkpoint(run_dir: str | Path | None, ckpt_path: str | None) -> Path | None:
    if ckpt_path != LAST:
        return Path(ckpt_path) if ckpt_path else None
    if not run_dir:
        raise MVPError("--ckpt_path last needs --run_dir.")
    return path if (path := RunDir(run_dir).checkpoint).is_file() else None


def _saved(path: Path, settings: Settings) -> dict[str, Any]:
    """A checkpoint's settings. Like a pack, it causes no import."""
    saved = read_checkpoint(path)[KEY]["settings"]
    if unnamed := modules_named(saved) - modules_named(settings):
        raise MVPError(f"The checkpoint needs the module '{min(unnamed)}'. If you trust it, add the run's --config.")
    return saved


def _without_classes(settings: dict[str, Any]) -> dict[str, Any]:
    trainer = {
        key: value for key, value in settings.get("trainer", {}).items() if "class_path" not in json.dumps(value)
    }
    return settings | {"trainer": trainer, "plugin": None}
