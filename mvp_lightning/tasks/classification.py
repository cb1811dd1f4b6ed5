"""One label a row, out of a fixed list."""

from collections.abc import Sequence
from typing import Any, Final

import torch
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from mvp_lightning.model import equations
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.method import Branches

HEAD_STD = 0.02


class Classification(nn.Module):
    """A linear head, shared by the branches. Its outputs are log-probabilities, `(batch, classes)`."""

    kind: Final = "classification"
    main_metric = "accuracy"

    def __init__(self, dim: int, labels: Sequence[str], label_words: Sequence[str] | None = None) -> None:
        super().__init__()
        self.labels, self.label_words = list(labels), list(label_words) if label_words else None
        self.head = nn.Linear(dim, len(labels))

    @torch.no_grad()
    def initialise(self, backbone: Backbone) -> None:
        self.head.weight.normal_(std=HEAD_STD)
        self.head.bias.zero_()
        for label, word in enumerate(self.label_words or ()):
            self.head.weight[label], self.head.bias[label] = backbone.word_output(word)

    def each_branch(self, backbone: Backbone, branches: Branches) -> Tensor:
        """`(batch, K, classes)`."""
        features = backbone.head_transform(branches.answer.float()) if self.label_words else branches.summary.float()
        return equations.classify(self.head, features)

    def forward(self, backbone: Backbone, branches: Branches) -> Tensor:
        return equations.mix(self.each_branch(backbone, branches), branches.log_weights)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """For each row."""
        return equations.supervised_loss(outputs, labels)

    def metrics(self) -> MetricCollection:
        accuracy = MulticlassAccuracy(len(self.labels), average="micro", validate_args=False)
        return MetricCollection({"accuracy": accuracy}, compute_groups=False)

    def decode(self, outputs: Tensor, min_confidence: float = 0.0) -> list[dict[str, Any]]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in outputs.exp().clamp(max=1).tolist())
        return [
            {"label": max(row, key=row.__getitem__) if max(row.values()) >= min_confidence else None, "scores": row}
            for row in rows
        ]
