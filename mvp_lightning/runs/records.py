"""Finished runs, as later runs and reports see them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.training.scores import selection_rank

_SAME_AS_STANDARD_RUN = (
    *("seed_everything", "protocol", "model.backbone"),
    *(f"data.{key}" for key in ("name", "train_rows", "sample_seed", "max_length", "template", "label_words")),
)


@dataclass
class Record:
    settings: dict[str, Any]
    results: dict[str, Any]
    """The contents of `metrics.json`."""
    finished_at: float
    path: Path | None = None
    """`None` for a run that is known only from W&B, or from a file of kept runs."""
    analysis: dict[str, Any] | None = None
    """Of its gate, once a report has asked for it."""

    @property
    def seed(self) -> int:
        return self.settings["seed_everything"]

    @property
    def selection_rank(self) -> tuple[float, float]:
        return selection_rank(self.results["selection"])


def is_ours(settings: Mapping[str, Any]) -> bool:
    """Other tools write a `config.yaml` and a `metrics.json` too."""
    return "checkpoint_steps" in settings


def finished_runs(root: Path) -> list[Record]:
    """At any depth, oldest first."""
    records = []
    for run in (RunDir(path.parent) for path in root.rglob("metrics.json")):
        settings = configs.read_yaml(run.config) if run.config.is_file() else {}
        if not is_ours(settings):
            continue
        try:
            records.append(
                Record(settings, json.loads(run.metrics.read_bytes()), run.metrics.stat().st_mtime, run.path)
            )
        except ValueError as error:
            raise MVPError(f"Cannot read {run.metrics}: {first_line(error)}") from error
    return sorted(records, key=lambda record: record.finished_at)


def with_standard_run(settings: dict[str, Any], root: Path) -> dict[str, Any]:
    """Turn `--model.on_standard_run` into the backbone and head that it means, which a sweep file cannot spell out."""
    if not settings["model"]["on_standard_run"]:
        return settings
    for run in reversed(finished_runs(root)):
        if run.path and is_standard_run(run.settings, settings):
            return on_run(settings, run.path)
    raise MVPError(missing_backbone(settings, root))


def on_run(settings: dict[str, Any], run: Path) -> dict[str, Any]:
    start = {"backbone": str(run.resolve()), "start_from_head": True, "on_standard_run": False}
    return settings | {"model": settings["model"] | start}


def missing_backbone(settings: Mapping[str, Any], root: Path) -> str:
    return (
        f"There is no backbone for {settings['data']['dialect']}: {root} holds no finished `full` run on "
        f"{settings['data']['name']} with seed {settings['seed_everything']} and this budget. "
        "Run sweeps/dialect_backbones.yaml first."
    )


def is_standard_run(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    a, b = result_settings(theirs), result_settings(ours)
    is_whole = a["model.method.name"] in METHODS and METHODS[a["model.method.name"]].replaces_backbone
    is_standard = is_whole and not a.get("data.dialect") and not a["tuning"]
    return is_standard and all(a.get(key) == b.get(key) for key in _SAME_AS_STANDARD_RUN)
