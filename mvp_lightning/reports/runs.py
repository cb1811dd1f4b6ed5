"""Finished runs as one tidy table, which every table of a report groups and pivots."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mvp_lightning import configs
from mvp_lightning.kinds import METRICS
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.references import across_seeds
from mvp_lightning.runs.tuning import Winners

RATE, EPOCHS, BACKBONE = "model.lr", "trainer.max_epochs", "model.backbone"
METHOD_OPTIONS = "model.method."
FINE_TUNED = "fine-tuned"
"""Stands for the backbone of a run that continues from a `full` run, since each seed has its own."""
CONDITIONS = (
    *("budget", BACKBONE, "data.template", "data.label_words", "data.batch_size", "data.batching"),
    *("data.train_rows", "data.eval_rows", EPOCHS, "trainer.max_steps"),
)
"""The settings that a fair comparison holds equal, although each recipe has its own defaults for them."""
_CELL = ["benchmark", "method", "budget", "variant", "data", "tuning"]


def lower_is_better(metric: str) -> bool:
    return metric == "loss" or (metric in METRICS and METRICS[metric].lower_is_better)


def scale(metric: str) -> int:
    """Shares and correlations are shown times 100, as GLUE's are. An error, or a user's metric, keeps its unit."""
    return 1 if lower_is_better(metric) or metric not in METRICS else 100


@dataclass(frozen=True)
class Spread:
    """The mean of a score over seeds, and its sample standard deviation if there are several."""

    mean: float
    deviation: float | None
    seeds: int
    metric: str = "accuracy"

    @classmethod
    def of(cls, scores: Iterable[float], metric: str = "accuracy") -> "Spread":
        values = pd.Series(list(scores), dtype=float)
        deviation = float(values.std(skipna=False)) if len(values) > 1 else None
        return cls(float(values.mean(skipna=False)), deviation, len(values), metric)

    @property
    def style(self) -> str:
        return ".4g" if scale(self.metric) == 1 else ".1f"

    def __str__(self) -> str:
        return f"{self.mean:{self.style}}" + ("" if self.deviation is None else f" ± {self.deviation:{self.style}}")


def run_table(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each run, oldest first. Runs that differ only in their seed share a `cell`, which is a number.

    Of two runs with the same settings, rows and seed, the newer counts. Runs on other rows stay apart, and so do
    those between which a plugin's source was changed.
    """
    # A run that is both kept in a file and in its folder has its answers in the folder.
    ordered = sorted(records, key=lambda record: (record.finished_at, bool(record.path)))
    runs = pd.DataFrame(map(_describe, ordered))
    # Where one seed has built on several trials of one name, only their folders tell those apart.
    choices = runs.assign(choices=runs.groupby([*_CELL, "seed"]).packs.transform("nunique")).groupby(_CELL).choices
    runs = pd.DataFrame(map(_describe, ordered, choices.transform("max") > 1))
    runs = runs.drop_duplicates([*_CELL, "seed"], keep="last").reset_index(drop=True)
    return runs.assign(cell=runs.groupby([*_CELL, "plugins"], sort=False).ngroup(), tuned=_has_winning_rate(runs))


def score_table(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs with a row for each `split` and `metric`. A split's first metric is its `main` one."""
    scores = [
        (index, split, metric, scale(metric) * score, place == 0)
        for index, record in runs.record.items()
        for split, metrics in record.results["metrics"].items()
        for place, (metric, score) in enumerate(metrics.items())
        if metric != "rows"
    ]
    return pd.DataFrame(scores, columns=["run", "split", "metric", "score", "main"]).join(runs, on="run")


def pivot(scores: pd.DataFrame, *keys: str) -> dict[Hashable, Spread]:
    """The scores over seeds, for each combination of these columns' values, in the order of the table."""
    groups = scores.groupby(list(keys), sort=False)
    return {key: Spread.of(group.score, group.metric.iloc[0]) for key, group in groups}


def best_rows(column: Sequence[Spread | None]) -> list[int]:
    """The places of the best score, and of those that read the same once rounded. A lone score is not the best."""
    shown = {place: float(f"{score.mean:{score.style}}") for place, score in enumerate(column) if score}
    if len(shown) < 2:
        return []
    best = min if any(score and lower_is_better(score.metric) for score in column) else max
    return [place for place, value in shown.items() if value == best(shown.values())]


def hardware_notes(runs: pd.DataFrame) -> list[str]:
    if runs.hardware.nunique() < 2:
        return []
    return [f"The times are from different hardware, and cannot be compared: {hardware_of(runs)}."]


def hardware_of(runs: pd.DataFrame) -> str:
    return "; ".join(sorted(set(runs.hardware)))


def span(counts: Iterable[int]) -> str:
    """The counts as "3", or as "1 to 3" if they differ."""
    ordered = sorted(set(counts))
    return str(ordered[0]) if len(ordered) == 1 else f"{ordered[0]} to {ordered[-1]}"


def spell(settings: Mapping[str, Any]) -> str:
    """The settings as a table shows them, such as `lr=0.01 lengths=[50]`."""
    return " ".join(f"{short_key(key)}={as_text(value)}" for key, value in settings.items())


def short_key(key: str) -> str:
    return key.removeprefix(METHOD_OPTIONS) if key.startswith(METHOD_OPTIONS) else key.split(".", 1)[-1]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_key(value: Any) -> str:
    """Any settings in a form that can be grouped by."""
    return json.dumps(value, sort_keys=True)


def _describe(record: Record, with_folders: bool = False) -> dict[str, Any]:
    """Return a run's row. Unless `with_folders`, a trial that it builds on goes by its name and method."""
    identity, results, flat = record.identity, record.results, configs.flatten(record.settings)
    packs = {key: flat[key] for key in ("model.init_from", "model.sources") if flat.get(key)}
    named = packs if with_folders else {key: across_seeds(value) for key, value in packs.items()}
    flat |= named
    # An option of a gate that was replaced is an override to null, and is no setting of this run.
    overrides = {
        key: value
        for key, value in configs.flatten(identity.overrides).items()
        if key != "name" and (value is not None or key in flat)
    }
    overrides = _across_benchmarks(overrides | named, flat)
    has_one_label_column = flat.get("data.train") and isinstance(flat["data.label"], str)
    weights = results["parameters"]["trainable"] if results["train"]["steps"] else 0
    return {
        "record": record,
        "benchmark": f"{identity.benchmark}/{flat['data.label']}" if has_one_label_column else identity.benchmark,
        "method": identity.method,
        "budget": identity.budget or "",
        "seed": identity.seed,
        "overrides": overrides,
        "variant": as_key(overrides),
        "settings": _across_benchmarks(flat, flat) | {"budget": identity.budget},
        "data": as_key({name: split["digest"] for name, split in results["splits"].items()}),
        "packs": as_key([Path(place).name for place in record.request.model.packs]),
        "plugins": as_key(identity.plugins),
        "tuning": bool(flat["tuning"]),
        "scored": bool(results["metrics"]),
        "rate": flat[RATE],
        "weights": weights,
        "share": weights / results["parameters"]["backbone"],
        "seconds": results["train"]["seconds"],
        "hardware": "{ranks} x {device}, {precision}".format(**results["hardware"]),
    }


def _across_benchmarks(settings: Mapping[str, Any], whole: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with one name for each choice whose value follows from the benchmark or the seed."""
    named = dict(settings)
    for option in ("template", "label_words"):
        suggested = whole.get(f"data.auto_{option}"), whole.get(f"data.auto_decoder_{option}")
        if (value := named.get(f"data.{option}")) and value in suggested:
            named[f"data.{option}"] = "auto"
    if whole.get("model.start_from_head") and BACKBONE in named:
        named[BACKBONE] = FINE_TUNED
    return named


def _has_winning_rate(runs: pd.DataFrame) -> list[bool]:
    """Whether each run has the rate and the epochs that a sweep would give it, after these `tuning` runs."""
    winners = Winners(list(runs.record))
    return [
        winners.of(run.record.request, run.record.identity.auto) == {RATE: run.rate, EPOCHS: run.settings[EPOCHS]}
        for run in runs.itertuples()
    ]
