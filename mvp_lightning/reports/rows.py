"""The rows that a gate is analysed on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mvp_lightning.data.splits import VALIDATION, benchmark_split, splits_of
from mvp_lightning.errors import MVPError
from mvp_lightning.files.columns import task_inputs, trained_targets
from mvp_lightning.files.labelled import TargetRows, row_texts
from mvp_lightning.files.table import Table
from mvp_lightning.kinds import Texts
from mvp_lightning.packs.manifest import Manifest
from mvp_lightning.runs.records import data_options

Rows = Iterator[tuple[Texts, Any]]
"""Each row's texts, and its label or `None`."""
Columns = Sequence[str] | None


def split_rows(config: str | Path, split: str | None = None, rows: int | None = None) -> Rows:
    """The rows that a run's `config.yaml`, or a benchmark, scores: by default, of the last split that it reports."""
    options = data_options(config)
    if options.train:
        if (whole := splits_of(options).reported.get(VALIDATION)) is None:
            raise MVPError("The run held out no rows. Name a file with --input.")
    elif split or options.splits:
        whole = benchmark_split(options, split or options.splits[-1])
    else:
        raise MVPError("The run reports no split. Name the rows with --split, --benchmark or --input.")
    examples = map(whole.read, whole.sample(rows or options.eval_rows, options.sample_seed).table)
    return ((texts, None if label == -1 else label) for texts, label in examples)


def file_rows(
    table: Table, manifest: Manifest, text: Columns = None, text_pair: Columns = None, label: Columns = None
) -> Rows:
    """By default the columns that the pack was trained on. The file need not have labels."""
    named = [*(label or ()), manifest.label_field]
    inputs = task_inputs(table, manifest.inputs, text, text_pair, labels=named)
    unlabelled = ((texts, None) for line, cells in table if any(texts := row_texts(table, inputs, line, cells)))
    if not manifest.task_class.single_label:
        return unlabelled
    try:
        columns = trained_targets(table, inputs.kind, manifest.label_field, manifest.labels, inputs, label)
    except MVPError:
        if label:
            raise
        return unlabelled
    return ((texts, target) for _, texts, target in TargetRows(table, inputs, columns, manifest.labels))
