"""One of a row's own choices."""

import re
import string
from collections.abc import Sequence
from itertools import islice
from typing import Any, ClassVar

from mvp_lightning.data.examples import Example
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts, joined, plain, tidy
from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.cells import NUMBER, cell_text, folded
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.classification import multiclass
from mvp_lightning.tasks.lazy import Backbone, Branches, Tensor, equations, torch
from mvp_lightning.tasks.task import NEVER, MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Name, Prediction

MOST_CHOICES = 64
_CHOICES = re.compile(r"choices|options|endings|candidates|candidate_answers")
_ONE_CHOICE = re.compile(r"(choice|option|ending)[ _-]?(\d+|[a-z])")


def _choices(cells: list[Any]) -> Texts:
    """A cell for each, or one cell with a list or with a choice on each line."""
    listed = plain(cells[0]) if len(cells) == 1 else cells
    choices = list(map(tidy, listed if isinstance(listed, list) else filter(str.strip, tidy(cells[0]).split("\n"))))
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) == 1 or len(choices) > MOST_CHOICES:
        raise MVPError(f"A row needs from 2 to {MOST_CHOICES} choices, not {len(choices)}.")
    return tuple(choices)


class MultipleChoice(Task):
    """The head scores the text with each choice. Outputs are log-probabilities, `(batch, most choices)`."""

    kind = "multiple_choice"
    has_labels = False
    slots: ClassVar = {"text": joined, "choices": _choices}
    list_slot = 1
    captions = ("Question", "Choices")
    row_description = "a text and a list of choices"
    target_names = ("answer", "correct", "correct_answer_idx", "gold")
    empty_prediction: ClassVar = {"label": None, "choice": None, "scores": []}
    hub_tag = "multiple-choice"
    usual_metrics = ("accuracy",)
    known_metrics: ClassVar = {
        "accuracy": MetricSpec(lambda _: multiclass("Accuracy", MOST_CHOICES, average="micro"), counts_rows=True)
    }

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        return [parts[:1], parts[1:]] if len(parts) > 1 and isinstance(parts[0], str) else None

    @staticmethod
    def has_text(texts: Texts) -> bool:
        """Choices can be compared with no text before them."""
        return len(texts) > 1

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        """A sequence for each choice."""
        pairs = iter(Task.examples(encoder, [(row[0], choice) for row in rows for choice in row[1:]]))
        groups = [list(islice(pairs, len(row) - 1)) for row in rows]
        return [
            Example([pair.sequences[0] for pair in group], any(pair.cut for pair in group), texts=row)
            for row, group in zip(rows, groups, strict=True)
        ]

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        """The text is cut most beside the longest choice."""
        pairs = [encoder.characters_kept((texts[0], choice)) for choice in texts[1:]]
        return [min(text for text, _ in pairs), *(choice for _, choice in pairs)]

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, int]:
        choices, text = texts[1:], str(cell).strip()
        by_place = {str(index): index for index in range(len(choices))}
        letters = dict(zip(string.ascii_uppercase, range(len(choices)), strict=False))
        by_text = {choice: index for index, choice in enumerate(choices)}
        if isinstance(cell, str) and text in by_text and by_text[text] != (by_place | letters).get(text, by_text[text]):
            raise MVPError(
                f"The label {text!r} is one choice's text and another's place. "
                "Write places as letters or as numbers, whichever no choice is."
            )
        for known, key in ((by_place, text.removesuffix(".0")), (by_text, text), (letters, text.upper())):
            if key in known:
                return texts, known[key]
        raise MVPError(
            f"The label {text!r:.60} names none of {len(choices)} choices. Give a number from 0, a letter or the text."
        )

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        choices, labels = _choice_columns(table), labels or roles.named(table, cls.target_names)
        return bool(choices) and any(_names_choices(table, column, choices) for column in labels)

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        return roles.named(table, ("startphrase", "question", "text", "prompt"))[:1], _choice_columns(table)

    @staticmethod
    def completed_fields(table: Table, fields: list[list[str]]) -> list[list[str]]:
        """A table may have more choices than were trained on."""
        return [fields[0], more] if set(fields[1]) < set(more := _choice_columns(table)) else fields

    def forward(self, backbone: Backbone, branches: Branches, log_weights: Tensor, batch: Sequence[Example]) -> Tensor:
        logits = self.logits(self.features(backbone, branches))[..., 0].split([len(row.sequences) for row in batch])
        return equations.mix(torch.nn.utils.rnn.pad_sequence(list(logits), True, NEVER).mT.log_softmax(-1), log_weights)

    def loss(self, outputs: Tensor, batch: Sequence[Example]) -> Tensor:
        return equations.supervised_loss(outputs, self.targets(batch))

    def decode(self, outputs: Tensor, batch: Sequence[Example], min_confidence: float = 0.0) -> list[Prediction]:
        predictions = []
        for padded, example in zip(outputs.softmax(-1).tolist(), batch, strict=True):
            scores = padded[: len(example.sequences)]
            best = scores.index(max(scores)) if max(scores) >= min_confidence else None
            choice = None if best is None else example.texts[1 + best]
            predictions.append({"label": best, "choice": choice, "scores": scores})
        return predictions

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        confidence = ("confidence", float, max(found["scores"], default=None))
        return [("prediction", int, found["label"]), confidence, ("choice", str, found["choice"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        numbered = (f"{number}. {choice}" for number, choice in enumerate(texts[1:], 1))
        return f"Choice {found['label'] + 1}", list(zip(numbered, found["scores"], strict=True))


def _choice_columns(table: Table) -> list[str]:
    """In the order of their numbers or letters, which is what a label counts in."""
    places = {column: match[2] for column in table.columns if (match := _ONE_CHOICE.fullmatch(folded(column)))}
    numbered = sorted(places, key=lambda column: (len(places[column]), places[column]))
    in_one = [name for name in table.columns if _CHOICES.fullmatch(folded(name)) and roles.is_lists(table, name)]
    return in_one[:1] or (numbered if len(numbered) > 1 else [])


def _names_choices(table: Table, column: str, choices: list[str]) -> bool:
    """Mostly numbers, letters or the choices themselves. Other labels are classes, whatever stands beside them."""
    fitting = [
        len(text) == 1 or NUMBER.fullmatch(text) or any(text in cell_text(row.get(name)) for name in choices)
        for row in table.sample[: roles.PROBED_ROWS]
        if (text := cell_text(row.get(column)).strip())
    ]
    return sum(map(bool, fitting)) > len(fitting) / 2
