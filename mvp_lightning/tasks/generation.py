"""A text for each text: a summary, a translation or a rewrite."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from mvp_lightning.data.examples import Example
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts, tidy
from mvp_lightning.files import roles
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.lazy import Backbone, Tensor, text_scores, torch
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction

_METRICS = ("rouge1", "rouge2", "rougeL", "bleu", "chrf")


class Target(NamedTuple):
    text: str
    ids: list[int]
    is_cut: bool


def _metric(name: str, labels: int) -> Any:
    return text_scores.TextScore(name)


def _named_sources(table: Table, taken: list[str]) -> list[str]:
    """A column called `source` whose few values repeat only says where a row is from."""
    prose, profiles = roles.prose_columns(table, taken), roles.profiles(table)
    named = [name for name in roles.named(table, roles.SOURCE_NAMES) if name in profiles and name not in taken]
    return [name for name in named if name in prose or not profiles[name].repeats]


class Generation(Task):
    """The backbone's language-model head is its head.

    In training its outputs are the targets' mean log-probabilities, `(batch,)`. Otherwise they are `Generated` texts.
    """

    kind = "generation"
    generates = per_token = True
    has_labels = False
    empty_prediction: ClassVar = {"text": None, "finished": None}
    hub_tag = "text-generation"
    usual_metrics = _METRICS
    known_metrics: ClassVar = {name: MetricSpec(partial(_metric, name)) for name in _METRICS}

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        return [Example([tokens], cut, texts=row) for row, tokens, cut in zip(rows, *encoder(rows), strict=True)]

    @staticmethod
    def with_target(encoder: Any, example: Example, target: str) -> Example:
        return example._replace(target=Target(target, *encoder.target_ids(target)))

    @staticmethod
    def is_cut(example: Example) -> bool:
        return example.cut or Target(*example.target).is_cut

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, str]:
        return texts, tidy(cell_text(cell) if isinstance(cell, float) else cell)

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Two columns of text could as well be a pair that has lost its labels."""
        return False

    @staticmethod
    def text_columns(table: Table, taken: list[str]) -> list[str]:
        return _named_sources(table, taken) or roles.prose_columns(table, taken)

    @classmethod
    def target_columns(cls, table: Table, taken: list[str], has_text: bool) -> list[str]:
        """By name, or else the texts besides the source, which comes first. Languages have no such order."""
        named = [name for name in roles.named(table, roles.TARGET_NAMES) if name not in taken]
        first = [] if table.texts else roles.prose_columns(table, taken)[:1]
        sources = [] if has_text else _named_sources(table, taken) or first
        return named[:1] or roles.prose_columns(table, [*taken, *sources]) or roles.named_labels(table, taken)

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
        found = text_scores.statistics([row.text for row in outputs], [Target(*row.target).text for row in batch])
        return self.send(found), self.send(torch.ones(len(batch), dtype=torch.long))

    def decode(self, outputs: Any, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        return [row._asdict() for row in outputs]

    def samples(self, outputs: Any, batch: Sequence[Example]) -> list[dict[str, str]]:
        return [
            {"source": "\n\n".join(row.texts), "target": Target(*row.target).text, "output": found.text}
            for found, row in zip(outputs, batch, strict=True)
        ]

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", str, found["text"]), ("finished", bool, found["finished"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return found["text"] + ("" if found["finished"] else " [stopped at the limit]"), []
