"""Runs to build on whose folders a sweep file cannot spell out: `run:NAME`, and `--model.on_standard_run`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mvp_lightning.config.backbones import Base, read_base
from mvp_lightning.config.identity import result_settings
from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.options import ModelOptions, RunOptions, Settings
from mvp_lightning.config.spec import Request
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.packs.artifacts import artifacts_among, pinned
from mvp_lightning.runs.records import Record, finished_runs

PREFIX = "run:"
_TRIAL_FOLDER = re.compile(r"(?:[^=]*[/\\])?([\w-]+)-seed\d+-[0-9a-f]{10}$")
_SAME_AS_STANDARD_RUN = (
    *("seed_everything", "protocol", "model.backbone"),
    *(f"data.{key}" for key in ("name", "train_rows", "sample_seed", "max_length", "template", "label_words")),
)


class Candidate(NamedTuple):
    """A run, finished or planned, that another may build on."""

    request: Request
    asked: Settings
    """Its result settings, still `auto` where they were."""
    path: Path


def candidates(records: Sequence[Record]) -> list[Candidate]:
    """Return those of some finished runs that have a folder, the newest first."""
    return [Candidate(record.request, record.asked, record.path) for record in reversed(records) if record.path]


def references(model: ModelOptions) -> list[str]:
    return [place for place in model.packs if place.startswith(PREFIX)]


def start_among(runs: Sequence[Candidate], run: RunOptions, model: ModelOptions) -> Base | None:
    """Describe the first of the packs that a run builds on, which may be that of one of `runs`."""
    if not model.packs or model.packs[0] not in references(model):
        return read_base(model)
    found = _named(model.packs[0], run, runs)
    return Base.of_request(found.request) if found else None


def built_on(request: Request, runs: Sequence[Candidate]) -> tuple[Request, list[Path]]:
    """Put the folders of `runs` in place of a request's references, where they are found. Also return those folders.

    An artifact's alias gives way to its present version, so that the run records what it was built on.
    """
    if isinstance(request, JointRequest):
        tasks = [built_on(task, runs) for task in request.tasks]
        return request.with_tasks([task for task, _ in tasks]), [path for _, own in tasks for path in own]
    model, values, paths = request.model, dict[str, Any](), []
    if model.on_standard_run and (standard := next(_standard_runs(request, runs), None)):
        backbone = str(standard.path.resolve())
        values |= {"model.backbone": backbone, "model.start_from_head": True, "model.on_standard_run": False}
        paths.append(standard.path)
    found = {place: named.path for place in references(model) if (named := _named(place, request.run, runs))}
    folders = {place: str(path.resolve()) for place, path in found.items()}
    if model.init_from:
        values["model.init_from"] = folders.get(model.init_from) or pinned(model.init_from)
    if model.sources:
        values["model.sources"] = [folders.get(place) or pinned(place) for place in model.sources]
    return request.with_values(values), [*paths, *found.values()]


def on_finished_runs(request: Request, root: Path) -> Request:
    """Follow a request's references to the finished runs under `root`."""
    if isinstance(request, JointRequest):
        return request.with_tasks([on_finished_runs(task, root) for task in request.tasks])
    if request.model.on_standard_run or references(request.model):
        request, _ = built_on(request, candidates(finished_runs(root)))
    elif artifacts_among(request.model.packs):
        request, _ = built_on(request, [])
    if request.model.on_standard_run:
        raise MVPError(missing_backbone(request, root))
    if lacking := references(request.model):
        raise MVPError(missing_run(lacking[0], root))
    return request


def across_seeds(setting: Any) -> Any:
    """Shorten any trial's folder in a setting to its name and method. Each seed of a sweep builds on its own trial."""
    if isinstance(setting, list):
        return list(map(across_seeds, setting))
    return _TRIAL_FOLDER.sub(r"\1", setting) if isinstance(setting, str) else setting


def missing_run(place: str, root: Path) -> str:
    return f"There is no pack for {place}: {root} holds no such finished run with this budget. Train it first."


def missing_backbone(request: Request, root: Path) -> str:
    return (
        f"There is no backbone for {request.data.dialect}: {root} holds no finished `full` run on "
        f"{request.data.name} with seed {request.run.seed_everything} and this budget. "
        "Run sweeps/dialect_backbones.yaml first."
    )


def _named(place: str, run: RunOptions, runs: Iterable[Candidate]) -> Candidate | None:
    """Return the first run of that name and budget that builds on no pack, if possible one of the same seed."""
    suitable = [
        other
        for other in runs
        if f"{PREFIX}{other.request.name}" == place
        and other.request.run.protocol == run.protocol
        and not (other.request.run.tuning or other.request.model.packs)
    ]
    return min(suitable, key=lambda other: other.request.run.seed_everything != run.seed_everything, default=None)


def _standard_runs(request: Request, runs: Iterable[Candidate]) -> Iterator[Candidate]:
    """Yield the runs that fine-tuned this backbone on the standard form of this run's dialect."""
    ours = result_settings(request)
    for other in runs:
        name, theirs = other.request.method["name"], other.request
        is_standard = (
            name in METHODS and METHODS[name].replaces_backbone and not (theirs.data.dialect or theirs.run.tuning)
        )
        decided = result_settings(theirs)
        if is_standard and all(ours[key] in (other.asked[key], decided[key]) for key in _SAME_AS_STANDARD_RUN):
            yield other
