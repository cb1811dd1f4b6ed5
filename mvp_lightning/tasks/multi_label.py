"""Any number of labels a row, out of a fixed list."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.kinds import MultiLabelKind, Prediction
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.deferred import metrics, torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task

THRESHOLD = 0.5
MIN_THRESHOLD_ROWS = 10
"""A label needs so many held-out rows for a threshold of its own."""


def _f1(average: Any, labels: int) -> "torchmetrics.Metric":
    return torchmetrics.classification.MultilabelF1Score(labels, average=average, validate_args=False)


def _cases(average: str, labels: int, preds: Tensor, targets: Tensor) -> float:
    return metrics.f1_cases(preds.sum(0), targets.sum(0), average)


class MultiLabel(Task, MultiLabelKind):
    """Its outputs are the log-probabilities that each label is absent and present, `(batch, labels, 2)`."""

    known_metrics: ClassVar = {
        f"f1_{average}": MetricSpec(partial(_f1, average), cases=partial(_cases, average))
        for average in ("micro", "macro")
    }

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        """Each label starts at its frequency. Words' logits only mean something against each other."""
        super().initialise(backbone)
        self.head.weight -= self.head.weight.mean(0)
        self.head.bias.copy_(((self._marks(targets).sum(0) + 1).float() / (len(targets) + 2)).logit())

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.mix(self.from_logits(self.branch_logits(backbone, branches)), log_weights)

    def from_logits(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(torch.stack([-logits, logits], -1))

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return -outputs.gather(2, self.targets(batch)[..., None]).sum((1, 2))

    def contrast(self, outputs: Tensor) -> Tensor:
        """The logit of the label with the highest score."""
        return F.one_hot(outputs[..., 1].argmax(1), len(self.labels)).float()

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

    def calibrate(self, outputs: Tensor, targets: Tensor, has_exits: bool) -> None:
        """Each label's threshold becomes the one with the best F1. The exits' rule rests on the usual one."""
        if has_exits or targets.sum(0).max() < MIN_THRESHOLD_ROWS:
            return
        tried = sorted((step / 20 for step in range(1, 20)), key=lambda least: abs(least - THRESHOLD))
        given = (self.probabilities(outputs) >= least for least in tried)
        f1 = torch.stack(
            [2 * (marks * targets).sum(0) / (marks.sum(0) + targets.sum(0)).clamp(min=1) for marks in given]
        )
        self.thresholds = [tried[at] for at in (f1.argmax(0) * (targets.sum(0) >= MIN_THRESHOLD_ROWS)).tolist()]

    def named(self, targets: Tensor) -> list[list[str]]:
        return [list(compress(self.labels, marks)) for marks in targets.tolist()]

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
