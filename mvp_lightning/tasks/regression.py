"""One number a row."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np

from mvp_lightning.data.examples import Example
from mvp_lightning.data.texts import Texts
from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.lazy import Backbone, Branches, Tensor, torch, torchmetrics
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction

LOGITS_PER_DEVIATION = 4.0
"""The head's unit. Rates that suit logits would make a head in units of the targets' deviation overshoot."""
MOST_GRADES = 20
"""Fractions with more distinct values than this are measurements, not classes."""


class Regression(Task):
    """Its outputs are values, `(batch,)`. The head works on standardised targets, so their scale does not matter."""

    kind = "regression"
    pools_windows = True
    has_labels = False
    target_names = ("score", "value", "rating", "similarity")
    empty_prediction: ClassVar = {"value": None}
    onnx_output = "values"
    usual_metrics = ("pearson", "spearman")
    known_metrics: ClassVar = {
        "pearson": MetricSpec(lambda _: torchmetrics.PearsonCorrCoef(), is_share=False),
        "spearman": MetricSpec(lambda _: torchmetrics.SpearmanCorrCoef(), is_share=False),
        "mae": MetricSpec(lambda _: torchmetrics.MeanAbsoluteError(), lower_is_better=True, is_share=False),
    }
    centre: Tensor
    spread: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, float]:
        text = unicodedata.normalize("NFKC", str(cell)).strip()
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
            raise MVPError(f"The comma in {text!r} may mark thousands or decimals. Write a point, or no comma.")
        with suppress(ValueError):
            if abs(value := float(text.replace(",", "."))) < 1e30:
                return texts, value
        raise MVPError(f"The value {cell!r:.60} is not a number.")

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        profile = roles.profiles(table).get(column)
        least = min(MOST_GRADES, len(table.values(column)) / 2)
        return profile is not None and profile.is_fractions and profile.distinct > least

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        super().initialise(backbone)
        values = np.array(targets or [0], np.float64)
        self.centre.fill_(float(values.mean()))
        self.spread.fill_(float(values.std()) or 1)

    def each_branch(self, backbone: Backbone, branches: Branches) -> Tensor:
        """`(batch, K)`."""
        return self.logits(self.features(backbone, branches))[..., 0] * self.spread / LOGITS_PER_DEVIATION + self.centre

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return self.mix(self.each_branch(backbone, branches), log_weights)

    def mix(self, outputs: Tensor, log_weights: Tensor) -> Tensor:
        return (log_weights.exp() * outputs).sum(1)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return ((outputs - self.targets(batch)) / self.spread) ** 2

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

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", float, found["value"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        """Four significant digits, or the whole number if it has more. There is never an exponent."""
        value = found["value"]
        rounded = Decimal(f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}")
        return f"{rounded:,f}", []
