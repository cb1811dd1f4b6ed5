"""A row as the model takes it: one sequence of tokens, or one for each choice or each window of a long text."""

import json
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from mvp_lightning.data.template import MAX_WINDOWS, Encoder
from mvp_lightning.data.unknown_tokens import is_unreadable
from mvp_lightning.files.tagged import word_spans
from mvp_lightning.kinds import Texts
from mvp_lightning.tokens import Tokens

FLAGS = ("cut", "unreadable")
MAX_OVERLAP = 128
"""Tokens that two windows of a context share."""


class Example(NamedTuple):
    sequences: list[Tokens]
    cut: bool = False
    places: Sequence[Sequence[int]] = ()
    """Where an answer may point: a token, counted over all the sequences, and its start and end in `texts[-1]`."""
    texts: Sequence[str] = ()
    """Kept where a prediction quotes them."""
    target: Any = None
    unreadable: bool = False
    """Whether the tokenizer replaced much of a text with its unknown token."""

    @property
    def length(self) -> int:
        return sum(len(sequence.ids) for sequence in self.sequences)

    @property
    def flags(self) -> list[str]:
        """The keys by which a prediction says that its text was not read in full."""
        return [flag for flag in FLAGS if getattr(self, flag)]

    def to_json(self) -> str:
        """The fields that training depends on. Checkpoints store a digest of this text, so its layout is fixed."""
        return json.dumps((self.sequences, self.cut, self.places, self.texts, self.target))

    @classmethod
    def from_json(cls, text: str, unreadable: bool = False) -> "Example":
        sequences, *rest = json.loads(text)
        return cls([Tokens(*sequence) for sequence in sequences], *rest)._replace(unreadable=unreadable)


class Target(NamedTuple):
    """The text that a generation task should write."""

    text: str
    ids: list[int]
    is_cut: bool


class Layout:
    """How a kind of task turns its rows into examples. This one is for a text or a pair."""

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        return [Example(*row) for row in encoder.in_windows(rows)]

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        """How much of each text is in an example that was cut."""
        return encoder.characters_kept(texts)

    @staticmethod
    def with_target(encoder: Encoder, example: Example, target: Any) -> Example:
        return example._replace(target=target)

    @staticmethod
    def is_cut(example: Example) -> bool:
        """Of an example that has its target."""
        return example.cut


class _WordLayout(Layout):
    """The layout for tagging."""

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
                    if len(windows) == MAX_WINDOWS:
                        break
                    windows.append([])
                firsts.append((len(windows) - 1, len(windows[-1])))
                windows[-1] += ids
            sequences, starts = _filled_windows(encoder, [[window] for window in windows])
            places = [(starts[window] + at, *span) for (window, at), span in zip(firsts, spans, strict=False)]
            examples.append(Example(sequences, len(places) < len(spans), places, [text]))
        return examples

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        return [example.places[-1][2]]


class _ContextLayout(Layout):
    """The layout for question answering."""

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
            overlap = min(MAX_OVERLAP, width // 3)
            firsts = range(0, max(len(ids) - overlap, 1), width - overlap)
            windows = [[question, ids[at : at + width]] for at in firsts[:MAX_WINDOWS]]
            sequences, starts = _filled_windows(encoder, windows)
            places = [
                (start + at, *(max(edge - len(before_context), 0) for edge in span))
                for start, first in zip(starts, firsts, strict=False)
                for at, span in enumerate(offsets[first : first + width])
            ]
            is_cut = len(firsts) > MAX_WINDOWS or question != whole
            examples.append(Example(sequences, is_cut, places or [(0, 0, 0)], row))
        return examples

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        question, _ = encoder.characters_kept(texts, encoder.room // 2)
        return [question, example.places[-1][2] if len(example.sequences) == MAX_WINDOWS else len(texts[1])]


class _ChoiceLayout(Layout):
    """The layout for multiple choice."""

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        """A sequence for each choice."""
        pairs = iter(Layout.examples(encoder, [(row[0], choice) for row in rows for choice in row[1:]]))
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


class _SourceLayout(Layout):
    """The layout for generation."""

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        return [Example([tokens], cut, texts=row) for row, tokens, cut in zip(rows, *encoder(rows), strict=True)]

    @staticmethod
    def with_target(encoder: Any, example: Example, target: str) -> Example:
        return example._replace(target=Target(target, *encoder.target_ids(target)))

    @staticmethod
    def is_cut(example: Example) -> bool:
        return example.cut or Target(*example.target).is_cut


_LAYOUTS = {"tagging": _WordLayout, "qa": _ContextLayout, "multiple_choice": _ChoiceLayout, "generation": _SourceLayout}


def layout_of(encoder: Encoder) -> type[Layout]:
    return _LAYOUTS.get(encoder.inputs.kind, Layout)


def examples_of(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
    """Tokenises rows as their kind of task reads them. Of a very long text, only the start is tokenised."""
    shortened = [tuple(map(encoder.shortened, row)) for row in rows]
    examples = layout_of(encoder).examples(encoder, shortened) if rows else []
    for at, (example, row, texts) in enumerate(zip(examples, rows, shortened, strict=True)):
        if texts != tuple(row):
            examples[at] = example = example._replace(cut=True, texts=row if example.texts else ())
        if encoder.has_unknown_text(example.sequences) and is_unreadable(encoder, texts):
            examples[at] = example._replace(unreadable=True)
    return examples


def _filled_windows(encoder: Encoder, windows: list[list[list[int]]]) -> tuple[list[Tokens], list[int]]:
    """The windows in the template, and where each one's last text starts, counted over all of them."""
    sequences = [encoder.fill(texts) for texts in windows]
    before = accumulate((len(sequence.ids) for sequence in sequences), initial=0)
    return sequences, [at + encoder.start_of_last(texts) for at, texts in zip(before, windows, strict=False)]
