"""One label a row, out of a fixed list."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.kinds import ClassificationKind, Prediction
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.calibration import best_temperature
from mvp_lightning.tasks.deferred import metrics, torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task


def multiclass(metric: str, classes: int, **options: Any) -> "torchmetrics.Metric":
    return getattr(torchmetrics, metric)("multiclass", num_classes=classes, validate_args=False, **options)


def _label_f1(label: int, preds: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """GLUE's F1, which is that of the positive class."""
    preds, targets = preds == label, targets == label
    return 2 * (preds & targets).sum(), preds.sum() + targets.sum()


def _label_cases(classes: int, preds: Tensor, targets: Tensor) -> float:
    return metrics.f1_cases((preds == classes - 1).sum(), (targets == classes - 1).sum())


def _macro_cases(classes: int, preds: Tensor, targets: Tensor) -> float:
    return metrics.f1_cases(preds.bincount(minlength=classes), targets.bincount(minlength=classes), "macro")


class Classification(Task, ClassificationKind):
    """Its outputs are log-probabilities, `(batch, classes)`."""

    known_metrics: ClassVar = {
        "accuracy": MetricSpec(lambda classes: multiclass("Accuracy", classes, average="micro"), counts_rows=True),
        "f1": MetricSpec(lambda classes: metrics.Ratio(partial(_label_f1, classes - 1)), cases=_label_cases),
        "f1_macro": MetricSpec(lambda classes: multiclass("F1Score", classes, average="macro"), cases=_macro_cases),
        "matthews": MetricSpec(lambda classes: multiclass("MatthewsCorrCoef", classes), is_share=False),
    }

    def each_branch(self, backbone: Backbone, branches: Branches) -> Tensor:
        """`(batch, K, classes)`."""
        return equations.classify(self.branch_logits(backbone, branches))

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.mix(self.each_branch(backbone, branches), log_weights)

    def from_logits(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        losses = equations.supervised_loss(outputs, targets := self.targets(batch))
        return losses if self.class_weights is None else losses * self.class_weights.to(losses.device)[targets]

    def contrast(self, outputs: Tensor) -> Tensor:
        """The best label's logit less the others' mean, in which each counts by its score, on the calibrated scale."""
        best = F.one_hot(outputs.argmax(1), len(self.labels)).bool()
        others = (outputs / self.temperature).masked_fill(best, -math.inf).softmax(1)
        return (best.float() - others) / self.temperature

    def probabilities(self, outputs: Tensor) -> Tensor:
        """The temperature comes after the mixing, so that it never changes the label."""
        return (outputs / self.temperature).softmax(-1)

    exported = probabilities

    def calibrate(self, outputs: Tensor, targets: Tensor, has_exits: bool) -> None:
        self.temperature = best_temperature(outputs, targets)

    def named(self, targets: Tensor) -> list[list[str]]:
        return [[self.labels[at]] for at in targets.tolist()]

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in self.probabilities(outputs).tolist())
        return [
            {"label": max(row, key=row.__getitem__) if max(row.values()) >= min_confidence else None, "scores": row}
            for row in rows
        ]
