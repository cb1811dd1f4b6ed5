"""Which runs make up a cell of a table."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import mean, stdev
from typing import Any

from mvp_lightning.config.auto import resolve
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.config.parser import parse
from mvp_lightning.config.stacking import Stack
from mvp_lightning.kinds import METRICS
from mvp_lightning.reports.paper import Layout, Row
from mvp_lightning.runs.records import Record
from mvp_lightning.sweeps.tuning import Winners


def scale(metric: str) -> int:
    """Shares and correlations are shown times 100, as GLUE's are. An error keeps its unit."""
    return 1 if metric == "loss" or (metric in METRICS and METRICS[metric].lower_is_better) else 100


@dataclass(frozen=True)
class Spread:
    """A figure over seeds."""

    mean: float
    deviation: float | None
    seeds: int
    style: str = ".1f"

    @classmethod
    def of(cls, values: Sequence[float], style: str = ".1f") -> "Spread":
        return cls(mean(values), stdev(values) if len(values) > 1 else None, len(values), style)

    @classmethod
    def of_metric(cls, metric: str, scores: Iterable[Mapping[str, float]]) -> "Spread":
        return cls.of([scale(metric) * own[metric] for own in scores], ".1f" if scale(metric) > 1 else ".4g")

    def __str__(self) -> str:
        return f"{self.mean:{self.style}}" + ("" if self.deviation is None else f" ± {self.deviation:{self.style}}")


@dataclass
class Cell:
    """Runs that differ in nothing but their seed."""

    runs: list[Record]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    def score(self, split: str, metric: str) -> Spread:
        return Spread.of_metric(metric, (run.results["metrics"][split] for run in self.runs))

    @property
    def identity(self) -> dict[str, Any]:
        """The settings and the rows that its runs share."""
        settings = result_settings(self.settings) | {"seed_everything": None, "name": None}
        if settings["model.start_from_head"]:
            settings["model.backbone"] = None  # Each seed has its own.
        return settings | {"rows": {name: split["digest"] for name, split in self.runs[0].results["splits"].items()}}

    @property
    def benchmark(self) -> str:
        """A user's file is one for each of its label columns."""
        data = self.settings["data"]
        is_one_column = data.get("train") and isinstance(data["label"], str)
        return f"{data['name']}/{data['label']}" if is_one_column else str(data["dialect"] or data["name"])

    @property
    def rate(self) -> float:
        return self.settings["model"]["lr"]

    @property
    def splits(self) -> list[str]:
        return self.settings["data"]["splits"]

    @property
    def is_scored(self) -> bool:
        """A run with no reported split has only its score on the selection rows."""
        return bool(self.runs[0].results["metrics"])

    @property
    def seconds(self) -> float:
        return mean(run.results["train"]["seconds"] for run in self.runs)

    def by_hardware(self) -> dict[str, "Cell"]:
        """Scores carry over from one machine to another, and times do not."""
        parts: dict[str, Cell] = {}
        for run in self.runs:
            hardware = "{ranks} x {device}, {precision}".format(**run.results["hardware"])
            parts.setdefault(hardware, Cell([])).runs.append(run)
        return parts

    @property
    def weights(self) -> int:
        """Those that were trained."""
        results = self.runs[0].results
        return results["parameters"]["trainable"] if results["train"]["steps"] else 0

    @property
    def share(self) -> float:
        return self.weights / self.runs[0].results["parameters"]["backbone"]


def hardware_of(cells: Iterable[Cell]) -> list[str]:
    return sorted({hardware for cell in cells for hardware in cell.by_hardware()})


def group(records: Iterable[Record]) -> list[Cell]:
    """Oldest first. Runs on other rows stay apart, and of two with the same seed, the newer counts."""
    groups: dict[str, dict[int, Record]] = defaultdict(dict)
    # A run that is both kept in a file and in its folder has its answers in the folder.
    for record in sorted(records, key=lambda record: (record.finished_at, bool(record.path))):
        key = json.dumps(Cell([record]).identity, sort_keys=True)
        groups[key] = groups.pop(key, {}) | {record.seed: record}
    return [Cell(list(seeds.values())) for seeds in groups.values()]


class Cells:
    """The tables show one budget on one backbone: that of most runs."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.winners, self.everything = Winners(records), group(records)
        reported = [cell for cell in self.everything if cell.is_scored and not cell.settings["tuning"]]
        budgets = Counter(_budget(run.settings) for cell in reversed(reported) for run in cell.runs)
        reported = [cell for cell in reported if _budget(cell.settings) == budgets.most_common(1)[0][0]]
        pretrained = [cell for cell in reported if _start(cell.settings) == "pretrained"]
        backbones = Counter(cell.settings["model"]["backbone"] for cell in reversed(pretrained) for _ in cell.runs)
        backbone = backbones.most_common(1)[0][0] if backbones else None
        self._cells = [c for c in reported if c not in pretrained or c.settings["model"]["backbone"] == backbone]

    def find(self, layout: Layout, row: Row, benchmark: str) -> Cell | None:
        """If the row was run with several rates: the tuned ones, or else the newest. Never the best score."""
        recipes = _recipe_of(row.flags), _recipe_of(f"{row.flags} {row.released}")
        wanted = [(benchmark, layout.dialect, row.start, recipe) for recipe in recipes]
        matches = [
            cell
            for cell in reversed(self._cells)
            if not (data := cell.settings["data"]).get("train")
            and (data["name"], bool(data["dialect"]), _start(cell.settings), _recipe(cell.settings)) in wanted
        ]
        return max(matches, key=lambda cell: self.winners.used_by(cell.settings), default=None)


def _budget(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    return settings["protocol"], settings["data"]["train_rows"], settings["data"]["eval_rows"]


def _start(settings: Mapping[str, Any]) -> str:
    if not settings["model"]["start_from_head"]:
        return "pretrained"
    return "standard" if settings["trainer"]["max_epochs"] and settings["model"]["lr"] else "untrained"


def _recipe(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    flat = result_settings(settings)
    method = {key: value for key, value in flat.items() if key.startswith("model.method.")}
    return method, bool(flat.get("data.template")), bool(flat.get("data.label_words"))


@cache
def _recipe_of(flags: str) -> tuple[Any, ...]:
    [settings] = resolve(parse(Stack({"data.name": "any"}, flags=flags.split())))
    return _recipe(settings)
