"""A text for each text: a summary, a translation or a rewrite."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from mvp_lightning.data.examples import Example
from mvp_lightning.data.files import roles
from mvp_lightning.data.files.table import Table
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts, tidy
from mvp_lightning.tasks.lazy import Backbone, Tensor, text_scores, torch
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction

_METRICS = ("rouge1", "rouge2", "rougeL", "bleu", "chrf")
_SOURCE_NAMES = ("source", "src", "input", "source_text", "input_text", "dialogue", "document", "article", "prompt")


class Target(NamedTuple):
    text: str
    ids: list[int]
    is_cut: bool


def _metric(name: str, labels: int) -> Any:
    return text_scores.TextScore(name)


class Generation(Task):
    """The backbone's language-model head is its head.

    In training its outputs are the targets' mean log-probabilities, `(batch,)`. Otherwise they are `Generated` texts.
    """

    kind = "generation"
    generates = per_token = True
    has_labels = False
    target_names = ("tgt", "target_text", "summary", "translation", "output", "completion", "response", "reference")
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
        return texts, tidy(cell)

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Two columns of text could as well be a pair that has lost its labels."""
        return False

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        """A column called `source` may also say where a row is from."""
        named, prose = roles.named(table, ("text", *_SOURCE_NAMES)), roles.prose_columns(table)
        return [column for column in named if column in prose][:1], []

    @classmethod
    def target_columns(cls, table: Table, taken: list[str], has_text: bool) -> list[str]:
        """By name, or else the last text, if that leaves just one for the source. Languages have no such order."""
        named = [name for name in roles.named(table, ("target", *cls.target_names)) if name not in taken]
        prose = roles.prose_columns(table, taken)
        return named[:1] or roles.named_labels(table, taken) or (prose if has_text or table.texts else prose[1:])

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
