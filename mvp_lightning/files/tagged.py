"""Tagged texts: their words, and the ways in which files mark entities."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import OUTSIDE, tag_parts

Span = tuple[int, int, str]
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


def spans_of(tags: Sequence[str]) -> list[Span]:
    """Each entity's first word, the word after its last, and its type. A tag with no prefix covers one word."""
    spans: list[Span] = []
    for index, tag in enumerate(tags):
        prefix, kind = tag_parts(tag)
        if prefix == "I" and spans and spans[-1][1:] == (index, kind):
            spans[-1] = (spans[-1][0], index + 1, kind)
        elif tag != OUTSIDE:
            spans.append((index, index + 1, kind))
    return spans


def as_bio(tag: str) -> str:
    """BIOES and BILOU say nothing that BIO does not."""
    prefix, kind = tag_parts(tag)
    return f"{'B' if prefix in 'BSU' else 'I'}-{kind}" if prefix else tag


def span_of(entity: Any) -> Span:
    """`[start, end, label]`, or an object as Prodigy, doccano or Label Studio writes it."""
    parts = entity
    if isinstance(entity, Mapping):
        label = entity.get("label", entity.get("labels"))
        edges = (entity.get(edge, entity.get(f"{edge}_offset")) for edge in ("start", "end"))
        parts = [*edges, *(label if isinstance(label, list) else [label])]
    if [type(part) for part in parts] != [int, int, str]:
        raise MVPError(f"An entity must have a start, an end and one label's name, not {entity!r:.60}.")
    return parts[0], parts[1], parts[2]


def tagged(text: str, spans: Sequence[Span]) -> tuple[str, list[str]]:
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
