"""Tagged texts: their words, and the ways in which files mark entities."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.table import FaultyRow
from mvp_lightning.kinds import OUTSIDE, tag_parts

Span = tuple[int, int, str]
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
"""The characters that take two units in UTF-16, such as most emoji."""
_OFFSET = re.compile(r"-?\d{1,18}")
_SPACE = re.compile(r"\s|\\n")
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
    """Turn a BIOES or BILOU tag into BIO, which marks the same entities."""
    prefix, kind = tag_parts(tag)
    return f"{'B' if prefix in 'BSU' else 'I'}-{kind}" if prefix else tag


def are_spans(cell: Any) -> bool:
    """Whether a cell lists entities by their characters, and not a tag for each word."""
    return isinstance(cell, list) and all(isinstance(item, list | tuple | Mapping) for item in cell)


def span_of(entity: Any) -> Span:
    """Read `[start, end, label]`, or an object as spaCy, Prodigy, doccano or Label Studio writes it."""
    parts = entity
    if isinstance(entity, Mapping):
        label = next((entity[key] for key in ("label", "labels", "type") if key in entity), None)
        edges = (entity.get(edge, entity.get(f"{edge}_offset")) for edge in ("start", "end"))
        parts = [*edges, *(label if isinstance(label, list) else [label])]
    offsets = [cell_text(part) for part in parts[:2]]  # Data frames turn them into floats or strings.
    if len(parts) != 3 or not isinstance(parts[2], str) or not all(map(_OFFSET.fullmatch, offsets)):
        raise FaultyRow(f"An entity must have a start, an end and one label's name, not {entity!r:.60}.")
    return int(offsets[0]), int(offsets[1]), parts[2].strip()


def counts_utf16(rows: Iterable[tuple[str, list[Any]]], by_default: bool) -> bool:
    """Whether more of these texts' entities fit whole words in UTF-16 units than in code points.

    Tools that run in a browser count an emoji as two characters, where Python counts one.
    """
    lead = 0
    for text, entities in rows:
        if _ASTRAL.search(text):
            starts, ends = ({word[edge] for word in word_spans(text)} for edge in (0, 1))
            for entity in entities:
                with suppress(FaultyRow):
                    as_written, as_utf16 = span_of(entity), _from_utf16(text, span_of(entity))
                    lead += (as_utf16[0] in starts) + (as_utf16[1] in ends)
                    lead -= (as_written[0] in starts) + (as_written[1] in ends)
    return lead > 0 if lead else by_default


def located(text: str, entities: list[Any], is_utf16: bool, note: Callable[[str], None]) -> list[Span]:
    """The entities' spans in code points. Where an entity quotes its text, that decides where it is."""
    spans = []
    for entity in entities:
        readings = [span_of(entity), _from_utf16(text, span_of(entity))]
        span, other = reversed(readings) if is_utf16 else readings
        quote = entity.get("text") if isinstance(entity, Mapping) else None
        if not isinstance(quote, str) or _is_quoted(text, span, quote):
            spans.append(span)
        elif _is_quoted(text, other, quote):
            spans.append(other)
        elif places := list(re.finditer(r"\s+".join(map(re.escape, quote.split())), text)):
            nearest = min(places, key=lambda place: abs(place.start() - span[0]))
            spans.append((*nearest.span(), span[2]))
            note("moved a span to the text that it quotes")
        else:
            note("left out a span that quotes words which are not in the text")
    return spans


def _from_utf16(text: str, span: Span) -> Span:
    start, end, label = span
    for character in _ASTRAL.finditer(text):
        start, end = start - (character.start() < start), end - (character.start() < end)
    return start, end, label


def _is_quoted(text: str, span: Span, quote: str) -> bool:
    """Whether the span covers `quote`. Label Studio collapses its white space, and escapes its line breaks."""
    return _SPACE.sub("", text[span[0] : span[1]]) == _SPACE.sub("", quote)


def taggable(text: str, spans: Iterable[Span], note: Callable[[str], None]) -> list[Span]:
    """The spans that cover some word. Of those that overlap, the longest is kept, since a word has one tag."""
    words, kept = word_spans(text), list[Span]()
    for span in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        if not any(_overlap(span, word) for word in words):
            note("left out a span that covers no word")
        elif any(_overlap(span, other) for other in kept):
            note("kept the longer of two entities that overlap")
        else:
            kept.append(span)
    return kept


def _overlap(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return bool(max(first[0], second[0]) < min(first[1], second[1]))


def tagged(text: str, spans: Sequence[Span]) -> tuple[str, list[str]]:
    """The text and its words' tags. An entity grows to whole words, but a word that several share is split."""
    words: list[tuple[int, int]] = []
    for first, after in word_spans(text):
        sharing = [span for span in spans if first < span[1] and span[0] < after]
        cuts = {edge for span in sharing for edge in span[:2] if first < edge < after and len(sharing) > 1}
        words += pairwise([first, *sorted(cuts), after])
    tags = [OUTSIDE] * len(words)
    for start, end, kind in spans:
        inside = [index for index, word in enumerate(words) if word[0] < end and start < word[1]]
        if not inside:
            raise FaultyRow(f"The entity {[start, end, kind]!r:.60} covers no word. Correct its start and end.")
        if any(tags[index] != OUTSIDE for index in inside):
            raise FaultyRow(
                f"The entity {[start, end, kind]!r:.60} overlaps another, but a word has one tag. Keep one."
            )
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{kind}"
    return text if len(words) == len(word_spans(text)) else Words.of([text[a:b] for a, b in words]), tags
