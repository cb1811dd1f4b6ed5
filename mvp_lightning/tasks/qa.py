"""The span of a context that answers a question."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from mvp_lightning.data.examples import MOST_WINDOWS, Example, filled_windows
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts, joined, passage, unpacked
from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.lazy import Backbone, Branches, F, Tensor, equations, metrics, torch
from mvp_lightning.tasks.task import NEVER, MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Mark, Name, Prediction

LONGEST_ANSWER, MOST_OVERLAP = 30, 128
"""In tokens."""
_SQUAD_METRICS = ("f1", "exact_match")


def _squad(found: str, wanted: list[str]) -> list[float]:
    """One row's `_SQUAD_METRICS`, from 0 to 1."""
    from torchmetrics.functional.text import squad

    theirs: Any = {"id": "", "answers": {"text": wanted}}
    scores = squad({"id": "", "prediction_text": found}, theirs)
    return [float(scores[name]) / 100 for name in _SQUAD_METRICS]


def _mean_score(name: str, found: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    return found[:, _SQUAD_METRICS.index(name)].sum(), wanted.sum()


class QuestionAnswering(Task):
    """Its outputs are the log-probabilities of the answer's start and end, `(batch, most places, 2)`.

    One softmax covers all of a row's windows, so their scores can be compared, and none needs a "no answer".
    """

    kind = "qa"
    title = "question answering"
    captions = ("Question", "Context")
    per_token = True
    has_labels = False
    slots: ClassVar = {"question": joined, "context": passage}
    target_names = ("answers", "answer", "answer_text")
    empty_prediction: ClassVar = {"answer": None, "start": None, "end": None, "score": None}
    hub_tag = "question-answering"
    usual_metrics = _SQUAD_METRICS
    known_metrics: ClassVar = {
        "f1": MetricSpec(lambda _: metrics.Ratio(partial(_mean_score, "f1"))),
        "exact_match": MetricSpec(lambda _: metrics.Ratio(partial(_mean_score, "exact_match"))),
    }

    @staticmethod
    def has_text(texts: Texts) -> bool:
        return all(map(str.strip, texts))

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        """Each window holds the question. They overlap, so that a short answer is whole in one of them."""
        (_, before_question), (_, before_context) = encoder.slots
        questions = encoder.ids([before_question + question for question, _ in rows])
        contexts = encoder.tokenised([before_context + context for _, context in rows], return_offsets_mapping=True)
        examples = []
        for row, whole, ids, offsets in zip(
            rows, questions, contexts["input_ids"], contexts["offset_mapping"], strict=True
        ):
            question = whole[: encoder.room // 2]
            width = encoder.room - len(question)
            overlap = min(MOST_OVERLAP, width // 3)
            firsts = range(0, max(len(ids) - overlap, 1), width - overlap)
            windows = [[question, ids[at : at + width]] for at in firsts[:MOST_WINDOWS]]
            sequences, starts = filled_windows(encoder, windows)
            places = [
                (start + at, *(max(edge - len(before_context), 0) for edge in span))
                for start, first in zip(starts, firsts, strict=False)
                for at, span in enumerate(offsets[first : first + width])
            ]
            is_cut = len(firsts) > MOST_WINDOWS or question != whole
            examples.append(Example(sequences, is_cut, places or [(0, 0, 0)], row))
        return examples

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        question, _ = encoder.characters_kept(texts, encoder.room // 2)
        return [question, example.places[-1][2] if len(example.sequences) == MOST_WINDOWS else len(texts[1])]

    @staticmethod
    def shared_texts(texts: Sequence[str]) -> Sequence[str]:
        return texts[1:]

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[dict[str, Any]] | None]:
        """A text, a list of answers, or SQuAD's lists of texts and of starts."""
        if isinstance(cell := unpacked(cell), Mapping) and isinstance(written := unpacked(cell.get("text")), list):
            starts = iter(list(unpacked(cell.get("answer_start")) or []))
            cell = [{"text": text, "answer_start": next(starts, None)} for text in written]
        answers = []
        for item in cell if isinstance(cell, list) else [cell]:
            text, hint = (item.get("text"), item.get("answer_start")) if isinstance(item, Mapping) else (item, 0)
            if not (text := "" if text is None else str(text).strip()):
                continue
            if not (found := [match.start() for match in re.finditer(f"(?={re.escape(text)})", texts[1])]):
                raise MVPError(f"The answer {text!r:.60} is not in its context.")
            near = hint if isinstance(hint, int) else 0
            answers.append({"text": text, "answer_start": min((abs(start - near), start) for start in found)[1]})
        return texts, answers or None

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Not where the answers are classes, such as yes and no."""
        (questions, contexts), answers = cls.input_columns(table), roles.named(table, cls.target_names)
        if not (questions and contexts and answers and set(labels) <= set(answers)):
            return False
        pairs = [(row.get(answers[0]), cell_text(row.get(contexts[0]))) for row in table.sample[: roles.PROBED_ROWS]]
        inside = [isinstance(unpacked(cell), list | dict) or cell_text(cell) in context for cell, context in pairs]
        return sum(inside) > 0.8 * len(inside)

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        return roles.named(table, ("question", "query"))[:1], roles.named(table, ("context", "passage", "paragraph"))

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

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        span = [(edge, int, found[edge]) for edge in ("start", "end")]
        return [("prediction", str, found["answer"]), ("confidence", float, found["score"]), *span]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return found["answer"], [("confidence", found["score"])]

    @staticmethod
    def marks(found: Prediction) -> list[Mark]:
        return [(found["start"], found["end"], "")]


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
