"""A trial: one `mvp fit`, which is looked up among a sweep's runs by its settings, data, packs and plugins.

So tables that share a trial share its run, and a run that differs in any of those is never taken for it.
"""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvp_lightning.config.checks import check_request, check_trainer
from mvp_lightning.config.identity import differences, method_name, result_settings
from mvp_lightning.config.options import Settings
from mvp_lightning.config.reading import conditions_of, read_requests
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.sources import stamps
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.runs import is_trial_of
from mvp_lightning.packs.artifacts import artifacts_among, is_alias
from mvp_lightning.runs import provenance, references
from mvp_lightning.runs.records import Record, finished_runs, read_run
from mvp_lightning.runs.references import Candidate
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.runs.tuning import Winners
from mvp_lightning.sweeps.grid import Grid


@dataclass
class Trial:
    label: str
    request: Request
    run_dir: RunDir
    builds_on: list[RunDir]
    """The runs that it names as `run:NAME`, or the one on standard English that a dialect trial starts from."""
    flags: Sequence[str] = ()
    """The flags of `mvp fit` that make this request."""
    tuned: bool = False
    """Whether its rate is one that won on the selection rows."""
    kept: Record | None = None
    """Its run, if that has finished elsewhere and is known from a `--keep` file."""

    @property
    def settings(self) -> Settings:
        return self.request.settings()

    @property
    def obstacle(self) -> str | None:
        """Why it cannot start."""
        model, out = self.request.model, self.run_dir.path.parent
        unfinished = [str(run.path.resolve()) for run in self.builds_on if not run.finished]
        if model.on_standard_run or model.backbone in unfinished:
            return references.missing_backbone(self.request, out)
        lacking = references.references(model) + unfinished
        return references.missing_run(lacking[0], out) if lacking else None

    @property
    def finished(self) -> bool:
        return self.kept is not None or self.run_dir.finished

    def progress(self) -> float:
        """Return the share of its steps that its newest log shows."""
        with suppress(OSError, ValueError, KeyError):
            log = max(self.run_dir.path.glob("logs/*/metrics.csv"), key=lambda path: path.stat().st_mtime)
            with log.open(encoding="utf-8", errors="replace") as file:
                return max(float(row["progress"] or 0) for row in csv.DictReader(file))
        return 0.0


def plan(
    grids: Sequence[Grid], flags: Sequence[str], out: Path, benchmarks: Sequence[str] = (), kept: Sequence[Record] = ()
) -> list[Trial]:
    """Return the distinct trials of some grids, on all their benchmarks or on those named, with checked settings.

    The `kept` runs count as those in `out` do.
    """
    finished, folder = finished_runs(out), _Folder(out)
    winners, offered = Winners([*kept, *finished]), set()
    trials: list[list[Trial]] = [[] for grid in grids for _ in grid.points]
    planned: list[Candidate] = []
    on_disk = references.candidates(finished)

    points = [(point, [*grid.arguments(point), *flags]) for grid in grids for point in grid.points]
    stacks = [(point, given, Stack(flags=given), own) for (point, given), own in zip(points, trials, strict=True)]
    # A trial builds on the matching run of this plan, finished or not, or else on the newest finished one.
    for point, given, stack, of_point in sorted(stacks, key=lambda each: _builds_on_a_run(each[2])):
        requests = read_requests(stack, lambda run, model: references.start_among(planned + on_disk, run, model))
        for asked in requests:
            offered.add(name := str(asked.data.name))
            if benchmarks and name not in benchmarks:
                continue
            check_request(asked)
            if aliases := list(filter(is_alias, artifacts_among(asked.model.packs))):
                raise MVPError(f"The alias in {aliases[0]} may move during a sweep. Name a version, such as v0.")
            check_trainer(asked)
            tuned = _tuned_values(asked, stack, winners)
            request, bases = references.built_on(asked.with_values(tuned), planned + on_disk)
            # Several label columns make several runs, and the flags are to make this one alone.
            alone = {"data.label": [request.data.label], "name": request.run.name} if len(requests) > 1 else {}
            changed = {key: new for key, (_, new) in differences(asked, (), request).items()}
            own, run_dir = [*given, *_as_flags(alone | changed | tuned)], folder.run_dir(request)
            of_point.append(Trial(_label(point), request, run_dir, list(map(RunDir, bases)), own, bool(tuned)))
            planned.append(Candidate(request, result_settings(request), run_dir.path))
    if absent := set(benchmarks) - offered:
        raise MVPError(f"No trial is on '{min(absent)}'. The benchmarks here are {', '.join(sorted(offered))}.")
    distinct = list({trial.run_dir.path: trial for of_point in trials for trial in of_point}.values())
    # A kept run has no pack, so it cannot stand for a trial that another builds on.
    needed = {run.path for trial in distinct for run in trial.builds_on}
    for trial in distinct:
        if not trial.finished and trial.run_dir.path not in needed:
            trial.kept = _kept_run(trial.request, kept)
    return distinct


class _Folder:
    """A sweep's folder, with the runs that have started in it."""

    def __init__(self, out: Path) -> None:
        self.out = out
        runs = filter(None, (read_run(RunDir(config.parent)) for config in sorted(out.glob("*/config.yaml"))))
        self._runs = sorted(runs, key=lambda record: not record.results)

    def run_dir(self, request: Request) -> RunDir:
        """Return the directory of the run that is this request, or else a new one that is named after it."""
        # A pack may be trained again in the same folder. A trial's folder already stands for its settings.
        outside = [place for place in request.model.packs if Path(place).resolve().parent != self.out.resolve()]
        packs = provenance.pack_digests(
            [place for place in outside if place not in references.references(request.model)]
        )
        data, plugins = provenance.data_digest(request), provenance.plugin_digests(request)
        for record in self._runs:
            if record.path and _has_settings(record, request) and record.identity.plugins == plugins:
                identity = record.identity
                is_same = identity.data == data and set(packs) <= set(identity.builds_on)
                if is_same or (identity.data is None and is_trial_of(record.path, stamps(request.data), packs)):
                    return RunDir(record.path)
        digest = provenance.digest([result_settings(request), data, packs, plugins])[:10]
        words = f"{request.name}-{method_name(request)}-seed{request.run.seed_everything}"
        return RunDir(self.out / f"{re.sub(r'[^A-Za-z0-9_-]', '_', words)}-{digest}")


def _kept_run(request: Request, kept: Sequence[Record]) -> Record | None:
    """Return the newest of the kept runs that is this request."""
    same = [record for record in kept if _has_settings(record, request)]
    sources = (provenance.data_digest(request), provenance.plugin_digests(request)) if same else None
    same = [record for record in same if (record.identity.data, record.identity.plugins) == sources]
    return max(same, key=lambda record: record.finished_at, default=None)


def _has_settings(record: Record, request: Request) -> bool:
    stored = record.request
    is_near = (record.seed, stored.data.name, stored.model.lr) == (
        request.run.seed_everything,
        request.data.name,
        request.model.lr,
    )
    return is_near and not differences(stored, record.identity.auto, request)


def _builds_on_a_run(stack: Stack) -> bool:
    return any(stack.unconditional.get(f"model.{key}") for key in ("init_from", "sources", "on_standard_run"))


def _tuned_values(request: Request, stack: Stack, winners: Winners) -> Settings:
    """Return the winning rate and epochs, unless the user has set them or the backbone is fine-tuned."""
    stated = stack.stacked(conditions_of(request.data, request.model, stack)).stated
    if "model.lr" in stated or request.model.on_standard_run:
        return {}
    return {key: value for key, value in winners.of(request).items() if key not in stated}


def _label(point: dict[str, Any]) -> str:
    return " ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in point.items()).replace(
        '"', ""
    )


def _as_flags(settings: Settings) -> list[str]:
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]
