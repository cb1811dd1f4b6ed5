"""One label a row, out of a fixed list."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from mvp_lightning.data.examples import Example
from mvp_lightning.data.texts import Texts
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.tasks.lazy import Backbone, Branches, Tensor, equations, metrics, torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction


def multiclass(metric: str, classes: int, **options: Any) -> "torchmetrics.Metric":
    return getattr(torchmetrics, metric)("multiclass", num_classes=classes, validate_args=False, **options)


def _label_f1(label: int, found: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """GLUE's F1, which is that of the positive class."""
    found, wanted = found == label, wanted == label
    return 2 * (found & wanted).sum(), found.sum() + wanted.sum()


class Classification(Task):
    """Its outputs are log-probabilities, `(batch, classes)`."""

    kind = "classification"
    single_label = stops_early = has_scores = pools_windows = True
    empty_prediction: ClassVar = {"label": None, "scores": {}}
    onnx_output = "scores"
    usual_metrics = ("accuracy",)
    own_file_metrics = ("accuracy", "f1_macro")
    known_metrics: ClassVar = {
        "accuracy": MetricSpec(lambda classes: multiclass("Accuracy", classes, average="micro"), counts_rows=True),
        "f1": MetricSpec(lambda classes: metrics.Ratio(partial(_label_f1, classes - 1))),
        "f1_macro": MetricSpec(lambda classes: multiclass("F1Score", classes, average="macro")),
        "matthews": MetricSpec(lambda classes: multiclass("MatthewsCorrCoef", classes), is_share=False),
    }

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, str]:
        if isinstance(cell, list | dict):
            raise MVPError(f"{cell!r:.60} is not one label. Give each row one.")
        return texts, name(cell)

    @staticmethod
    def label_order(name: str) -> tuple[float, str]:
        """Numbers by their value, and then words whatever their case."""
        key = folded(name)
        return (int(key), "") if key.removeprefix("-").isdecimal() and len(key) < 20 else (math.inf, key)

    def each_branch(self, backbone: Backbone, branches: Branches) -> Tensor:
        """`(batch, K, classes)`."""
        return equations.classify(self.logits, self.features(backbone, branches))

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.mix(self.each_branch(backbone, branches), log_weights)

    def from_logits(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        losses = equations.supervised_loss(outputs, targets := self.targets(batch))
        return losses if self.class_weights is None else losses * self.class_weights.to(losses.device)[targets]

    def probabilities(self, outputs: Tensor) -> Tensor:
        """The temperature comes after the mixing, so that it never changes the label."""
        return (outputs / self.temperature).softmax(-1)

    exported = probabilities

    def calibrate(self, outputs: Tensor, wanted: Tensor, has_exits: bool) -> None:
        from mvp_lightning.tasks.calibration import best_temperature

        self.temperature = best_temperature(outputs, wanted)

    def named(self, wanted: Tensor) -> list[list[str]]:
        return [[self.labels[at]] for at in wanted.tolist()]

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in self.probabilities(outputs).tolist())
        return [
            {"label": max(row, key=row.__getitem__) if max(row.values()) >= min_confidence else None, "scores": row}
            for row in rows
        ]

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        return [] if found["label"] is None else [found["label"]]

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        return {"label": labels[0] if labels else None}

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        confidence = ("confidence", float, max(found["scores"].values(), default=None))
        return [("prediction", str, found["label"]), confidence, *score_cells(found, labels)]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return found["label"], list(found["scores"].items())


def score_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
    return [(f"score_{label}", float, found["scores"].get(label)) for label in labels]
