"""A row as the model takes it: one sequence of tokens, or one for each choice or each window of a long text."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from mvp_lightning.data.inputs import Texts, word_spans
from mvp_lightning.data.template import Encoder
from mvp_lightning.tokens import Tokens

MOST_WINDOWS = 64
MOST_OVERLAP = 128


class Example(NamedTuple):
    sequences: list[Tokens]
    cut: bool = False
    places: Sequence[Sequence[int]] = ()
    """Where an answer may point: a token, counted over all the sequences, and its start and end in `texts[-1]`."""
    texts: Sequence[str] = ()
    """Kept where a prediction quotes them."""
    target: Any = None

    @property
    def length(self) -> int:
        return sum(len(sequence.ids) for sequence in self.sequences)

    @classmethod
    def from_json(cls, text: str) -> "Example":
        sequences, *rest = json.loads(text)
        return cls([Tokens(*sequence) for sequence in sequences], *rest)


def examples_of(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
    return _BY_KIND.get(encoder.inputs.kind, _whole)(encoder, rows) if rows else []


def _whole(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
    return [Example([tokens], cut) for tokens, cut in zip(*encoder(rows), strict=True)]


def _each_choice(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
    pairs = iter(_whole(encoder, [(row[0], choice) for row in rows for choice in row[1:]]))
    groups = [list(islice(pairs, len(row) - 1)) for row in rows]
    return [
        Example([pair.sequences[0] for pair in group], any(pair.cut for pair in group), texts=row)
        for row, group in zip(rows, groups, strict=True)
    ]


def _word_windows(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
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
        sequences, starts = _filled(encoder, [[window] for window in windows])
        places = [(starts[window] + at, *span) for (window, at), span in zip(firsts, spans, strict=False)]
        examples.append(Example(sequences, len(places) < len(spans), places, [text]))
    return examples


def _context_windows(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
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
        sequences, starts = _filled(encoder, [[question, ids[at : at + width]] for at in firsts[:MOST_WINDOWS]])
        places = [
            (start + at, *(max(edge - len(before_context), 0) for edge in span))
            for start, first in zip(starts, firsts, strict=False)
            for at, span in enumerate(offsets[first : first + width])
        ]
        is_cut = len(firsts) > MOST_WINDOWS or question != whole
        examples.append(Example(sequences, is_cut, places or [(0, 0, 0)], row))
    return examples


def _filled(encoder: Encoder, windows: list[list[list[int]]]) -> tuple[list[Tokens], list[int]]:
    """The windows in the template, and where each one's last text starts, counted over all of them."""
    sequences = [encoder.fill(texts) for texts in windows]
    before = accumulate((len(sequence.ids) for sequence in sequences), initial=0)
    return sequences, [at + encoder.start_of_last(texts) for at, texts in zip(before, windows, strict=False)]


_BY_KIND: dict[str, Callable[[Encoder, Sequence[Texts]], list[Example]]] = {
    "multiple_choice": _each_choice,
    "tagging": _word_windows,
    "qa": _context_windows,
}
