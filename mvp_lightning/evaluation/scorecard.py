"""What scored rows say of a model: scores with intervals, and each class's or entity type's, with the mistakes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_calibration_error, multiclass_confusion_matrix

from mvp_lightning.evaluation.intervals import expected_warnings, interval, on_this_rank, share_interval
from mvp_lightning.files import write_rows
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import OUTSIDE, Texts
from mvp_lightning.tasks.task import Entity, Task

CONFUSION, MISTAKES = "confusion_matrix.png", "mistakes.csv"
MAX_CONFUSIONS = 100
"""The pairs of a label and a wrong answer that the results list. That is all of them for ten classes."""
RowAt = Callable[[int], tuple[int, Texts]]
"""Gives a row's line in its file and its texts, from its place among the rows that are added."""


class Scorecard:
    """Gathers scored rows. It keeps a few numbers for each row, and texts only for the mistakes."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._preds, self._targets, self._confidence = list[Tensor](), list[Tensor](), list[Tensor]()
        self._texts = Counter[int]()
        self._mistakes: list[dict[str, Any]] = []
        self._entities: Counter[tuple[str | None, str | None]] | None = None
        """For a tagger, how often each true type, or none, got each prediction."""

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

    def add_entities(self, rows: Iterable[tuple[int, Sequence[Entity]]], row_at: RowAt | None = None) -> None:
        """Add what `Task.entities` gave, with each row's place."""
        for at, entities in rows:
            self._entities = self._entities or Counter()
            self._entities.update((entity.label, entity.prediction) for entity in entities)
            for words, label, prediction in entities:
                if row_at and label != prediction:
                    line, (text,) = row_at(at)
                    cells = {"line": line, "text": text, "words": words}
                    self._mistakes.append(cells | {"label": label or OUTSIDE, "prediction": prediction or OUTSIDE})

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
        """The intervals, each class's or entity type's figures, and the calibration, as in `metrics.json`."""
        task, scores, (preds, targets) = self.task, self.scores(), self.compared
        intervals = {
            name: interval(task.known_metrics[name], len(task.labels), scores[name], preds, targets, self.copies)
            for name in task.metric_names
        }
        if not self._confidence and self._entities is None:
            return {"intervals": {"metrics": intervals}}
        counts = self._class_counts() if self._confidence else self._entity_counts()
        of_classes = {name: _class_intervals(self.copies, *own) for name, own in counts.items()}
        classes = {name: _class_scores(*own) for name, own in counts.items()}
        results: dict[str, Any] = {"classes": classes, "intervals": {"metrics": intervals, "classes": of_classes}}
        if self._confidence:
            error = binary_calibration_error(torch.cat(self._confidence), (preds == targets).long())
            results["calibration"] = {"temperature": task.temperature, "error": float(error)}
            wrong = Counter(zip(targets[preds != targets].tolist(), preds[preds != targets].tolist(), strict=True))
            results["confusions"] = [
                {"label": task.labels[label], "prediction": task.labels[prediction], "rows": rows}
                for (label, prediction), rows in sorted(wrong.items(), key=lambda item: (-item[1], item[0]))[
                    :MAX_CONFUSIONS
                ]
            ]
        return results

    def write(self, folder: Path, texts: int) -> None:
        """Write the mistakes, and a classifier's confusion matrix. Its surest come first, as likely wrong labels."""
        if self._entities is not None:
            in_order = sorted(self._mistakes, key=lambda row: row["line"])
            write_rows(folder / MISTAKES, ["line", "text", "words", "label", "prediction"], in_order)
        if not self._confidence:
            return
        from mvp_lightning.evaluation.confusion import draw_confusion  # Slow to import, and benchmarks draw nothing.

        ordered = sorted(self._mistakes, key=lambda row: (-row["confidence"], row["line"]))
        rounded = (row | {"confidence": round(row["confidence"], 4)} for row in ordered)
        write_rows(folder / MISTAKES, ["line", *SLOTS[:texts], "label", "prediction", "confidence"], rounded)
        draw_confusion(self._matrix(), self.task.labels, folder / CONFUSION)

    def _class_counts(self) -> dict[str, tuple[int, int, int]]:
        """Count, for each label, the right answers, all answers, and the rows that have it."""
        matrix = self._matrix()
        counts = zip(matrix.diag().tolist(), matrix.sum(0).tolist(), matrix.sum(1).tolist(), strict=True)
        return dict(zip(self.task.labels, counts, strict=True))

    def _entity_counts(self) -> dict[str, tuple[int, int, int]]:
        """Count, for each type of entity, the right predictions, all predictions, and the true entities."""
        pairs, given, true = self._entities or Counter(), Counter[str | None](), Counter[str | None]()
        for (label, prediction), count in pairs.items():
            true[label] += count
            given[prediction] += count
        return {
            name: (pairs[name, name], given[name], true[name]) for name in self.task.possible_answers(self.task.labels)
        }

    def _matrix(self) -> Tensor:
        return multiclass_confusion_matrix(*self.compared, len(self.task.labels))


def _class_scores(right: int, given: int, rows: int) -> dict[str, float]:
    shares = {"precision": right / max(given, 1), "recall": right / max(rows, 1)}
    return shares | {"f1": 2 * right / max(given + rows, 1), "rows": rows}


def _class_intervals(copies: float, right: int, given: int, rows: int) -> Mapping[str, list[float]]:
    """F1 rises with the share of right answers among the rows that have the label or were given it."""
    counts = (given, rows, given + rows - right)
    precision, recall, overlap = (share_interval(right / max(count, 1), count / copies) for count in counts)
    return {"precision": precision, "recall": recall, "f1": [2 * share / (1 + share) for share in overlap]}
