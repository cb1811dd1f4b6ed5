"""The winners of `sweeps/lr.yaml` and `sweeps/rates.yaml`."""

import json
from collections.abc import Iterable

from mvp_lightning.config.identity import result_settings
from mvp_lightning.config.options import Settings
from mvp_lightning.config.spec import Request
from mvp_lightning.runs.records import Record

TUNED = ("model.lr", "trainer.max_epochs")
_CONDITIONS = (
    *("data.name", "protocol", "model.backbone", "model.prompt_scale"),
    *("data.train_rows", "data.batch_size", "data.template"),
)


class Winners:
    """For each benchmark, method and budget, the rate and epochs that did best on the selection rows."""

    def __init__(self, records: Iterable[Record]) -> None:
        trials = sorted((record for record in records if record.settings["tuning"]), key=lambda r: r.selection_rank)
        self._best = {_contest(record.request, record.asked): result_settings(record.request) for record in trials}

    def of(self, request: Request) -> Settings:
        """Return the tuned values for a request by dotted key, or none if it is itself part of a search."""
        best = None if request.run.tuning else self._best.get(_contest(request, result_settings(request)))
        return {key: best[key] for key in TUNED} if best else {}


def _contest(request: Request, asked: Settings) -> str:
    """Name the runs that share a rate: a benchmark and its dialects, and MVP's variants, which change one thing."""
    if "read_only" in request.method:
        method = [request.method["name"], request.method["read_only"]]
    else:
        method = [[key, value] for key, value in sorted(asked.items()) if key.startswith("model.method.")]
    return json.dumps([method, request.data.tasks, *map(asked.get, _CONDITIONS)])
