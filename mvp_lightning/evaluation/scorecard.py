"""What scored rows say of a model: scores with intervals, and for a classifier, each class's and the mistakes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_calibration_error,
    multiclass_confusion_matrix,
    multiclass_f1_score,
    multiclass_precision,
    multiclass_recall,
)

from mvp_lightning.evaluation.intervals import expected_warnings, interval, on_this_rank, share_interval
from mvp_lightning.files import write_rows
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import Texts
from mvp_lightning.tasks.task import Task

CONFUSION, MISTAKES = "confusion_matrix.png", "mistakes.csv"
RowAt = Callable[[int], tuple[int, Texts]]
"""Gives a row's line in its file and its texts, from its place among the rows that are added."""


class Scorecard:
    """Gathers scored rows. It keeps a few numbers for each row, and texts only for the mistakes."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._preds, self._targets, self._confidence = list[Tensor](), list[Tensor](), list[Tensor]()
        self._texts = Counter[int]()
        self._mistakes: list[dict[str, Any]] = []

    def add(
        self, preds: Tensor, targets: Tensor, outputs: Tensor | None, hashes: Iterable[int], row_at: RowAt | None = None
    ) -> None:
        """Add what `Task.compared` gave for some rows, and their texts' hashes. A classifier also needs `outputs`."""
        self._texts.update(hashes)
        self._preds.append(preds := preds.cpu())
        self._targets.append(targets := targets.cpu())
        if outputs is None or not self.task.single_label:
            return
        self._confidence.append(confidence := self.task.probabilities(outputs).amax(1).float().cpu())
        for at in (preds != targets).nonzero()[:, 0].tolist() if row_at else ():
            line, texts = row_at(at)  # type: ignore[misc]
            names = {"label": self.task.labels[targets[at]], "prediction": self.task.labels[preds[at]]}
            cells = {"line": line, **dict(zip(SLOTS, texts, strict=False)), **names}
            self._mistakes.append(cells | {"confidence": float(confidence[at])})

    @property
    def compared(self) -> tuple[Tensor, Tensor]:
        return torch.cat(self._preds), torch.cat(self._targets)

    @property
    def copies(self) -> float:
        """How many rows have a row's text, on average over the rows. That is Kish's design effect."""
        return sum(count**2 for count in self._texts.values()) / self._texts.total()

    def scores(self) -> dict[str, float]:
        preds, targets = self.compared
        with expected_warnings():
            for metric in (metrics := self.task.metrics()).values():
                on_this_rank(metric).update(preds, targets)
            return self.task.scores(metrics) | {"rows": len(preds)}

    def results(self) -> dict[str, Any]:
        """The intervals, and for a classifier each class's figures and the calibration, as in `metrics.json`."""
        task, scores, (preds, targets) = self.task, self.scores(), self.compared
        intervals = {
            name: interval(task.known_metrics[name], len(task.labels), scores[name], preds, targets, self.copies)
            for name in task.metric_names
        }
        if not self._confidence:
            return {"intervals": {"metrics": intervals}}
        metrics = {"precision": multiclass_precision, "recall": multiclass_recall, "f1": multiclass_f1_score}
        figures = {key: metric(preds, targets, len(task.labels), "none").tolist() for key, metric in metrics.items()}
        matrix = self._matrix()
        right, given, rows = matrix.diag().tolist(), matrix.sum(0).tolist(), matrix.sum(1).tolist()
        classes = {
            name: {key: values[at] for key, values in figures.items()} | {"rows": rows[at]}
            for at, name in enumerate(task.labels)
        }
        of_classes = dict(
            zip(task.labels, map(partial(_class_intervals, self.copies), right, given, rows), strict=True)
        )
        error = binary_calibration_error(torch.cat(self._confidence), (preds == targets).long())
        return {
            "classes": classes,
            "calibration": {"temperature": task.temperature, "error": float(error)},
            "intervals": {"metrics": intervals, "classes": of_classes},
        }

    def write(self, folder: Path, texts: int) -> None:
        """Write a classifier's confusion matrix and its mistakes, the surest first: those are often wrong labels."""
        if not self._confidence:
            return
        from mvp_lightning.evaluation.confusion import draw_confusion  # Slow to import, and benchmarks draw nothing.

        ordered = sorted(self._mistakes, key=lambda row: (-row["confidence"], row["line"]))
        rounded = (row | {"confidence": round(row["confidence"], 4)} for row in ordered)
        write_rows(folder / MISTAKES, ["line", *SLOTS[:texts], "label", "prediction", "confidence"], rounded)
        draw_confusion(self._matrix(), self.task.labels, folder / CONFUSION)

    def _matrix(self) -> Tensor:
        return multiclass_confusion_matrix(*self.compared, len(self.task.labels))


def _class_intervals(copies: float, right: int, given: int, rows: int) -> Mapping[str, list[float]]:
    """F1 rises with the share of right answers among the rows that have the label or were given it."""
    counts = (given, rows, given + rows - right)
    precision, recall, overlap = (share_interval(right / max(count, 1), count / copies) for count in counts)
    return {"precision": precision, "recall": recall, "f1": [2 * share / (1 + share) for share in overlap]}
