"""What `mvp inspect` reports of a table."""

from array import array
from typing import Any

import numpy as np

from mvp_lightning.files.columns import Columns
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows, row_texts
from mvp_lightning.files.table import Table
from mvp_lightning.files.texts import SLOTS


def summarise(table: Table, columns: Columns, known: list[str] | None = None) -> dict[str, Any]:
    inputs, (first, *others) = columns.inputs, columns.targets or [[]]
    report: dict[str, Any] = {"columns": table.columns, **dict(zip(SLOTS, inputs.fields, strict=False))}
    report |= {"task": inputs.kind, "label": next(iter(first), None)} | _counts(table, inputs, first, known)
    if others:
        report["other_labels"] = {labels[0]: _counts(table, inputs, labels, known) for labels in others}
    return report


def _counts(table: Table, inputs: Inputs, labels: list[str], known: list[str] | None) -> dict[str, Any]:
    """Count the rows, labels, words and duplicates, keeping 20 bytes a row."""
    labelled = TargetRows(table, inputs, labels, known) if labels else None
    unlabelled = ((line, texts, "") for line, cells in table if any(texts := row_texts(table, inputs, line, cells)))
    words, texts_seen, rows_seen = array("I"), array("q"), array("q")
    for _, texts, label in labelled or unlabelled:
        words.append(sum(len(text.split()) for text in texts))
        texts_seen.append(hash(texts))
        rows_seen.append(hash((texts, str(label))))
    different_texts, different_rows = _different(texts_seen), _different(rows_seen)
    lengths: list[int] = np.percentile(words or [0], [0, 50, 95, 100], method="nearest").tolist()
    return {
        "rows": len(words),
        "skipped_rows": len(table) - len(words),
        **({"splits": labelled.splits} if labelled and labelled.splits else {}),
        "labels": labelled.counts if labelled else {},
        "words": dict(zip(("min", "median", "p95", "max"), lengths, strict=True)),
        "duplicates": len(words) - different_texts,
        "duplicates_with_another_label": different_rows - different_texts,
    }


def _different(hashes: "array[int]") -> int:
    ordered = np.sort(hashes)
    return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))
