"""The span of a context that answers a question."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.kinds import Prediction, QuestionAnsweringKind
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.deferred import metrics
from mvp_lightning.tasks.task import NEVER, MetricSpec, Task

LONGEST_ANSWER = 30
"""In tokens."""
_SQUAD_METRICS = ("f1", "exact_match")


def _squad(answer: str, answers: list[str]) -> list[float]:
    """One row's `_SQUAD_METRICS`, from 0 to 1."""
    from torchmetrics.functional.text import squad  # Prediction needs no torchmetrics.

    theirs: Any = {"id": "", "answers": {"text": answers}}
    scores = squad({"id": "", "prediction_text": answer}, theirs)
    return [float(scores[name]) / 100 for name in _SQUAD_METRICS]


def _mean_score(name: str, preds: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return preds[:, _SQUAD_METRICS.index(name)].sum(), targets.sum()


class QuestionAnswering(Task, QuestionAnsweringKind):
    """Its outputs are the log-probabilities of the answer's start and end, `(batch, most places, 2)`.

    One softmax covers all of a row's windows, so their scores can be compared, and none needs a "no answer".
    """

    known_metrics: ClassVar = {
        "f1": MetricSpec(lambda _: metrics.Ratio(partial(_mean_score, "f1"))),
        "exact_match": MetricSpec(lambda _: metrics.Ratio(partial(_mean_score, "exact_match"))),
    }

    def width(self) -> int:
        return 2

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        logits, real = self.at_places(branches, batch)
        return equations.mix(logits.masked_fill(~real[:, None, :, None], NEVER).log_softmax(2), log_weights)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        """Any window's copy of the first answer is right. A row whose answer was cut off teaches nothing."""
        right = torch.zeros(outputs.shape, dtype=torch.bool)
        for row, example in zip(right, batch, strict=True):
            answer, spans = example.target[0], torch.tensor(example.places)[:, 1:]
            edges = torch.tensor([0, len(answer["text"]) - 1]) + answer["answer_start"]
            row[: len(spans)] = (spans[:, :1] <= edges) & (edges < spans[:, 1:])
        right = self.send(right)
        return -(outputs.masked_fill(~right, NEVER).logsumexp(1) * right.any(1)).mean(1)

    def compared(self, outputs: Tensor, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Each answer's scores, and the best score there is."""
        scores = [
            _squad(row["answer"], [answer["text"] for answer in example.target])
            for row, example in zip(self.decode(outputs, batch), batch, strict=True)
        ]
        return self.send(torch.tensor(scores, dtype=torch.float32)), self.send(torch.ones(len(batch), dtype=torch.long))

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        return [_best_span(row, example, min_confidence) for row, example in zip(outputs.cpu(), batch, strict=True)]


def _best_span(outputs: Tensor, example: Example, min_confidence: float) -> Prediction:
    places, context = example.places, example.texts[1]
    (starts, ends), tokens = outputs[: len(places)].unbind(1), torch.tensor([place[0] for place in places])
    following, their_tokens = (
        F.pad(row, (0, LONGEST_ANSWER - 1)).unfold(0, LONGEST_ANSWER, 1) for row in (ends, tokens)
    )
    same_window = their_tokens - tokens[:, None] == torch.arange(LONGEST_ANSWER)
    scores = (starts[:, None] + following).masked_fill(~same_window, -torch.inf)
    first, more = divmod(int(scores.argmax()), LONGEST_ANSWER)
    score = min(math.exp(scores[first, more]), 1)
    if score < min_confidence:
        return {"answer": None, "start": None, "end": None, "score": score}
    span = context[places[first][1] : places[first + more][2]]
    start = places[first][1] + len(span) - len(span.lstrip())
    return {"answer": span.strip(), "start": start, "end": start + len(span.strip()), "score": score}
