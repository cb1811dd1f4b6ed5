"""A tag for each word, read as entities with character spans."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, ClassVar

from mvp_lightning.data.examples import MOST_WINDOWS, Example, filled_windows
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts, exact, passage, plain, unpacked
from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.table import Table
from mvp_lightning.tasks.lazy import Backbone, Branches, F, Tensor, equations, metrics, torch
from mvp_lightning.tasks.task import MetricSpec, Task
from mvp_lightning.tasks.task_format import Bars, Cell, Mark, Name, Prediction

Span = tuple[int, int, str]
OUTSIDE = "O"
_IGNORED = -100
_TEXT_NAMES = ("tokens", "words", "text")
_TAG = re.compile(r"(?:([BIESLU])-)?(.+)", re.DOTALL)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""Chinese and Japanese have no spaces between words, so each character counts as one."""
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x3100)) if unicodedata.category(mark).startswith("M"))
"""Accents that stand after their letter, and the vowel signs of Indic scripts, Thai and Arabic. `\\w` lacks them."""
_LETTERS = rf"(?:[^\W{_UNSPACED}][{_MARKS}]*)+"
_WORD = re.compile(
    rf"https?://\S+|[{_UNSPACED}][{_MARKS}]*|[@#]?{_LETTERS}(?:[-.&]{_LETTERS})*"
    r"|['\u2019](?:s|m|d|re|ve|ll|t)\b|([^\w\s])\1*"
)


class Words(str):
    """A text that came split into words, joined by spaces."""

    words: list[str]

    @classmethod
    def of(cls, words: Sequence[str]) -> "Words":
        text = cls(" ".join(words))
        text.words = list(words)
        return text


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends. Running text is split at spaces and punctuation."""
    if not isinstance(text, Words):
        return [match.span() for match in _WORD.finditer(text)]
    spans, start = [], 0
    for word in text.words:
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans


def _words(cells: list[Any]) -> Texts:
    words = cells[0].words if isinstance(cells[0], Words) else plain(cells[0])
    return (Words.of(list(map(exact, words))),) if isinstance(words, list) else passage(cells)


def _entity_f1(found: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    right, named = found.sum(0)
    return 2 * right, named + wanted.sum()


class Tagging(Task):
    """Its outputs are log-probabilities, `(batch, most words, tags)`."""

    kind = "tagging"
    per_token = True
    slots: ClassVar = {"tokens": _words}
    list_slot = 0
    target_names = ("ner_tags", "tags", "entities", "spans")
    empty_prediction: ClassVar = {"entities": [], "words": [], "tags": []}
    hub_tag = "token-classification"
    usual_metrics = ("f1",)
    known_metrics: ClassVar = {"f1": MetricSpec(lambda _: metrics.Ratio(_entity_f1))}

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        """A text, or its words."""
        if len(parts) == 1 and isinstance(parts[0], str | list):
            return [parts]
        return [[parts]] if all(isinstance(part, str) for part in parts) else None

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        """A word's place is its first token. Windows hold whole words, and do not overlap."""
        examples, unknown = [], [encoder.tokenizer.unk_token_id or 0]
        for (text,) in rows:
            spans = word_spans(text)
            windows: list[list[int]] = [[]]
            firsts: list[tuple[int, int]] = []
            for ids in encoder.ids([f" {text[start:end]}" for start, end in spans]):
                ids = (ids or unknown)[: encoder.room]
                if len(windows[-1]) + len(ids) > encoder.room:
                    if len(windows) == MOST_WINDOWS:
                        break
                    windows.append([])
                firsts.append((len(windows) - 1, len(windows[-1])))
                windows[-1] += ids
            sequences, starts = filled_windows(encoder, [[window] for window in windows])
            places = [(starts[window] + at, *span) for (window, at), span in zip(firsts, spans, strict=False)]
            examples.append(Example(sequences, len(places) < len(spans), places, [text]))
        return examples

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        return [example.places[-1][2]]

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
        """A tag for each word, or the entities' character spans."""
        text, tags = texts[0], listed if isinstance(listed := unpacked(cell), list) else str(cell).split()
        if all(isinstance(tag, list | tuple | Mapping) for tag in tags):
            text, tags = _tagged(text, sorted(set(map(_span, tags))))
        elif not isinstance(text, Words) and len(tags) == len(text.split()):
            text = Words.of(text.split())
        if len(tags) != (words := len(word_spans(text))):
            raise MVPError(f"There are {words} words but {len(tags)} tags.")
        return (text,), [name(_as_bio(tag.strip()) if isinstance(tag, str) else tag) for tag in tags]

    @staticmethod
    def new_label(label: Any) -> str:
        if not isinstance(label, str):
            raise MVPError(
                "The tags are numbers. Write their names, or give them in order to `fit` with --data.labels."
            )
        return label

    @staticmethod
    def label_order(name: str) -> tuple[bool, str]:
        return name != OUTSIDE, name

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Other lists may stand beside the tags, but no column that could hold classes."""
        columns = labels or roles.label_columns(table)
        are_lists = all(roles.is_lists(table, column) for column in columns)
        return are_lists and any(cls.holds_targets(table, column) for column in columns)

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Lists of spans, or lists of tags beside lists of words."""
        cells = [cell for cell in roles.filled_cells(table, column) if isinstance(cell, list)]
        if any(isinstance(item, list | dict) for cell in cells for item in cell):
            return True
        words = cls.input_columns(table)[0] or cls.text_columns(table, [column])[:1]
        has_words = bool(words) and words != [column] and roles.is_lists(table, words[0])
        return bool(cells) and (has_words or any(str(tag).startswith(("B-", "I-")) for cell in cells for tag in cell))

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        """Tokens that are objects, as Prodigy's are, stand beside the text that the spans point into."""
        named = [*table.texts, *roles.named(table, _TEXT_NAMES)]
        return [name for name in named if not any(cell.startswith("[{") for cell in table.values(name))][:1], []

    @staticmethod
    def text_columns(table: Table, taken: list[str]) -> list[str]:
        return Task.text_columns(table, taken) or roles.list_columns(table, taken)[:1]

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
        found = [spans_of(row["tags"]) for row in self.decode(outputs, batch)]
        wanted = [spans_of([self.labels[tag] for tag in example.target]) for example in batch]
        right_and_named, entities = entity_counts(found, wanted)
        return self.send(right_and_named), self.send(entities)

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
        return list(dict.fromkeys(_parts(tag)[1] for tag in labels if tag != OUTSIDE))


def entity_counts(found: Sequence[list[Span]], wanted: Sequence[list[Span]]) -> tuple[Tensor, Tensor]:
    """For each row: how many entities were right and how many were named, and then how many there are.

    An entity is right if its words and its type are, as in CoNLL's shared tasks.
    """
    counts = [(len(set(ours) & set(theirs)), len(ours)) for ours, theirs in zip(found, wanted, strict=True)]
    return torch.tensor(counts), torch.tensor(list(map(len, wanted)))


def spans_of(tags: Sequence[str]) -> list[Span]:
    """Each entity's first word, the word after its last, and its type. A tag with no prefix covers one word."""
    spans: list[Span] = []
    for index, tag in enumerate(tags):
        prefix, kind = _parts(tag)
        if prefix == "I" and spans and spans[-1][1:] == (index, kind):
            spans[-1] = (spans[-1][0], index + 1, kind)
        elif tag != OUTSIDE:
            spans.append((index, index + 1, kind))
    return spans


def _parts(tag: str) -> tuple[str, str]:
    match = _TAG.fullmatch(tag)
    return (match[1] or "", match[2]) if match else ("", tag)


def _as_bio(tag: str) -> str:
    """BIOES and BILOU say nothing that BIO does not."""
    prefix, kind = _parts(tag)
    return f"{'B' if prefix in 'BSU' else 'I'}-{kind}" if prefix else tag


def _span(entity: Any) -> Span:
    """`[start, end, label]`, or an object as Prodigy, doccano or Label Studio writes it."""
    parts = entity
    if isinstance(entity, Mapping):
        label = entity.get("label", entity.get("labels"))
        edges = (entity.get(edge, entity.get(f"{edge}_offset")) for edge in ("start", "end"))
        parts = [*edges, *(label if isinstance(label, list) else [label])]
    if [type(part) for part in parts] != [int, int, str]:
        raise MVPError(f"An entity must have a start, an end and one label's name, not {entity!r:.60}.")
    return parts[0], parts[1], parts[2]


def _tagged(text: str, spans: Sequence[Span]) -> tuple[str, list[str]]:
    """An entity is widened to whole words, but a word that several share is split at their edges."""
    words: list[tuple[int, int]] = []
    for first, after in word_spans(text):
        sharing = [span for span in spans if first < span[1] and span[0] < after]
        cuts = {edge for span in sharing for edge in span[:2] if first < edge < after and len(sharing) > 1}
        words += pairwise([first, *sorted(cuts), after])
    tags = [OUTSIDE] * len(words)
    for start, end, kind in spans:
        inside = [index for index, word in enumerate(words) if word[0] < end and start < word[1]]
        if not inside:
            raise MVPError(f"The entity {[start, end, kind]!r:.60} covers no word. Correct its start and end.")
        if any(tags[index] != OUTSIDE for index in inside):
            raise MVPError(f"The entity {[start, end, kind]!r:.60} overlaps another, but a word has one tag. Keep one.")
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{kind}"
    return text if len(words) == len(word_spans(text)) else Words.of([text[a:b] for a, b in words]), tags
