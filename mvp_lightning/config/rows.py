"""Describes a run's rows: their columns, kind of task, labels and metrics, where those are `auto`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from mvp_lightning.config.options import Settings, values_of
from mvp_lightning.configs import AUTO
from mvp_lightning.data import own_file
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError
from mvp_lightning.files import Table
from mvp_lightning.files.cells import folded
from mvp_lightning.files.columns import kind_of, task_columns
from mvp_lightning.files.columns import resolve as named_columns
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.labels import spoken
from mvp_lightning.files.texts import SLOTS

DEFAULT_COLUMNS: Settings = {"text": "text", "label": "label", "labels": []}
"""The columns and labels of a benchmark whose config names none."""
_COLUMNS = (*SLOTS, "label")


class Description(NamedTuple):
    """The rows of one run."""

    data: DataOptions
    file_rows: int | None = None
    """How many labelled rows the user's file has."""


def describe_rows(data: DataOptions, benchmark: Mapping[str, Any]) -> list[Description]:
    """Describe a benchmark, or each label column of a user's file. Nothing is downloaded but that file.

    Args:
        data: The options as they were given.
        benchmark: The columns and labels of a benchmark that the file stands in for, if any.
    """
    data = replace(data, unlabelled=own_file.absolute(data.unlabelled))
    if data.train is None and not data.name and data.labels != AUTO:
        data = replace(data, train=own_file.LABEL_NAMES)
    if data.train is None:
        kind = data.task_class
        return [Description(_filled(data, DEFAULT_COLUMNS | {"task": kind.kind, "metrics": list(kind.usual_metrics)}))]

    data = replace(data, train=own_file.absolute(data.train), validation=own_file.absolute(data.validation))
    table = own_file.training_table(data)
    is_decided = data.name and AUTO not in (data.task, data.text, data.label, data.labels)
    is_one_run = len(data.label_columns) == 1 or data.task_class.multi_label
    if is_decided and is_one_run and {*data.inputs.columns, *data.label_columns} <= set(table.columns):
        return [_describe_column(data, table, data.inputs, data.label_columns, benchmark)]

    named = {key: getattr(data, key) for key in _COLUMNS if getattr(data, key) not in (AUTO, None)}
    given = _benchmark_columns(table, benchmark) | named
    labels = named_columns(table, given.get("label"))
    if len(labels) > 1 and not data.task_class.multi_label and data.validation is not None:
        named_columns(own_file.validation_table(data), labels)  # By contents, one could be taken for another.
    kinds = [kind_of(table, own) if data.task == AUTO else data.task for own in [[name] for name in labels] or [[]]]
    columns = task_columns(table, kinds[0], **given)
    return [
        _describe_column(data, table, replace(columns.inputs, kind=kind), targets, benchmark)
        for targets, kind in zip(columns.targets, kinds, strict=False)
    ]


def _benchmark_columns(table: Table, benchmark: Mapping[str, Any]) -> Settings:
    """Return the columns of the benchmark that the file stands in for, if the file has them."""
    if not benchmark:
        return {}
    theirs = DEFAULT_COLUMNS | {"text_pair": None} | dict(benchmark)
    if not set(Inputs.of(theirs["text"], theirs["text_pair"]).columns) <= set(table.columns):
        return {}
    return {key: theirs[key] for key in _COLUMNS if key != "label" or theirs[key] in table.columns}


def _describe_column(
    data: DataOptions, table: Table, inputs: Inputs, targets: list[str], benchmark: Mapping[str, Any]
) -> Description:
    try:
        rows = own_file.rows(table, inputs, targets, data.label_names)
    except MVPError:
        if data.label_names or not (inputs.task.per_token and benchmark.get("labels")):
            raise
        rows = own_file.rows(table, inputs, targets, benchmark["labels"])  # Tags that are numbers need its names.
    if benchmark.get("text_pair") and len(inputs.fields) == 1 and data.template == AUTO:
        raise MVPError(f"This config is for pairs of texts, and {table.source} has one. Use --config custom.")
    # A column is saved under its exact name, however it was given. One called `auto` needs a list.
    named = (*zip(SLOTS, inputs.fields, strict=False), ("label", targets))
    columns: Settings = {key: names[0] if len(names) == 1 and names != [AUTO] else names for key, names in named}
    described = replace(
        data,
        **columns | _adapted_suggestions(data, rows, benchmark),
        name=data.name or table.name,
        task=inputs.kind,
        labels=data.label_names or list(rows.counts),
    )
    metrics = list(inputs.task.own_file_metrics or inputs.task.usual_metrics)
    return Description(_filled(described, {"metrics": metrics}), len(rows))


def _adapted_suggestions(data: DataOptions, rows: TargetRows, benchmark: Mapping[str, Any]) -> Settings:
    """Return the benchmark's templates and label words, rewritten for the file's columns and labels."""
    adapted: Settings = {}
    for key in ("auto_template", "auto_decoder_template"):
        adapted[key] = getattr(data, key)
        for slot in SLOTS:
            if adapted[key] and isinstance(benchmark.get(slot), str):
                adapted[key] = adapted[key].replace(f"{{{benchmark[slot]}}}", f"{{{slot}}}")
    if not data.label_names and benchmark.get("labels") and isinstance(data.auto_label_words, list):
        words = dict(zip(map(folded, benchmark["labels"]), data.auto_label_words, strict=False))
        adapted["auto_label_words"] = [words.get(folded(name), spoken(name)) for name in rows.counts]
    return adapted


def _filled(data: DataOptions, defaults: Settings) -> DataOptions:
    return replace(data, **{name: value for name, value in defaults.items() if values_of(data)[name] == AUTO})
