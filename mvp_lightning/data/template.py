"""Templates: from texts to tokens, cutting the texts and never the template."""

import math
import re
from collections.abc import Hashable, Sequence, Sized
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from mvp_lightning.errors import MVPError
from mvp_lightning.files.tagged import Words, word_spans
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import Texts
from mvp_lightning.tokens import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from mvp_lightning.files.inputs import Inputs

MASK = "<mask>"
ANSWER_CUE = " Answer:"
_SENTINEL = "<extra_id_0>"
"""The token that T5 has in place of a mask token."""
MAX_WINDOWS = 64
"""The most sequences that one long text is read in."""
_SHORT_TEXT = 20_000
"""A text of up to this many characters is always tokenised whole."""
_MARGIN = 256
"""Cutting a text changes its last tokens, so it is cut at least this many tokens after the last one that is read."""
_MAX_TOKEN_LENGTH = 100
"""The characters that are searched for each token that is read. WordPiece makes one token of a word of any length."""
_MARKS = re.compile(r"(\s*\{[^{}]*\}|\s*<mask>)")


class Slot(NamedTuple):
    """The place of the text (0) or of its pair (1). Byte-level tokenizers need the space before it."""

    text: int
    space: str = ""


def parse_template(template: str, inputs: "Inputs") -> list[str | Slot]:
    """Split into fixed words, `MASK` and slots. A slot is named `text`, `text_pair`, or after its column."""
    names = dict(zip(SLOTS, range(len(inputs.fields)), strict=False))
    names |= {columns[0]: slot for slot, columns in enumerate(inputs.fields) if len(columns) == 1}
    parts: list[str | Slot] = []
    for piece in filter(None, _MARKS.split(template)):
        mark = piece.lstrip()
        if not _MARKS.fullmatch(piece):
            parts.append(piece)
        elif mark == MASK:
            parts.append(MASK)
        elif mark[1:-1] in names:
            parts.append(Slot(names[mark[1:-1]], piece.removesuffix(mark)))
        else:
            raise MVPError(f"The template names {mark}, but the fields are: {', '.join(names)}.")
    if sorted(part.text for part in parts if isinstance(part, Slot)) != list(range(len(inputs.fields))):
        slots = " and ".join(f"{{{name}}}" for name in SLOTS[: len(inputs.fields)])
        raise MVPError(f"The template {template!r} must hold {slots} exactly once.")
    if parts.count(MASK) > 1:
        raise MVPError(f"The template {template!r} may hold {MASK} only once.")
    return parts


def without_mask(parts: list[str | Slot]) -> list[str | Slot]:
    """For a model that answers with its next word: the template ends where the mask was, or else with a cue."""
    at = parts.index(MASK)
    if any(isinstance(part, Slot) for part in parts[at:]):
        return [*parts[:at], *parts[at + 1 :], ANSWER_CUE]
    return parts[:at]


def with_prefix(prefix: str, parts: list[str | Slot]) -> list[str | Slot]:
    """The space after the prefix is tokenised with what follows it. A prefix is plain words, with no marks."""
    words, first = prefix.rstrip(), parts[0]
    if not prefix:
        return parts
    if isinstance(first, Slot):
        return [words, Slot(first.text, prefix.removeprefix(words) + first.space), *parts[1:]]
    return [words, *parts] if first == MASK else [prefix + first, *parts[1:]]


class Encoder:
    """Tokenises rows for one task. A `<mask>` or `</s>` inside a user's text is ordinary text."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        inputs: "Inputs",
        template: str | None,
        max_length: int,
        causal: bool = False,
        prefix: str = "",
        windows: int | None = None,
    ) -> None:
        """`prefix` goes once in a row, after its opening special tokens. `windows` is the most that a row gets."""
        self.tokenizer, self.inputs, self.template, self.max_length = tokenizer, inputs, template, max_length
        self.causal, self.prefix, self.windows = causal, prefix, windows or 1
        self._mask_part: int | None = None
        self._second_part: int | None = None
        self._parts = self._bare_parts() if template is None else self._template_parts(template)
        self.slots = sorted(part for part in self._parts if isinstance(part, Slot))
        fixed = sum(len(part) for part in self._parts if isinstance(part, list))
        self.room = max_length - fixed
        """The most tokens of text in a row."""
        self.unknown_id: int = -1 if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        self._fixed_unknowns = sum(part.count(self.unknown_id) for part in self._parts if isinstance(part, list))
        if self.room < len(self.slots):
            raise MVPError(
                f"--data.max_length {max_length} leaves no room for text: template and special tokens take {fixed}."
            )

    @property
    def key(self) -> Hashable:
        """Encoders with the same key give the same tokens."""
        layout = repr(self._parts), self._mask_part, self._second_part
        return id(self.tokenizer), self.inputs.kind, *layout, self.max_length, self.causal, self.windows

    def __call__(self, rows: Sequence[Texts]) -> tuple[list[Tokens], list[bool]]:
        """The rows' tokens, and for each whether it was cut."""
        texts = self._text_ids(rows)
        return [self.fill(row) for row in texts], [sum(map(len, row)) > self.room for row in texts]

    def in_windows(self, rows: Sequence[Texts]) -> list[tuple[list[Tokens], bool]]:
        """Each row's windows, and whether it was cut even so. Its longer text is divided evenly among them."""
        windowed = []
        for row in self._text_ids(rows):
            read, count = self._reach(row)
            texts, at = [ids[:length] for ids, length in zip(row, read, strict=True)], read.index(max(read))
            parts = pairwise(read[at] * window // count for window in range(count + 1))
            windows = [self.fill([*texts[:at], texts[at][start:end], *texts[at + 1 :]]) for start, end in parts]
            windowed.append((windows, sum(read) < sum(map(len, row))))
        return windowed

    def shortened(self, text: str) -> str:
        """A start of the text that has more tokens than are read. Tokenising takes 200 bytes for each character."""
        task = self.inputs.task
        windows = MAX_WINDOWS if task.per_token and not task.generates else self.windows
        length, tokens = _SHORT_TEXT, self.room * windows + _MARGIN
        while length < min(len(text), tokens * _MAX_TOKEN_LENGTH) and len(self.ids([text[:length]])[0]) < tokens:
            length *= 2
        if length >= len(text):
            return text
        if isinstance(text, Words):  # A slice would be a plain string, which is split into other words.
            return Words.of([text[start : min(end, length)] for start, end in word_spans(text) if start < length])
        return text[:length]

    def has_unknown_text(self, sequences: Sequence[Tokens]) -> bool:
        """Whether a row holds the unknown token anywhere but in its template."""
        return any(sequence.ids.count(self.unknown_id) > self._fixed_unknowns for sequence in sequences)

    def _reach(self, texts: Sequence[Sized]) -> tuple[list[int], int]:
        """How many tokens of each text are read, and in how many windows."""
        read = [min(len(text), self._max_kept(texts)) for text in texts]
        at = max(range(len(texts)), key=lambda text: len(texts[text]))
        count = min(math.ceil(len(texts[at]) / max(read[at], 1)), self.windows) or 1
        read[at] = min(len(texts[at]), count * read[at])
        return read, count

    def _text_ids(self, rows: Sequence[Texts]) -> list[tuple[list[int], ...]]:
        columns = [self.ids([row[text] and space + row[text] for row in rows]) for text, space in self.slots]
        return list(zip(*columns, strict=True))

    @property
    def layout(self) -> str:
        """A key that is equal for two encoders of one tokenizer if they give the same tokens."""
        return repr((self.inputs.kind, self._parts, self._mask_part, self._second_part, self.max_length, self.windows))

    @property
    def limit(self) -> str:
        """The length that rows are cut to, in words for a notice."""
        return f"{self.max_length * self.windows} tokens"

    def pieces(self) -> list[dict[str, Any]]:
        """How a row is put together, for programs that tokenise without this package."""
        return [
            {"field": SLOTS[part.text], "prefix": part.space, "type": kind}
            if isinstance(part, Slot)
            else {"ids": part, "type": kind}
            for at, part in enumerate(self._parts)
            for kind in [int(self._second_part is not None and at >= self._second_part)]
        ]

    @property
    def mask_id(self) -> int | None:
        """The token that stands for the template's mask, if the rows have one."""
        return None if self._mask_part is None else self._parts[self._mask_part][0]

    def identity(self) -> str:
        """A key that is equal for two encoders if they give the same tokens for the same cells."""
        return repr((self.tokenizer.backend_tokenizer.to_str(), self.inputs, self.layout))

    def fill(self, texts: Sequence[list[int]]) -> Tokens:
        kept = self._max_kept(texts)
        pieces = [texts[part.text][:kept] if isinstance(part, Slot) else part for part in self._parts]
        mask_at, second_at = (sum(map(len, pieces[: part or 0])) for part in (self._mask_part, self._second_part))
        return Tokens([token for piece in pieces for token in piece], mask_at, second_at)

    def characters_kept(self, row: Texts, limit: int | None = None) -> list[int]:
        """How much of each text is within `limit` tokens. Default: within those that are read."""
        spaced = [space + self.shortened(row[text]) for text, space in self.slots]
        spans = self.tokenised(spaced, return_offsets_mapping=True)["offset_mapping"]
        reach = self._reach(spans)[0] if limit is None else [limit] * len(spans)
        return [
            len(row[text]) if len(own) <= read else max(own[read][0] - len(space), 0)
            for (text, space), own, read in zip(self.slots, spans, reach, strict=True)
        ]

    def _max_kept(self, texts: Sequence[Sized]) -> int:
        """The tokens that any one text keeps. The longer text gives way first."""
        shortest = min(map(len, texts)) if len(texts) > 1 else 0
        return max(self.room - shortest, self.room // 2)

    def start_of_last(self, texts: Sequence[list[int]]) -> int:
        """Where `fill` puts the last of some texts that need no cutting."""
        before = self._parts[: self._parts.index(self.slots[-1])]
        return sum(len(texts[part.text] if isinstance(part, Slot) else part) for part in before)

    def ids(self, texts: list[str]) -> list[list[int]]:
        return self.tokenised(texts)["input_ids"] if texts else []

    def tokenised(self, texts: list[str], **options: bool) -> Any:
        plain: dict[str, Any] = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(texts, **(plain | options))

    def _stock_parts(self, texts: int) -> list[list[int] | Slot]:
        """The tokenizer's own arrangement of special tokens, read off an example."""
        # As in `tokenised`. Another value would change the tokenizer under the threads that are using it.
        example = self.tokenizer(*["a"] * texts, split_special_tokens=True)
        if None not in example.sequence_ids():
            # GPT-2 adds none. Its first token soaks up attention, and so should not be a word of the text.
            mark = self.tokenizer.all_special_ids[:1]
            return [part for text in range(texts) for part in (mark, Slot(text))]
        types = example.get("token_type_ids") or [0] * len(example["input_ids"])
        parts: list[list[int] | Slot] = []
        for token, text, kind in zip(example["input_ids"], example.sequence_ids(), types, strict=True):
            if kind and self._second_part is None:
                self._second_part = len(parts)
            if text is None:
                parts.append([token])
            elif Slot(text) not in parts:
                parts.append(Slot(text))
        return parts

    def _bare_parts(self) -> list[list[int] | Slot]:
        stock = self._stock_parts(len(self.inputs.fields))
        at, written = stock.index(Slot(0)), with_prefix(self.prefix, [Slot(0)])
        if self._second_part is not None:
            self._second_part += len(written) - 1
        return [*stock[:at], *map(self._part, written), *stock[at + 1 :]]

    def _part(self, written: str | Slot) -> list[int] | Slot:
        return written if isinstance(written, Slot) else self.ids([written])[0]

    def _frame(self) -> tuple[list[list[int] | Slot], list[list[int] | Slot]]:
        """The special tokens that go before a template, and those that go after it."""
        at = (stock := self._stock_parts(1)).index(Slot(0))
        return stock[:at], [] if self.causal else stock[at + 1 :]

    def _template_parts(self, template: str) -> list[list[int] | Slot]:
        (parts, closing), written = self._frame(), parse_template(template, self.inputs)
        mask = self.tokenizer.mask_token_id
        mask = self.tokenizer.backend_tokenizer.token_to_id(_SENTINEL) if mask is None else mask
        if MASK in written and (self.causal or mask is None):
            written = without_mask(written)
        for part in with_prefix(self.prefix, written):
            if part == MASK:
                self._mask_part = len(parts)
                parts.append([mask])
            else:
                parts.append(self._part(part))
        return parts + closing
