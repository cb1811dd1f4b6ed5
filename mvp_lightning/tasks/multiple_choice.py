"""One of a row's own choices."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.files.readers import MAX_CHOICES
from mvp_lightning.kinds import MultipleChoiceKind, Prediction
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.classification import multiclass
from mvp_lightning.tasks.task import NEVER, MetricSpec, Task


class MultipleChoice(Task, MultipleChoiceKind):
    """The head scores the text with each choice. Outputs are log-probabilities, `(batch, most choices)`."""

    known_metrics: ClassVar = {
        "accuracy": MetricSpec(lambda _: multiclass("Accuracy", MAX_CHOICES, average="micro"), counts_rows=True)
    }

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        logits = self.branch_logits(backbone, branches)[..., 0].split([len(row.sequences) for row in batch])
        return equations.mix(torch.nn.utils.rnn.pad_sequence(list(logits), True, NEVER).mT.log_softmax(-1), log_weights)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.supervised_loss(outputs, self.targets(batch))

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        predictions = []
        for padded, example in zip(outputs.softmax(-1).tolist(), batch, strict=True):
            scores = padded[: len(example.sequences)]
            best = scores.index(max(scores)) if max(scores) >= min_confidence else None
            choice = None if best is None else example.texts[1 + best]
            predictions.append({"label": best, "choice": choice, "scores": scores})
        return predictions
