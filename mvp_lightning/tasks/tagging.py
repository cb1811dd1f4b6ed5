"""A tag for each word, read as entities with character spans."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.files.tagged import Span, spans_of
from mvp_lightning.kinds import Prediction, TaggingKind
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.deferred import metrics
from mvp_lightning.tasks.task import Entity, MetricSpec, Task

_IGNORED = -100


def _entity_f1(preds: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    right, named = preds.sum(0)
    return 2 * right, named + targets.sum()


def _entities(tags: int, preds: Tensor, targets: Tensor) -> float:
    return metrics.f1_cases(preds[:, 1].sum(), targets.sum())


class Tagging(Task, TaggingKind):
    """Its outputs are log-probabilities, `(batch, most words, tags)`."""

    known_metrics: ClassVar = {"f1": MetricSpec(lambda _: metrics.Ratio(_entity_f1), cases=_entities)}

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        """Each tag starts at its frequency, since nearly all words are outside any entity."""
        super().initialise(backbone)
        tags = torch.tensor([tag for row in targets for tag in row], dtype=torch.long)
        self.head.bias.copy_((tags.bincount(minlength=len(self.labels)) + 1).float().log().log_softmax(0))

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.mix(self.at_places(branches, batch)[0].log_softmax(-1), log_weights)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        """Summed over a row's words, so that every word counts alike."""
        tags = torch.full(outputs.shape[:2], _IGNORED)
        for row, example in zip(tags, batch, strict=True):
            row[: len(example.places)] = torch.tensor(example.target[: len(example.places)])
        return F.nll_loss(outputs.mT, self.send(tags), reduction="none", ignore_index=_IGNORED).sum(1)

    def compared(self, outputs: Tensor, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        preds = [spans_of(row["tags"]) for row in self.decode(outputs, batch)]
        targets = [spans_of([self.labels[tag] for tag in example.target]) for example in batch]
        right_and_named, entities = entity_counts(preds, targets)
        return self.send(right_and_named), self.send(entities)

    def entities(self, outputs: Tensor, batch: Sequence[Example]) -> list[list[Entity]]:
        rows = []
        for prediction, example in zip(self.decode(outputs, batch), batch, strict=True):
            tags = [self.labels[tag] for tag in example.target]
            true, given = (
                {(first, after): kind for first, after, kind in spans_of(own)} for own in (tags, prediction["tags"])
            )
            spans = sorted(true | given)
            rows.append(
                [Entity(" ".join(prediction["words"][slice(*at)]), true.get(at), given.get(at)) for at in spans]
            )
        return rows

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        best, predictions = outputs.exp().clamp(max=1).max(-1), []
        for scores, indices, example in zip(best.values.tolist(), best.indices.tolist(), batch, strict=True):
            text, places, entities = example.texts[0], example.places, []
            tags = [self.labels[index] for index in indices[: len(places)]]
            for first, after, label in spans_of(tags):
                start, end, score = places[first][1], places[after - 1][2], fmean(scores[first:after])
                if score >= min_confidence:
                    entities.append(
                        {"label": label, "text": text[start:end], "start": start, "end": end, "score": score}
                    )
            predictions.append({"entities": entities, "words": [text[a:b] for _, a, b in places], "tags": tags})
        return predictions


def entity_counts(preds: Sequence[list[Span]], targets: Sequence[list[Span]]) -> tuple[Tensor, Tensor]:
    """For each row: how many entities were right and how many were named, and then how many there are.

    An entity is right if its words and its type are, as in CoNLL's shared tasks.
    """
    counts = [(len(set(ours) & set(theirs)), len(ours)) for ours, theirs in zip(preds, targets, strict=True)]
    return torch.tensor(counts), torch.tensor(list(map(len, targets)))
