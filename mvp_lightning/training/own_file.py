"""Training on a user's file: what the settings leave open is read off the file, and then written into them."""

import logging
import math
from collections.abc import Collection
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from mvp_lightning.data.files import Table, open_table, trained_label
from mvp_lightning.data.files.annotated import TargetRows, target_rows
from mvp_lightning.data.files.columns import Columns
from mvp_lightning.data.files.kinds import kind_of, task_columns, task_inputs, trained_targets
from mvp_lightning.data.holdout import SHARE
from mvp_lightning.data.inputs import SLOTS, Inputs, Kind
from mvp_lightning.errors import MVPError
from mvp_lightning.training.options import DataOptions
from mvp_lightning.training.sources import stamp

log = logging.getLogger(__name__)
LEAST_STEPS, MOST_STEPS = 40, 6000
"""Unless the user sets the epochs, they are raised or lowered to come within these."""
_COLUMNS = (*SLOTS, "label")
_surveyed: dict[Table, dict[str, TargetRows]] = {}
"""So that settling the settings and preparing the rows take one survey of the file, and give its notices once."""


def runs_on_own_file(settings: dict[str, Any], chosen: Collection[str]) -> list[dict[str, Any]]:
    """The settings of one run for each label column. `chosen` are the keys that the user has set."""
    data = settings["data"]
    if not data["train"]:
        return [settings]
    if not (
        DataOptions.inapplicable.isdisjoint(key for key, value in data.items() if value and f"data.{key}" in chosen)
    ):
        raise MVPError("--data.train names the rows, so leave out --data.folder, --data.hub and --data.dialect.")
    table = _table(data["train"], data["sheet"], data["header"])
    given = {key: data[key] for key in _COLUMNS if f"data.{key}" in chosen}
    is_benchmark = bool(data["name"]) and "data.name" not in chosen
    if is_benchmark and set(Inputs.of(data["text"], data["text_pair"]).columns) <= set(table.columns):
        given = {key: data[key] for key in _COLUMNS if key != "label" or data[key] in table.columns} | given
    kind: Kind = data["task"] or kind_of(table, given.get("label"))
    columns = task_columns(table, kind, **given)
    return [_settled(deepcopy(settings), chosen, table, columns, labels) for labels in columns.targets]


def own_rows(options: DataOptions, source: str) -> TargetRows:
    """Of the training file, or of a validation file, whose columns may have other names."""
    inputs, columns = options.inputs, options.label_columns
    if source == options.train:
        return _rows(_table(source, options.sheet, options.header), inputs, columns, options.labels)
    table = _table(source, None, options.header)
    inputs = task_inputs(table, inputs, None, None, columns, "")
    if options.kind == "classification":
        columns = [trained_label(table, columns[0], inputs, flags="--data.")]
    else:
        columns = trained_targets(table, options.kind, columns[0], options.labels, inputs, None)
    return _rows(table, inputs, columns, options.labels)


def _settled(
    settings: dict[str, Any], chosen: Collection[str], table: Table, columns: Columns, labels: list[str]
) -> Any:
    data, inputs = settings["data"], columns.inputs
    try:
        rows = _rows(table, inputs, labels, data["labels"])
    except MVPError:
        if not data["labels"] or "data.labels" in chosen:
            raise
        rows = _rows(table, inputs, labels, [])  # The labels were a benchmark's, and the file has its own.
        data["auto_label_words"] = "names"
    if len(columns.targets) > 1:
        settings["name"] = "_".join(filter(None, [settings["name"], labels[0]]))
    if "data.name" not in chosen:
        data["name"] = table.name
    # A benchmark's template names the benchmark's columns.
    for slot in SLOTS:
        if isinstance(data[slot], str) and data["auto_template"] and data[slot] not in SLOTS:
            data["auto_template"] = data["auto_template"].replace(f"{{{data[slot]}}}", f"{{{slot}}}")
    data |= {"text_pair": None, **{slot: _one_or_all(names) for slot, names in zip(SLOTS, inputs.fields, strict=False)}}
    data |= {"task": inputs.kind, "label": _one_or_all(labels), "labels": list(rows.counts), "splits": ["validation"]}
    data |= dict.fromkeys(DataOptions.inapplicable) | {key: _absolute(data[key]) for key in ("train", "validation")}
    if inputs.kind == "classification" and not data["metrics"]:
        data["metrics"] = ["accuracy", "f1_macro"]
    trainer = settings["trainer"]
    if not settings["protocol"] and {"trainer.max_epochs", "trainer.max_steps"}.isdisjoint(chosen):
        trained = min(len(rows) * (1 if data["validation"] else 1 - SHARE), data["train_rows"] or math.inf)
        steps = math.ceil(max(trained, 1) / max(data["batch_size"], 1))
        trainer["max_epochs"] = max(min(trainer["max_epochs"], MOST_STEPS // steps), math.ceil(LEAST_STEPS / steps))
    return settings


def _rows(table: Table, inputs: Inputs, columns: list[str], known: list[str]) -> TargetRows:
    surveyed, key = _surveyed.setdefault(table, {}), repr((inputs, columns))
    if key not in surveyed or list(surveyed[key].counts) != known:
        surveyed[key] = target_rows(table, inputs, columns, known or None)
    return surveyed[key]


def _table(source: str, sheet: str | int | None, header: bool | None) -> Table:
    return _opened(_absolute(source), stamp(source), sheet, header)


@lru_cache(maxsize=2)
def _opened(source: str, contents: str, sheet: str | int | None, header: bool | None) -> Table:
    return open_table(source, sheet, header)


def _absolute(source: str | None) -> Any:
    """A hub name stays as it is."""
    return str(path.absolute()) if source and (path := Path(source).expanduser()).is_file() else source


def _one_or_all(columns: list[str]) -> str | list[str]:
    return columns[0] if len(columns) == 1 else columns
