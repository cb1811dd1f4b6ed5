"""Any number of labels a row, out of a fixed list."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar

from mvp_lightning.data.examples import Example
from mvp_lightning.data.texts import Texts, unpacked
from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.classification import score_cells
from mvp_lightning.tasks.lazy import Backbone, Branches, F, Tensor, equations, torch, torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction

THRESHOLD = 0.5
LEAST_ROWS = 10
"""A label needs so many held-out rows for a threshold of its own."""
_YES, _NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "", "none", "nan")


def _f1(average: Any, labels: int) -> "torchmetrics.Metric":
    return torchmetrics.classification.MultilabelF1Score(labels, average=average, validate_args=False)


class MultiLabel(Task):
    """Its outputs are the log-probabilities that each label is absent and present, `(batch, labels, 2)`."""

    kind = "multi_label"
    title = "multi-label classification"
    multi_label = stops_early = has_scores = pools_windows = True
    target_names = ("tags", "categories", "topics")
    empty_prediction: ClassVar = {"labels": [], "scores": {}}
    onnx_output = "scores"
    usual_metrics = ("f1_micro", "f1_macro")
    known_metrics: ClassVar = {f"f1_{average}": MetricSpec(partial(_f1, average)) for average in ("micro", "macro")}

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
        """A list, names with separators between them, or a mark under each label's name."""
        if isinstance(cell := unpacked(cell), Mapping):
            marks = {label: str(mark).strip().casefold() for label, mark in cell.items()}
            if odd := [label for label, mark in marks.items() if mark not in _YES + _NO]:
                raise MVPError(f"The column {odd[0]!r} must hold 0 or 1, not {cell[odd[0]]!r:.60}.")
            cell = [label for label, mark in marks.items() if mark in _YES]
        elif not isinstance(cell, list):
            cell = map(str.strip, re.split(r"[,;|]", cell)) if isinstance(cell, str) else [cell]
        elif any(isinstance(label, list | dict) or (isinstance(label, float) and label % 1) for label in cell):
            raise MVPError(f"{cell!r:.60} is not a list of labels. Write their names, or a 0 or 1 for each.")
        return texts, list(dict.fromkeys(name(label) for label in cell if str(label).strip()))

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Vectors, marks by name, or lists of which at least one has several items."""
        if roles.vector_width(table, column) or dict in table.types[column]:
            return True
        cells = (unpacked(row[column]) for _, row in table)
        return roles.is_lists(table, column) and any(isinstance(cell, list) and len(cell) > 1 for cell in cells)

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        """Each label starts at its frequency. Words' logits only mean something against each other."""
        super().initialise(backbone)
        self.head.weight -= self.head.weight.mean(0)
        self.head.bias.copy_(((self._marks(targets).sum(0) + 1).float() / (len(targets) + 2)).logit())

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.mix(self.from_logits(self.logits(self.features(backbone, branches))), log_weights)

    def from_logits(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(torch.stack([-logits, logits], -1))

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return -outputs.gather(2, self.targets(batch)[..., None]).sum((1, 2))

    def targets(self, batch: Sequence[Example]) -> Tensor:
        return self.send(self._marks([example.target for example in batch]))

    def _marks(self, targets: Sequence[list[int]]) -> Tensor:
        marks = torch.zeros(len(targets), len(self.labels), dtype=torch.long)
        for row, labels in zip(marks, targets, strict=True):
            row[labels] = 1
        return marks

    def compared(self, outputs: Tensor, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        least = self.send(torch.tensor(self.thresholds)) if self.thresholds else THRESHOLD
        return (outputs[..., 1].exp() >= least).long(), self.targets(batch)

    def calibrate(self, outputs: Tensor, wanted: Tensor, has_exits: bool) -> None:
        """Each label's threshold becomes the one with the best F1. The exits' rule rests on the usual one."""
        if has_exits or wanted.sum(0).max() < LEAST_ROWS:
            return
        tried = sorted((step / 20 for step in range(1, 20)), key=lambda least: abs(least - THRESHOLD))
        given = (self.probabilities(outputs) >= least for least in tried)
        f1 = torch.stack([2 * (marks * wanted).sum(0) / (marks.sum(0) + wanted.sum(0)).clamp(min=1) for marks in given])
        self.thresholds = [tried[at] for at in (f1.argmax(0) * (wanted.sum(0) >= LEAST_ROWS)).tolist()]

    def named(self, wanted: Tensor) -> list[list[str]]:
        return [list(compress(self.labels, marks)) for marks in wanted.tolist()]

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs[..., 1].exp().clamp(max=1)

    exported = probabilities

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in self.probabilities(outputs).tolist())
        usual = dict(zip(self.labels, self.thresholds or [THRESHOLD] * len(self.labels), strict=True))
        return [
            {"labels": [label for label in row if row[label] >= (min_confidence or usual[label])], "scores": row}
            for row in rows
        ]

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        return found["labels"]

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        return {"labels": labels}

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", str, "; ".join(found["labels"])), *score_cells(found, labels)]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return ", ".join(found["labels"]) or "No label", list(found["scores"].items())
