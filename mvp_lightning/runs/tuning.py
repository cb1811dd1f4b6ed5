"""The learning rates that `tuning` runs choose, as in `sweeps/lr.yaml` and `sweeps/rates.yaml`."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from mvp_lightning.config.identity import differences, result_settings
from mvp_lightning.config.options import Settings
from mvp_lightning.config.spec import Request
from mvp_lightning.runs.records import Record

TUNED = ("model.lr", "trainer.max_epochs")
CHANCE_LOSS_SHARE = 0.97
CHANCE_ACCURACY_MARGIN = 0.1
_SEED = "seed_everything"
_CONDITIONS = (
    *("data.name", "protocol", "model.backbone", "model.prompt_scale"),
    *("data.train_rows", "data.batch_size", "data.template"),
)


class Winners:
    """For each benchmark, method and budget, the rate and epochs that did best on the selection rows.

    A short run can favour a rate at which a long one collapses. Settings that have ended at chance with every
    seed take the next best rate, even one whose tuning run was at chance: that run may only have been too short.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        trials = sorted((record for record in records if record.settings["tuning"]), key=lambda r: r.selection_rank)
        self._best_first: dict[str, list[Record]] = defaultdict(list)
        for trial in reversed(trials):
            self._best_first[_contest(trial.request, trial.asked)].append(trial)
        self._collapsed = collapsed_runs(records) if trials else []

    def of(self, request: Request, auto: Collection[str] = ()) -> Settings:
        """Return the tuned values for a request by dotted key, or none if it is itself part of a search.

        Args:
            request: The settings of a run.
            auto: For a stored run, the keys of those that were `auto`.
        """
        contest = _contest(request, result_settings(request, auto))
        if request.run.tuning or contest not in self._best_first:
            return {}
        choices = [_tuned_values(trial) for trial in self._best_first[contest]]
        return next((values for values in choices if not self._has_collapsed(request.with_values(values))), choices[0])

    def _has_collapsed(self, request: Request) -> bool:
        return any(
            differences(run.request, run.identity.auto, request).keys() <= {_SEED}
            for run in self._collapsed
            if (run.request.data.name, run.request.model.lr) == (request.data.name, request.model.lr)
        )


def collapsed_runs(records: Sequence[Record]) -> list[Record]:
    """Return the runs whose settings ended at chance with every seed. Tuning runs do not count."""
    by_settings: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if not record.settings["tuning"]:
            by_settings[json.dumps(result_settings(record.request) | {_SEED: None}, sort_keys=True)].append(record)
    return [run for seeds in by_settings.values() if all(map(is_at_chance, seeds)) for run in seeds]


def is_at_chance(record: Record) -> bool:
    """Whether a classifier's loss and accuracy on the selection rows are both about those of a uniform guess."""
    scores, data = record.results.get("selection") or {}, record.settings["data"]
    if data["task"] != "classification" or not {"loss", "accuracy"} <= scores.keys():
        return False
    classes = len(data["labels"])
    has_low_loss = scores["loss"] < CHANCE_LOSS_SHARE * math.log(classes)
    return not has_low_loss and scores["accuracy"] < 1 / classes + CHANCE_ACCURACY_MARGIN


def _tuned_values(trial: Record) -> Settings:
    settings = result_settings(trial.request)
    return {key: settings[key] for key in TUNED}


def _contest(request: Request, asked: Settings) -> str:
    """Name the runs that share a rate: a benchmark and its dialects, and MVP's variants, which change one thing."""
    if "read_only" in request.method:
        method = [request.method["name"], request.method["read_only"]]
    else:
        method = [[key, value] for key, value in sorted(asked.items()) if key.startswith("model.method.")]
    return json.dumps([method, request.data.tasks, *map(asked.get, _CONDITIONS)])
