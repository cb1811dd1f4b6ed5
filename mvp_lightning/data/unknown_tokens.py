"""Finds the text that a tokenizer replaces with its unknown token, and refuses training rows that lose too much."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mvp_lightning.data.template import Encoder
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import Texts
from mvp_lightning.tokens import Tokens

log = logging.getLogger(__name__)
MAX_LOST_LETTERS, MAX_LOST_CHARACTERS = 0.1, 0.5
"""A text that loses a larger share is unreadable. The second limit is for texts that are mostly emoji or symbols."""
MAX_AFFECTED_ROWS = 0.1
"""Training is refused if a larger share of the rows is unreadable, ambiguous, or has a target that loses characters."""
_READERS = (
    "Use a backbone that knows them, such as --model.backbone "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, or FacebookAI/roberta-base, which knows all."
)
_WRITERS = (
    "Use a backbone that knows every character, such as --model.backbone HuggingFaceTB/SmolLM2-135M-Instruct "
    "or the multilingual Qwen/Qwen3-0.6B."
)


class TrainingRow(NamedTuple):
    texts: Texts
    target: Any
    sequences: list[Tokens]


def lost_characters(encoder: Encoder, texts: Sequence[str]) -> str:
    """The characters of the texts that become unknown tokens, without spaces."""
    encoded = encoder.tokenised(list(texts), return_offsets_mapping=True)
    lost = []
    for text, ids, spans in zip(texts, encoded["input_ids"], encoded["offset_mapping"], strict=True):
        for token, (start, end) in zip(ids, spans, strict=True):
            if token == encoder.unknown_id:
                lost += text[start:end].split()
    return "".join(lost)


def is_unreadable(encoder: Encoder, texts: Sequence[str]) -> bool:
    """Whether the tokenizer loses so much of one of a row's texts that an answer cannot be trusted."""
    for text in texts:
        lost, characters = lost_characters(encoder, [text]), "".join(text.split())
        if _letters(lost) > MAX_LOST_LETTERS * _letters(characters):
            return True
        if len(lost) > MAX_LOST_CHARACTERS * len(characters):
            return True
    return False


def require_known_characters(encoder: Encoder, rows: Sequence[TrainingRow]) -> None:
    """Raises `MVPError` if unknown tokens hide what the model would have to learn from these rows."""
    generates = encoder.inputs.task.generates

    def refuse_if_many(affected: Sequence[Texts], cause: Callable[[str], str]) -> None:
        if len(affected) > max(1, MAX_AFFECTED_ROWS * len(rows)):
            lost = Counter(lost_characters(encoder, [text for texts in affected for text in texts]))
            examples = " ".join(character for character, _ in lost.most_common(8) if character.isprintable())
            raise MVPError(
                f"The backbone {cause(f'{len(affected) / len(rows):.0%}')}: its tokenizer loses characters such as "
                f"{examples}. {_WRITERS if generates else _READERS}"
            )

    if generates:
        targets = [encoder.shortened(str(row.target)) for row in rows]
        unwritable = [
            (text,) for text, ids in zip(targets, encoder.ids(targets), strict=True) if encoder.unknown_id in ids
        ]
        refuse_if_many(unwritable, "cannot write {} of the targets".format)
        _notify_of_line_breaks(encoder, targets)
    damaged = [row for row in rows if encoder.has_unknown_text(row.sequences)]
    unreadable = [row.texts for row in damaged if is_unreadable(encoder, row.texts)]
    refuse_if_many(unreadable, "cannot read {} of the texts".format)
    refuse_if_many(_ambiguous(damaged), "cannot tell {} of the texts apart from texts with another label".format)


def _ambiguous(rows: Sequence[TrainingRow]) -> list[Texts]:
    """The texts of rows that differ in their texts and their targets, and yet have the same tokens."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(sequence.key for sequence in row.sequences)].append(row)
    ambiguous = []
    for group in groups.values():
        if len({row.texts for row in group}) > 1 and len({repr(row.target) for row in group}) > 1:
            ambiguous += [row.texts for row in group]
    return ambiguous


def _notify_of_line_breaks(encoder: Encoder, targets: Sequence[str]) -> None:
    """T5 reads a line break as a space. No word is lost, so summaries of several lines may still be learned."""
    with_break, with_space = encoder.ids(["a\nb", "a b"])
    if with_break == with_space and sum("\n" in text for text in targets) > MAX_AFFECTED_ROWS * len(targets):
        log.warning("The backbone writes a space for each line break in a target. %s", _WRITERS)


def _letters(text: str) -> int:
    """Counts the letters and digits of any script."""
    return sum(unicodedata.category(character)[0] in "LN" for character in text)
