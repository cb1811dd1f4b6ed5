"""What scored rows say of a model: scores with intervals, and for a classifier, each class's and the mistakes."""

from collections.abc import Callable, Mapping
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

from mvp_lightning.files import write_rows
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import Texts
from mvp_lightning.tasks.intervals import expected_warnings, interval, on_this_rank, share_interval
from mvp_lightning.tasks.task import Task

CONFUSION, MISTAKES = "confusion_matrix.png", "mistakes.csv"
RowAt = Callable[[int], tuple[int, Texts]]
"""From a row's place among those added to its line in the file, and its texts."""


class Scorecard:
    """It keeps a few numbers for each row, and texts only for the mistakes."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._found, self._wanted, self._confidence = list[Tensor](), list[Tensor](), list[Tensor]()
        self._mistakes: list[dict[str, Any]] = []

    def add(self, found: Tensor, wanted: Tensor, outputs: Tensor | None, row_at: RowAt | None = None) -> None:
        """Takes what `Task.compared` gives. A classifier's verdict needs the `outputs` too."""
        self._found.append(found := found.cpu())
        self._wanted.append(wanted := wanted.cpu())
        if outputs is None or not self.task.single_label:
            return
        self._confidence.append(confidence := self.task.probabilities(outputs).amax(1).float().cpu())
        for at in (found != wanted).nonzero()[:, 0].tolist() if row_at else ():
            line, texts = row_at(at)  # type: ignore[misc]
            names = {"label": self.task.labels[wanted[at]], "prediction": self.task.labels[found[at]]}
            cells = {"line": line, **dict(zip(SLOTS, texts, strict=False)), **names}
            self._mistakes.append(cells | {"confidence": float(confidence[at])})

    @property
    def compared(self) -> tuple[Tensor, Tensor]:
        return torch.cat(self._found), torch.cat(self._wanted)

    def scores(self) -> dict[str, float]:
        found, wanted = self.compared
        with expected_warnings():
            for metric in (metrics := self.task.metrics()).values():
                on_this_rank(metric).update(found, wanted)
            return self.task.scores(metrics) | {"rows": len(found)}

    def results(self) -> dict[str, Any]:
        """As `metrics.json` has them."""
        task, scores, (found, wanted) = self.task, self.scores(), self.compared
        intervals = {
            name: interval(task.known_metrics[name], len(task.labels), scores[name], found, wanted)
            for name in task.metric_names
        }
        if not self._confidence:
            return {"intervals": {"metrics": intervals}}
        metrics = {"precision": multiclass_precision, "recall": multiclass_recall, "f1": multiclass_f1_score}
        figures = {key: metric(found, wanted, len(task.labels), "none").tolist() for key, metric in metrics.items()}
        matrix = self._matrix()
        right, given, rows = matrix.diag().tolist(), matrix.sum(0).tolist(), matrix.sum(1).tolist()
        classes = {
            name: {key: values[at] for key, values in figures.items()} | {"rows": rows[at]}
            for at, name in enumerate(task.labels)
        }
        of_classes = dict(zip(task.labels, map(_class_intervals, right, given, rows), strict=True))
        error = binary_calibration_error(torch.cat(self._confidence), (found == wanted).long())
        return {
            "classes": classes,
            "calibration": {"temperature": task.temperature, "error": float(error)},
            "intervals": {"metrics": intervals, "classes": of_classes},
        }

    def against_majority(self, commonest: int) -> dict[str, Any]:
        """Compare a classifier with always answering the commonest label, by a sign test on the rows that differ."""
        preds, targets = self.compared
        right, by_majority = preds == targets, targets == commonest
        wins, losses = int((right & ~by_majority).sum()), int((by_majority & ~right).sum())
        if wins <= losses:
            verdict = "no_better"
        else:
            verdict = "better" if share_interval(wins / (wins + losses), wins + losses)[0] > 0.5 else "unclear"
        majority = {"label": self.task.labels[commonest], "accuracy": float(by_majority.float().mean())}
        return {"majority": majority, "verdict": verdict}

    def write(self, folder: Path, texts: int) -> None:
        """The surest mistakes come first, since those are often wrong labels."""
        if not self._confidence:
            return
        from mvp_lightning.evaluation.confusion import draw_confusion  # Slow to import, and benchmarks draw nothing.

        ordered = sorted(self._mistakes, key=lambda row: (-row["confidence"], row["line"]))
        rounded = (row | {"confidence": round(row["confidence"], 4)} for row in ordered)
        write_rows(folder / MISTAKES, ["line", *SLOTS[:texts], "label", "prediction", "confidence"], rounded)
        draw_confusion(self._matrix(), self.task.labels, folder / CONFUSION)

    def _matrix(self) -> Tensor:
        return multiclass_confusion_matrix(*self.compared, len(self.task.labels))


def _class_intervals(right: int, given: int, rows: int) -> Mapping[str, list[float]]:
    """F1 rises with the share of right answers among the rows that have the label or were given it."""
    counts = (given, rows, given + rows - right)
    precision, recall, overlap = (share_interval(right / max(count, 1), count) for count in counts)
    return {"precision": precision, "recall": recall, "f1": [2 * share / (1 + share) for share in overlap]}
