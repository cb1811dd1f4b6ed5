"""The winners of `sweeps/lr.yaml`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.runs.records import Record

TUNED = ("model.lr", "trainer.max_epochs")


class Winners:
    """For each benchmark, method and budget, the rate and epochs that did best on the selection rows."""

    def __init__(self, records: Iterable[Record]) -> None:
        trials = sorted((record for record in records if record.settings["tuning"]), key=lambda r: r.selection_rank)
        self._best = {_contest(record.settings): configs.flatten(record.settings) for record in trials}

    def of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        best = None if settings["tuning"] else self._best.get(_contest(settings))
        return {key: best[key] for key in TUNED} if best else {}

    def used_by(self, settings: Mapping[str, Any]) -> bool:
        flat, winner = configs.flatten(settings), self.of(settings)
        return bool(winner) and all(flat[key] == value for key, value in winner.items())


def _contest(settings: Mapping[str, Any]) -> str:
    """A recipe's variants share its rate, so that an ablation changes one thing. A dialect shares its benchmark's."""
    method, data = settings["model"]["method"], settings["data"]
    # A class with this option has two recipes, and its other options make variants of them.
    recipe = [method["name"], method["read_only"]] if "read_only" in method else method
    budget = [settings["protocol"], settings["model"]["backbone"], data["train_rows"], data["batch_size"]]
    flat = result_settings(settings)
    setting = [flat.get("data.template"), flat.get("model.prompt_scale")]
    return json.dumps([data["name"], recipe, setting, budget], sort_keys=True)
