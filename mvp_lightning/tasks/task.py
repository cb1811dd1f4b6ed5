"""What every task kind is: a head on each branch, a way to mix the results, a loss, metrics, a decoding."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone import ragged
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import Prediction, TaskKind, is_metric_class
from mvp_lightning.model import equations
from mvp_lightning.model.method import Branches
from mvp_lightning.tasks.deferred import metric_classes, metrics, torchmetrics
from mvp_lightning.tokens import Tokens

HEAD_STD = 0.02
WORD_LOGITS = 10.0
"""With no language-model head, a word's logit starts as this many times its cosine with the answer."""
NEVER = -1e4
"""The logit of padding. It is finite, so that gradients are."""


class MetricSpec(NamedTuple):
    make: Callable[[int], "torchmetrics.Metric"]
    """Makes the metric from the number of labels."""
    is_share: bool = True
    """Whether it runs from 0 to 1, and so can be shown as a percentage."""
    counts_rows: bool = False
    """Whether it is the share of the rows that are right."""
    cases: Callable[[int, Tensor, Tensor], float] | None = None
    """Counts what a share is a share of, such as entities, from the number of labels and what `compared` gives.
    Default: the rows."""


class Entity(NamedTuple):
    """Some words that are an entity, or that a tagger took for one, with their true and predicted types."""

    words: str
    label: str | None
    prediction: str | None


class Task(torch.nn.Module, TaskKind):
    """A linear head, shared by the branches. With label words it reads the answer, and without them the summary."""

    known_metrics: ClassVar[Mapping[str, MetricSpec]]

    def __init__(
        self,
        dim: int,
        labels: Sequence[str],
        label_words: Sequence[str] | None = None,
        metrics: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.labels, self.label_words = list(labels), list(label_words) if label_words else None
        self.asked_metrics = list(metrics or self.usual_metrics)
        """With the paths of any classes. Only a run computes those, so that a pack needs no import."""
        self.metric_names = [name for name in self.asked_metrics if not is_metric_class(name)]
        self.metric_names = self.metric_names or list(self.usual_metrics)
        self.temperature = 1.0
        self.thresholds: list[float] | None = None
        """With several labels a row, the score at which each is given."""
        self.class_weights: Tensor | None = None
        self.make_head(dim)

    def make_head(self, dim: int) -> None:
        self.head = torch.nn.Linear(dim, self.width())

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def width(self) -> int:
        """The head's number of outputs."""
        return len(self.labels) if self.has_labels else 1

    def initialise(self, backbone: Backbone, targets: Sequence[Any] = ()) -> None:
        """`targets` are those of some training rows. Call it with gradients off."""
        self.head.weight.normal_(std=HEAD_STD)
        self.head.bias.zero_()
        if self.label_words:
            weight, bias = _word_rows(backbone, self.label_words)
            self.head.weight.copy_(weight if self.has_labels else weight[1:] - weight[:1])
            self.head.bias.copy_(bias if self.has_labels else bias[1:] - bias[:1])

    def features(self, backbone: Backbone, branches: Branches) -> Tensor:
        """Return what the head reads, `(sequences, K, features)`."""
        if branches.depths is not None:
            return branches.depths.flatten(1)[:, None]
        if not self.label_words:
            return at_least_fp32(branches.summary)
        return at_least_fp32(backbone.head_transform(branches.answer.to(backbone.dtype)))

    def logits(self, features: Tensor) -> Tensor:
        """The head in at least fp32, whatever its weights are kept in: 16 bits are too coarse for logits."""
        weight, bias = map(at_least_fp32, (self.head.weight, self.head.bias))
        return F.linear(features.to(weight.dtype), weight, bias)

    def branch_logits(self, backbone: Backbone, branches: Branches) -> Tensor:
        """Return each branch's logits: the head's, plus those of any heads that the method has."""
        logits = self.logits(self.features(backbone, branches))
        return logits if branches.logits is None else logits + branches.logits

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        """Eq. 6. `branches` has an entry for each sequence; `log_weights` and the result have one for each row."""
        raise NotImplementedError

    def mix(self, outputs: Tensor, log_weights: Tensor) -> Tensor:
        """Eq. 6, for outputs of this kind, `(batch, K, ...)`."""
        return equations.mix(outputs, log_weights)

    def from_logits(self, logits: Tensor) -> Tensor:
        """The outputs of one head alone."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        """For each row."""
        raise NotImplementedError

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        raise NotImplementedError

    def contrast(self, outputs: Tensor) -> Tensor:
        """`(batch, width)`: the weights that turn a row's logits into its margin, which evidence accounts for."""
        raise NotImplementedError

    def probabilities(self, outputs: Tensor) -> Tensor:
        """`(batch, labels)`. This and the next two are for a kind with `has_scores`."""
        raise NotImplementedError

    def calibrate(self, outputs: Tensor, targets: Tensor, has_exits: bool) -> None:
        """Fit what `decode` needs, on held-out rows."""
        raise NotImplementedError

    def named(self, targets: Tensor) -> list[list[str]]:
        """Each row's labels, from the right answers as `compared` gives them."""
        raise NotImplementedError

    def exported(self, outputs: Tensor) -> Tensor:
        """What an ONNX model returns."""
        raise NotImplementedError

    def exported_scale(self) -> float:
        """The usual size of those numbers, which an export's error is measured against."""
        return 1.0

    def compared(self, outputs: Tensor, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """What the metrics take, and a run keeps: numbers of one shape for each row's answer, and for the right one."""
        return outputs.argmax(1), self.targets(batch)

    def samples(self, outputs: Tensor, batch: Sequence[Example]) -> list[dict[str, str]]:
        """For a kind whose answers are best judged by reading them: each row's, beside its input and its target."""
        return []

    def entities(self, outputs: Tensor, batch: Sequence[Example]) -> list[list[Entity]]:
        """For a tagger, each row's true and predicted entities, in the order of the text."""
        return []

    def targets(self, batch: Sequence[Example]) -> Tensor:
        return self.send(torch.tensor([example.target for example in batch]))

    def send(self, tensor: Tensor) -> Tensor:
        return ragged.send(tensor, self.device)

    def metrics(self) -> "torchmetrics.MetricCollection":
        made = {name: self.known_metrics[name].make(len(self.labels)) for name in self.metric_names}
        return metrics.Fp32Metrics(made)

    def class_metrics(self) -> "torchmetrics.MetricCollection":
        """The metrics that were named by their class. They take probabilities, or in regression, values."""
        paths = filter(is_metric_class, self.asked_metrics)
        return metrics.Fp32Metrics(
            {
                metric_classes.metric_name(path): metric_classes.make_metric(path, type(self), len(self.labels))
                for path in paths
            }
        )

    def scores(self, metrics: "torchmetrics.MetricCollection") -> dict[str, float]:
        """In order: the first chooses the best epoch. A correlation that is not defined counts as 0."""
        values = metrics.compute()
        return {name: float(values[name].nan_to_num()) for name in self.metric_names}

    def at_places(self, branches: Branches, batch: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """The head's logits at each row's places, `(batch, K, places, width)`, and which places are real."""
        if branches.tokens is None:
            raise MVPError(f"A {self.kind} task needs `Branches.tokens`, which this method does not return.")
        lengths = torch.tensor([example.length for example in batch])
        own = [torch.tensor([place[0] for place in example.places] or [-1]) for example in batch]
        at = torch.nn.utils.rnn.pad_sequence(own, True, -1)
        index = self.send(at.clamp(min=0) + (lengths.cumsum(0) - lengths)[:, None])
        logits = self.logits(branches.tokens)
        if branches.logits is not None:
            logits = logits + branches.logits
        return logits[index].transpose(1, 2), self.send(at >= 0)


def at_least_fp32(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _word_rows(backbone: Backbone, words: Sequence[str]) -> tuple[Tensor, Tensor]:
    if backbone.has_head:
        rows, biases = zip(*map(backbone.word_output, words), strict=True)
        return torch.stack(rows), torch.stack(biases)
    states = backbone.mean_states([Tokens(backbone.tokenizer.encode(word)[:64]) for word in words])
    rows = F.normalize(states) * WORD_LOGITS / states.norm(dim=1).mean()
    return rows - rows.mean(0), rows.new_zeros(len(words))
