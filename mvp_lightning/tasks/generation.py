"""A text for each text: a summary, a translation or a rewrite."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example, Target
from mvp_lightning.kinds import GenerationKind, Prediction
from mvp_lightning.tasks.deferred import text_scores
from mvp_lightning.tasks.task import MetricSpec, Task


def _metric(name: str, labels: int) -> Any:
    return text_scores.TextScore(name)


class Generation(Task, GenerationKind):
    """The backbone's language-model head is its head.

    In training its outputs are the targets' mean log-probabilities, `(batch,)`. Otherwise they are `Generated` texts.
    """

    known_metrics: ClassVar = {name: MetricSpec(partial(_metric, name)) for name in GenerationKind.usual_metrics}

    def make_head(self, dim: int) -> None:
        self.register_buffer("_place", torch.zeros(0), persistent=False)

    @property
    def device(self) -> Any:
        return self._place.device

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        pass

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return -outputs

    def compared(self, outputs: Any, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Each output's statistics against its target."""
        preds = text_scores.statistics([row.text for row in outputs], [Target(*row.target).text for row in batch])
        return self.send(preds), self.send(torch.ones(len(batch), dtype=torch.long))

    def decode(self, outputs: Any, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        return [row._asdict() for row in outputs]

    def samples(self, outputs: Any, batch: Sequence[Example]) -> list[dict[str, str]]:
        return [
            {"source": "\n\n".join(row.texts), "target": Target(*row.target).text, "output": output.text}
            for output, row in zip(outputs, batch, strict=True)
        ]
