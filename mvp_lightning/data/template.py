"""Templates: from texts to tokens, cutting the texts and never the template."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from mvp_lightning.data.inputs import SLOTS, Inputs, Texts
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MASK = "<mask>"
_MARKS = re.compile(r"(\s*\{[^{}]*\}|\s*<mask>)")


class Slot(NamedTuple):
    """The place of the text (0) or of its pair (1). Byte-level tokenizers need the space before it."""

    text: int
    space: str = ""


def parse_template(template: str, inputs: Inputs) -> list[str | Slot]:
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
        wanted = " and ".join(f"{{{name}}}" for name in SLOTS[: len(inputs.fields)])
        raise MVPError(f"The template {template!r} must hold {wanted} exactly once.")
    if parts.count(MASK) > 1:
        raise MVPError(f"The template {template!r} may hold {MASK} only once.")
    return parts


class Encoder:
    """Tokenises rows for one task. A `<mask>` or `</s>` inside a user's text is ordinary text."""

    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", inputs: Inputs, template: str | None, max_length: int
    ) -> None:
        self.tokenizer, self.inputs, self.template, self.max_length = tokenizer, inputs, template, max_length
        self._mask_part: int | None = None
        self._second_part: int | None = None
        self._parts = self._stock_parts(len(inputs.fields)) if template is None else self._template_parts(template)
        self._slots = sorted(part for part in self._parts if isinstance(part, Slot))
        fixed = sum(len(part) for part in self._parts if isinstance(part, list))
        self._room = max_length - fixed
        if self._room < len(self._slots):
            raise MVPError(
                f"--data.max_length {max_length} leaves no room for text: template and special tokens take {fixed}."
            )

    def __call__(self, rows: Sequence[Texts]) -> tuple[list[Tokens], list[bool]]:
        """The rows' tokens, and for each whether it was cut."""
        if not rows:
            return [], []
        columns = [self._ids([row[text] and space + row[text] for row in rows]) for text, space in self._slots]
        texts = list(zip(*columns, strict=True))
        return [self._fill(row) for row in texts], [sum(map(len, row)) > self._room for row in texts]

    def identity(self) -> str:
        """Equal for two encoders that give the same tokens."""
        vocabulary = self.tokenizer.backend_tokenizer.to_str()
        return repr((vocabulary, self.inputs, self._parts, self._mask_part, self._second_part, self.max_length))

    def _fill(self, texts: Sequence[list[int]]) -> Tokens:
        # The longer text gives way first.
        shortest = min(map(len, texts)) if len(texts) > 1 else 0
        kept = max(self._room - shortest, self._room // 2)
        pieces = [texts[part.text][:kept] if isinstance(part, Slot) else part for part in self._parts]
        mask_at, second_at = (sum(map(len, pieces[: part or 0])) for part in (self._mask_part, self._second_part))
        return Tokens([token for piece in pieces for token in piece], mask_at, second_at)

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def _stock_parts(self, texts: int) -> list[list[int] | Slot]:
        """The tokenizer's own arrangement of special tokens, read off an example."""
        example = self.tokenizer(*["a"] * texts)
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

    def _template_parts(self, template: str) -> list[list[int] | Slot]:
        stock = self._stock_parts(1)
        at = stock.index(Slot(0))
        parts = stock[:at]
        for part in parse_template(template, self.inputs):
            if part == MASK:
                if self.tokenizer.mask_token_id is None:
                    raise MVPError(f"The template holds {MASK}, but the backbone's tokenizer has no mask token.")
                self._mask_part = len(parts)
                parts.append([self.tokenizer.mask_token_id])
            else:
                parts.append(part if isinstance(part, Slot) else self._ids([part])[0])
        return parts + stock[at + 1 :]
