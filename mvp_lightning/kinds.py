"""The kinds of task: what each reads, answers and can do. Nothing here imports torch.

`files/readers.py` reads each kind's rows from a table, and `tasks/` has its head, loss and metrics.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from mvp_lightning.errors import MVPError

Texts = tuple[str, ...]
"""One text, a pair, or a text and its choices."""
Prediction = dict[str, Any]
Cell = tuple[str, type, Any]
"""An output column's name and type, and its value in one row."""
Bars = list[tuple[str, float]]
"""Scores from 0 to 1, each with its caption."""
Mark = tuple[int, int, str]
"""A start and an end in a row's last text, and a caption."""
OUTSIDE = "O"
"""The tag of a word that is in no entity."""
_TAG = re.compile(r"(?:([BIESLU])-)?(.+)", re.DOTALL)


class Scale(NamedTuple):
    """How to read a metric's values."""

    lower_is_better: bool = False
    is_share: bool = True
    """Whether it runs from 0 to 1, and so can be shown as a percentage."""


def is_metric_class(name: str) -> bool:
    """Whether an entry of `--data.metrics` is the path of a torchmetrics class, and not one of `METRICS`."""
    return "." in name or ":" in name


class TaskKind:
    """The facts about a kind of task, and the forms of its predictions. The defaults suit one text or a pair."""

    kind: ClassVar[str]
    has_labels: ClassVar[bool] = True
    """Whether targets come out of a fixed list of names. A row then has a list of them, unless `single_label`."""
    single_label: ClassVar[bool] = False
    """Whether a row has exactly one of them, so that rows can be stratified and scores calibrated."""
    multi_label: ClassVar[bool] = False
    """Whether each label is a yes or no of its own, which a file may give a column each."""
    has_scores: ClassVar[bool] = False
    """Whether a row gets a score for each label, so that answers can be held back to reach a precision."""
    pools_windows: ClassVar[bool] = False
    """Whether a long text can be read in windows, whose states the head takes the mean of."""
    generates: ClassVar[bool] = False
    """Whether the answer is a text, which takes a backbone with a decoder."""
    per_token: ClassVar[bool] = False
    """Whether the head reads every token's state, and not one summary of the text."""
    stops_early: ClassVar[bool] = False
    """Whether a row can be answered at an early exit."""
    needs_fp32: ClassVar[bool] = False
    """Whether 16 bits change more than 1% of its answers, as `python -m benchmarks.precision` measures it."""
    slots: ClassVar[Sequence[str]] = ()
    """The usual name of each input, where a row is not a text or a pair."""
    list_slot: ClassVar[int | None] = None
    """The position of the input that may be a list, if there is one."""
    usual_metrics: ClassVar[Sequence[str]]
    own_file_metrics: ClassVar[Sequence[str]] = ()
    """The default metrics on a user's file, where they differ from the usual ones."""
    other_metrics: ClassVar[Sequence[str]] = ()
    """The metrics that can be asked for besides the usual ones."""
    hub_tag: ClassVar[str] = "text-classification"
    """The `pipeline_tag` of a pack's model card."""
    onnx_output: ClassVar[str | None] = None
    """The name of an ONNX model's output, or `None` if the kind cannot be exported."""
    empty_prediction: ClassVar[Prediction]
    """A prediction's keys, with their values for a row that has no text."""
    title: ClassVar[str] = ""
    """The kind in words, for the server's page, where `kind` is not."""
    captions: ClassVar[Sequence[str]] = ()
    """What the page calls the inputs. Default: "Text", or a pair's own column names."""

    @classmethod
    def check(cls, labels: Sequence[str], label_words: Sequence[str] | None, metrics: Sequence[str] | None) -> None:
        if cls.has_labels and not len(labels) == len(set(labels)) > 1:
            raise MVPError("--data.labels must list two or more different names.")
        known = [*cls.usual_metrics, *cls.other_metrics]
        named = [name for name in metrics or () if not (cls.pools_windows and is_metric_class(name))]
        if unknown := [name for name in named if name not in known]:
            classes = ", and classes such as torchmetrics.AUROC" if cls.has_scores else ""
            raise MVPError(f"A {cls.kind} task has no metric '{unknown[0]}', only: {', '.join(known)}{classes}.")
        if label_words is not None and cls.per_token:
            raise MVPError(f"A {cls.kind} task has no label words. Set --data.label_words null.")
        meanings = labels if cls.has_labels else ["a low score", "a high score"]
        if label_words is not None and (len(label_words) != len(meanings) or not all(map(str.strip, label_words))):
            raise MVPError(
                f"--data.label_words must be a list with a word for each of {', '.join(meanings)}, "
                f"not {label_words!r}. Put quotes round words such as 'Yes', which YAML reads as true."
            )

    @staticmethod
    def has_text(texts: Texts) -> bool:
        """Whether there is anything to answer from."""
        return any(map(str.strip, texts))

    @staticmethod
    def shared_texts(texts: Sequence[str]) -> Sequence[str]:
        """Rows that have these in common are never divided between training and scoring."""
        return texts

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        """What a prediction, or the empty one, adds to a row of a table."""
        raise NotImplementedError

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        """The labels that a prediction gives. This and the next are for a kind with `has_scores`."""
        raise NotImplementedError

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        """The part of a prediction that gives these labels."""
        raise NotImplementedError

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        """The answer in words, and its scores."""
        raise NotImplementedError

    @staticmethod
    def marks(found: Prediction) -> list[Mark]:
        """What the answer points at, in order."""
        return []

    @staticmethod
    def possible_answers(labels: Sequence[str]) -> list[str]:
        return list(labels)


class ClassificationKind(TaskKind):
    """One label a row, out of a fixed list."""

    kind = "classification"
    single_label = stops_early = has_scores = pools_windows = True
    empty_prediction: ClassVar = {"label": None, "scores": {}}
    onnx_output = "scores"
    usual_metrics = ("accuracy",)
    own_file_metrics = ("accuracy", "f1_macro")
    other_metrics = ("f1", "f1_macro", "matthews")

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        return [] if found["label"] is None else [found["label"]]

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        return {"label": labels[0] if labels else None}

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        confidence = ("confidence", float, max(found["scores"].values(), default=None))
        return [("prediction", str, found["label"]), confidence, *_score_cells(found, labels)]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return found["label"], list(found["scores"].items())


class RegressionKind(TaskKind):
    """One number a row."""

    kind = "regression"
    needs_fp32 = True
    pools_windows = True
    has_labels = False
    empty_prediction: ClassVar = {"value": None}
    onnx_output = "values"
    usual_metrics = ("pearson", "spearman")
    own_file_metrics = ("pearson", "spearman", "mae")
    other_metrics = ("mae",)

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", float, found["value"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        """Four significant digits, or the whole number if it has more. There is never an exponent."""
        value = found["value"]
        rounded = Decimal(f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}")
        return f"{rounded:,f}", []


class MultiLabelKind(TaskKind):
    """Any number of labels a row, out of a fixed list."""

    kind = "multi_label"
    title = "multi-label classification"
    multi_label = stops_early = has_scores = pools_windows = True
    empty_prediction: ClassVar = {"labels": [], "scores": {}}
    onnx_output = "scores"
    usual_metrics = ("f1_micro", "f1_macro")

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        return found["labels"]

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        return {"labels": labels}

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", str, "; ".join(found["labels"])), *_score_cells(found, labels)]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return ", ".join(found["labels"]) or "No label", list(found["scores"].items())


class TaggingKind(TaskKind):
    """A tag for each word, read as entities with character spans."""

    kind = "tagging"
    per_token = True
    list_slot = 0
    empty_prediction: ClassVar = {"entities": [], "words": [], "tags": []}
    hub_tag = "token-classification"
    usual_metrics = ("f1",)
    slots = ("tokens",)

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", str, found["entities"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        bars = [(f"{entity['text']} ({entity['label']})", entity["score"]) for entity in found["entities"]]
        return {0: "No entities", 1: "1 entity"}.get(len(bars), f"{len(bars):,} entities"), bars

    @staticmethod
    def marks(found: Prediction) -> list[Mark]:
        return [(entity["start"], entity["end"], entity["label"]) for entity in found["entities"]]

    @staticmethod
    def possible_answers(labels: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(tag_parts(tag)[1] for tag in labels if tag != OUTSIDE))


class QuestionAnsweringKind(TaskKind):
    """The span of a context that answers a question."""

    kind = "qa"
    title = "question answering"
    captions = ("Question", "Context")
    per_token = True
    has_labels = False
    empty_prediction: ClassVar = {"answer": None, "start": None, "end": None, "score": None}
    hub_tag = "question-answering"
    slots = ("question", "context")
    usual_metrics = ("f1", "exact_match")

    @staticmethod
    def has_text(texts: Texts) -> bool:
        return all(map(str.strip, texts))

    @staticmethod
    def shared_texts(texts: Sequence[str]) -> Sequence[str]:
        return texts[1:]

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


class MultipleChoiceKind(TaskKind):
    """One of a row's own choices."""

    kind = "multiple_choice"
    needs_fp32 = True
    has_labels = False
    list_slot = 1
    captions = ("Question", "Choices")
    empty_prediction: ClassVar = {"label": None, "choice": None, "scores": []}
    hub_tag = "multiple-choice"
    usual_metrics = ("accuracy",)
    slots = ("text", "choices")

    @staticmethod
    def has_text(texts: Texts) -> bool:
        """Choices can be compared with no text before them."""
        return len(texts) > 1

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        confidence = ("confidence", float, max(found["scores"], default=None))
        return [("prediction", int, found["label"]), confidence, ("choice", str, found["choice"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        numbered = (f"{number}. {choice}" for number, choice in enumerate(texts[1:], 1))
        return f"Choice {found['label'] + 1}", list(zip(numbered, found["scores"], strict=True))


class GenerationKind(TaskKind):
    """A text for each text: a summary, a translation or a rewrite."""

    kind = "generation"
    generates = per_token = needs_fp32 = True
    has_labels = False
    empty_prediction: ClassVar = {"text": None, "finished": None}
    hub_tag = "text-generation"
    usual_metrics = ("rouge1", "rouge2", "rougeL", "bleu", "chrf")

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        return [("prediction", str, found["text"]), ("finished", bool, found["finished"])]

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        return found["text"] + ("" if found["finished"] else " [stopped at the limit]"), []


def _score_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
    return [(f"score_{label}", float, found["scores"].get(label)) for label in labels]


def tag_parts(tag: str) -> tuple[str, str]:
    """Split a tag such as `B-PER` into its prefix and its type. The prefix may be empty."""
    match = _TAG.fullmatch(tag)
    return (match[1] or "", match[2]) if match else ("", tag)


KINDS: dict[str, type[TaskKind]] = {
    kind.kind: kind
    for kind in (
        ClassificationKind,
        RegressionKind,
        MultiLabelKind,
        TaggingKind,
        QuestionAnsweringKind,
        MultipleChoiceKind,
        GenerationKind,
    )
}
"""From the general to the special: a table is of the last kind whose reader recognises it."""
DEFAULT_KIND = ClassificationKind.kind
METRICS = {
    **{name: Scale() for kind in KINDS.values() for name in (*kind.usual_metrics, *kind.other_metrics)},
    **dict.fromkeys(("matthews", "pearson", "spearman"), Scale(is_share=False)),
    "mae": Scale(lower_is_better=True, is_share=False),
}
"""The scale of every kind's metrics, by name."""
NOT_METRICS = ("rows", "loss", "layers", "coverage", "precision", "epoch", "score")
"""The other figures that stand among a split's scores."""

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[tuple(KINDS)]
