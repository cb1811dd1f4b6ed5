"""One number a row."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.kinds import Prediction, RegressionKind
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.deferred import torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task

LOGITS_PER_DEVIATION = 4.0
"""The head's unit. Rates that suit logits would make a head in units of the targets' deviation overshoot."""


class Regression(Task, RegressionKind):
    """Its outputs are values, `(batch,)`. The head works on standardised targets, so their scale does not matter."""

    known_metrics: ClassVar = {
        "pearson": MetricSpec(lambda _: torchmetrics.PearsonCorrCoef(), is_share=False),
        "spearman": MetricSpec(lambda _: torchmetrics.SpearmanCorrCoef(), is_share=False),
        "mae": MetricSpec(lambda _: torchmetrics.MeanAbsoluteError(), is_share=False),
    }
    centre: Tensor
    spread: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        super().initialise(backbone)
        values = np.array(targets or [0], np.float64)
        self.centre.fill_(float(values.mean()))
        self.spread.fill_(float(values.std()) or 1)

    def each_branch(self, backbone: Backbone, branches: Branches) -> Tensor:
        """`(batch, K)`."""
        return self.branch_logits(backbone, branches)[..., 0] * self.spread / LOGITS_PER_DEVIATION + self.centre

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return self.mix(self.each_branch(backbone, branches), log_weights)

    def mix(self, outputs: Tensor, log_weights: Tensor) -> Tensor:
        return (log_weights.exp() * outputs).sum(1)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return ((outputs - self.targets(batch)) / self.spread) ** 2

    def contrast(self, outputs: Tensor) -> Tensor:
        """The value less the training rows' mean."""
        return (self.spread / LOGITS_PER_DEVIATION).expand(len(outputs), 1)

    def targets(self, batch: Sequence[Example]) -> Tensor:
        return self.send(torch.tensor([example.target for example in batch], dtype=torch.float32))

    def compared(self, outputs: Tensor, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        return outputs.float(), self.targets(batch)

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs

    def exported_scale(self) -> float:
        return float(self.spread)

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        return [{"value": value} for value in outputs.tolist()]
