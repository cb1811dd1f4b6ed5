"""A trial: one `mvp fit`, in a directory that follows from its settings and its data.

So tables that share a trial share its run, and a run with other settings is never taken for it.
"""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from mvp_lightning.config.auto import resolve
from mvp_lightning.config.checks import check
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.config.options import AUTO, DataOptions
from mvp_lightning.config.recipes import FAST, STEERED, first_run, method_of_start, settings_of
from mvp_lightning.config.stacking import NAME, Stack
from mvp_lightning.data.sources import stamps
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.manifest import MANIFEST, pack_folder, read_manifest
from mvp_lightning.packs.places import from_argument
from mvp_lightning.runs import references
from mvp_lightning.runs.records import finished_runs, is_standard_run, missing_backbone, on_run
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.sweeps.grid import Grid
from mvp_lightning.sweeps.tuning import Winners

_PLACE = ("run_dir", "ckpt_path")
"""The sweep decides these."""


@dataclass
class Trial:
    label: str
    settings: dict[str, Any]
    run_dir: RunDir
    builds_on: list[RunDir]
    """The runs that it names as `run:NAME`, or the one on standard English that a dialect trial starts from."""
    flags: Sequence[str] = ()
    """Those of `mvp fit` that make these settings."""
    tuned: bool = False
    """Whether its rate is one that won on the selection rows."""

    @property
    def obstacle(self) -> str | None:
        """Why it cannot start."""
        model, out = self.settings["model"], self.run_dir.path.parent
        unfinished = [str(run.path.resolve()) for run in self.builds_on if not run.finished]
        if model["on_standard_run"] or model["backbone"] in unfinished:
            return missing_backbone(self.settings, out)
        lacking = references.references(self.settings) + unfinished
        return references.missing_run(lacking[0], out) if lacking else None

    @property
    def finished(self) -> bool:
        return self.run_dir.finished and self.run_dir.has_settings(self.settings)

    def progress(self) -> float:
        """The share of its steps that its newest log shows."""
        with suppress(OSError, ValueError, KeyError):
            log = max(self.run_dir.path.glob("logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime)
            with log.open(encoding="utf-8", errors="replace") as file:
                return max(float(row["progress"] or 0) for row in csv.DictReader(file))
        return 0.0


def plan(grids: Sequence[Grid], flags: Sequence[str], out: Path, benchmarks: Sequence[str] = ()) -> list[Trial]:
    """The distinct trials of some grids, on all their benchmarks or on those named, with their settings checked."""
    records = finished_runs(out)
    winners, offered = Winners(records), set()
    trials: list[Trial] = []

    def known() -> list[tuple[dict[str, Any], Path]]:
        """A trial builds on the matching run of this plan, finished or not, or else on the newest finished one."""
        planned = [(trial.settings, trial.run_dir.path) for trial in trials]
        return planned + [(record.settings, record.path) for record in reversed(records) if record.path]

    def earlier_method(settings: dict[str, Any]) -> str | None:
        """That of the run or pack that a trial starts from. One that was begun or tuned with prompts keeps them."""
        if (start := settings["model"]["init_from"]) in references.references(settings):
            run = references.find(settings, known()).get(start)
            return next((theirs["model"]["method"]["name"] for theirs, path in known() if path == run), None)
        fast = first_run(_without_place(settings))
        return FAST if winners.of(fast) or _run_dir(fast, out).method else method_of_start(settings)

    points = [(point, [*grid.arguments(point), *flags]) for grid in grids for point in grid.points]
    stacks = [(point, given, Stack(flags=given)) for point, given in points]
    for point, given, stack in sorted(stacks, key=lambda each: _follows_a_pack(each[2])):
        label = " ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in point.items())
        runs = resolve(_without_place(settings_of(stack, earlier=earlier_method)))
        for settings in runs:
            offered.add(name := str(settings["data"]["name"]))
            if not benchmarks or name in benchmarks:
                # Several label columns make several runs, and the flags are to make this one alone.
                alone = {"data.label": [settings["data"]["label"]], "name": settings["name"]} if len(runs) > 1 else {}
                tuned = _tune(settings, winners, fixed=stack.explicit)
                own = [*given, *_as_flags(alone | tuned)]
                trials.append(Trial(label.replace('"', ""), settings, _run_dir(settings, out), [], own, bool(tuned)))
    if absent := set(benchmarks) - offered:
        raise MVPError(f"No trial is on '{min(absent)}'. The benchmarks here are {', '.join(sorted(offered))}.")

    others = known()
    for trial in trials:
        if trial.settings["model"]["on_standard_run"] and (
            standard := next((run for settings, run in others if is_standard_run(settings, trial.settings)), None)
        ):
            _build_on([standard], on_run(trial.settings, standard), trial, out)
        if found := references.find(trial.settings, others):
            _build_on(found.values(), references.replaced(trial.settings, found), trial, out)
    return list({trial.run_dir.path: trial for trial in trials}.values())


def _without_place(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _PLACE}


def _follows_a_pack(stack: Stack) -> bool:
    """Such a trial takes that pack's recipe, so it is planned last."""
    return stack.has_auto_method and "model.init_from" in stack.beside_recipe


def _tune(settings: dict[str, Any], winners: Winners, fixed: set[str]) -> dict[str, Any]:
    """Take and return the winning rate and epochs, unless the user has set them or the backbone is fine-tuned."""
    if not fixed.isdisjoint({"model.lr", "model.on_standard_run"}):
        return {}
    if settings[AUTO].get(NAME) == STEERED:  # A rate would turn `auto` into the fast recipe.
        return {}
    taken = {key: value for key, value in winners.of(settings).items() if key not in fixed}
    for key, value in taken.items():
        group, name = key.split(".")
        settings[group][name] = value
    return taken


def _build_on(runs: Iterable[Path], settings: dict[str, Any], trial: Trial, out: Path) -> None:
    before, trial.settings = trial.settings["model"], settings
    changed = {f"model.{key}": value for key, value in settings["model"].items() if value != before[key]}
    trial.flags, trial.builds_on = [*trial.flags, *_as_flags(changed)], [*trial.builds_on, *map(RunDir, runs)]
    trial.run_dir = _run_dir(settings, out)


def _as_flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def _run_dir(settings: dict[str, Any], out: Path) -> RunDir:
    check(settings)
    options = DataOptions(**settings["data"])
    name, data = settings["name"] or options.dialect or options.name, stamps(options)
    identity = [result_settings(settings), data, *_pack_digests(settings, out)]
    digest = xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())[:10]
    words = f"{name}-{settings['model']['method']['name']}-seed{settings['seed_everything']}"
    return RunDir(out / f"{re.sub(r'[^A-Za-z0-9_-]', '_', words)}-{digest}")


def _pack_digests(settings: dict[str, Any], out: Path) -> list[str]:
    """A pack may be trained again in the same folder. A trial's folder already follows from its settings."""
    places = map(from_argument, references.packs_named(settings))
    folders = [Path(*place.values()) if isinstance(place, Mapping) else Path(place) for place in places]
    packs = [pack_folder(path.expanduser()) for path in folders if path.resolve().parent != out.resolve()]
    return [read_manifest(pack).weights_digest for pack in packs if (pack / MANIFEST).is_file()]
