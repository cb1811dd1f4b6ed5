"""`run:NAME` as a pack to build on: a run whose folder a sweep file cannot spell out."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mvp_lightning.config.options import Settings
from mvp_lightning.errors import MVPError
from mvp_lightning.runs.records import finished_runs

PREFIX = "run:"


def packs_named(settings: Mapping[str, Any]) -> list[str]:
    model = settings["model"]
    return list(filter(None, [model.get("init_from"), *(model.get("sources") or ())]))


def references(settings: Mapping[str, Any]) -> list[str]:
    return [place for place in packs_named(settings) if place.startswith(PREFIX)]


def find(settings: Settings, runs: Iterable[tuple[Mapping[str, Any], Path]]) -> dict[str, Path]:
    """For each reference, the first run of that name and budget that builds on no pack, if possible of this seed."""
    found: dict[str, Path] = {}
    for theirs, path in sorted(runs, key=lambda run: run[0]["seed_everything"] != settings["seed_everything"]):
        name = theirs.get("name") or theirs["data"].get("dialect") or theirs["data"]["name"]
        if theirs.get("protocol") == settings["protocol"] and not (theirs.get("tuning") or packs_named(theirs)):
            found.setdefault(f"{PREFIX}{name}", path)
    return {place: found[place] for place in references(settings) if place in found}


def replaced(settings: Settings, found: Mapping[str, Path]) -> Settings:
    folders, model = {place: str(path.resolve()) for place, path in found.items()}, settings["model"]
    sources = model["sources"] and [folders.get(place, place) for place in model["sources"]]
    start = folders.get(model["init_from"], model["init_from"])
    return settings | {"model": model | {"init_from": start, "sources": sources}}


def with_named_runs(settings: Settings, root: Path) -> Settings:
    if not references(settings):
        return settings
    newest_first = [(run.settings, run.path) for run in reversed(finished_runs(root)) if run.path]
    if lacking := references(settings := replaced(settings, find(settings, newest_first))):
        raise MVPError(missing_run(lacking[0], root))
    return settings


def missing_run(place: str, root: Path) -> str:
    return f"There is no pack for {place}: {root} holds no such finished run with this budget. Train it first."
