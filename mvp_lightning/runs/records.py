"""Finished runs, as later runs and reports see them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.auto import DEFAULT_COLUMNS, resolve
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.config.identity import Identity
from mvp_lightning.config.options import DataOptions
from mvp_lightning.config.parser import parse
from mvp_lightning.config.released import AS_RELEASED
from mvp_lightning.config.stacking import Stack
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
    identity: Identity
    path: Path | None = None
    """`None` for a run that is known only from W&B, or from a file of kept runs."""
    analysis: dict[str, Any] | None = None
    """Of its gate, once a report has asked for it."""

    @property
    def seed(self) -> int:
        return self.identity.seed

    @property
    def selection_rank(self) -> tuple[float, float]:
        return selection_rank(self.results["selection"])


def read_record(
    settings: dict[str, Any],
    results: dict[str, Any],
    finished_at: float,
    identity: Mapping[str, Any] | None = None,
    path: Path | None = None,
    analysis: dict[str, Any] | None = None,
) -> Record:
    """A run as its folder, a `--keep` line or W&B stores it. A run of an earlier release has no identity."""
    known = Identity.model_validate(identity) if identity else _infer_identity(settings, results)
    return Record(settings, results, finished_at, known, path, analysis)


def _infer_identity(settings: Mapping[str, Any], results: Mapping[str, Any]) -> Identity:
    """The identity of a run that stored none, from its settings and today's recipes."""
    own, data = AS_RELEASED | result_settings(settings), settings["data"]
    method, benchmark = own["model.method.name"], data.get("dialect") or data["name"]
    if method == "mvp" and own.get("model.method.deep") and own.get("model.method.start") == "mask":
        method = "staged" if own.get("model.method.exits") else "fast"
    elif method == "classifier" and own.get("model.fit_head") and own.get("data.label_words"):
        method = "fitted_head"
    defaults = _defaults(None if data.get("train") else benchmark, method, settings["protocol"], data["train_rows"])
    stored = configs.flatten(settings)
    keys = [key for key in own | defaults if key in stored or key in AS_RELEASED]
    apart = {"seed_everything", "tuning", "protocol", "model.method.name", "data.name"}
    apart |= {"data.batching"} & set(settings.get("auto", ()))
    overrides = {key: own.get(key) for key in keys if key not in apart and own.get(key) != defaults.get(key)}
    if data["train_rows"] == _defaults(None, "mvp", settings["protocol"], None).get("data.train_rows"):
        overrides.pop("data.train_rows", None)
    elif data["train_rows"]:
        overrides["data.train_rows"] = data["train_rows"]
    return Identity(
        benchmark=benchmark,
        method=method,
        budget=settings["protocol"],
        seed=settings["seed_everything"],
        overrides=overrides,
        version=results.get("version", ""),
    )


@cache
def _defaults(benchmark: str | None, method: str, budget: str | None, train_rows: int | None) -> dict[str, Any]:
    names = [benchmark, f"method/{method}", f"budget/{budget}"]
    shipped = [path for name in names if (path := configs.shipped("configs") / f"{name}.yaml").is_file()]
    rows = {"data.train_rows": train_rows} if train_rows else {}
    [settings] = resolve(parse(Stack({"data.name": "any"}, *shipped, rows)))
    return AS_RELEASED | result_settings(settings)


def data_options(config: str | Path) -> DataOptions:
    """The data settings in a run's `config.yaml` or a benchmark's config, read without importing a user's classes."""
    stacked = Stack(config).merged()
    data = {key.removeprefix("data."): value for key, value in stacked.items() if key.startswith("data.")}
    return DataOptions(**DEFAULT_COLUMNS | data)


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
            results = json.loads(run.metrics.read_bytes())
            identity = json.loads(file.read_bytes()) if (file := run.path / "identity.json").is_file() else None
        except ValueError as error:
            raise MVPError(f"Cannot read {run.metrics}: {first_line(error)}") from error
        records.append(read_record(settings, results, run.metrics.stat().st_mtime, identity, run.path))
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
