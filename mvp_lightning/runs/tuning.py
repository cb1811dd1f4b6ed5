"""The learning rates that `tuning` runs choose, as in `sweeps/lr.yaml` and `sweeps/rates.yaml`."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from mvp_lightning.config.identity import differences, result_settings
from mvp_lightning.config.options import Settings
from mvp_lightning.config.spec import Request
from mvp_lightning.runs.records import Record

TUNED = ("model.lr", "trainer.max_epochs")
CHANCE_LOSS_SHARE = 0.97
CHANCE_ACCURACY_MARGIN = 0.1
_CONDITIONS = (
    *("data.name", "protocol", "model.backbone", "model.prompt_scale"),
    *("data.train_rows", "data.batch_size", "data.template"),
)


class Winners:
    """For each benchmark, method and budget, the rate and epochs that did best on the selection rows.

    A short run can favour a rate at which a long one collapses. Settings that have ended at chance with every
    seed take the next best rate at which the tuning run learned.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self._ranked: dict[str, list[Record]] = defaultdict(list)
        self._runs: dict[str, list[Record]] = defaultdict(list)
        for record in reversed(list(records)):  # The newest wins a tie.
            contests = self._ranked if record.settings["tuning"] else self._runs
            contests[_contest(record.request, record.asked)].append(record)
        for trials in self._ranked.values():
            trials.sort(key=lambda trial: trial.selection_rank, reverse=True)

    def of(self, request: Request, auto: Collection[str] = ()) -> Settings:
        """Return the tuned values for a request by dotted key, or none if it is itself part of a search.

        Args:
            request: The settings of a run.
            auto: For a stored run, the keys of those that were `auto`.
        """
        contest = _contest(request, result_settings(request, auto))
        if request.run.tuning or contest not in self._ranked:
            return {}
        best, *others = self._ranked[contest]
        choices = [_tuned_values(trial) for trial in (best, *(one for one in others if not is_at_chance(one)))]
        usable = (values for values in choices if not _has_collapsed(request.with_values(values), self._runs[contest]))
        return next(usable, choices[0])


def _has_collapsed(request: Request, runs: Sequence[Record]) -> bool:
    """Whether some of the runs are this request with any seed, and all of those ended at chance."""
    if not any(map(is_at_chance, runs)):
        return False
    seeds = [run for run in runs if differences(run.request, run.identity.auto, request).keys() <= {"seed_everything"}]
    return bool(seeds) and all(map(is_at_chance, seeds))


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
