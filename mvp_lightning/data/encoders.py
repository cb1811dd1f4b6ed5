"""The encoder that a task's settings call for. That of a generation task also knows chat templates and targets."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mvp_lightning.data.template import MASK, Encoder, Slot, parse_template, with_prefix
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import Texts
from mvp_lightning.tokens import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from mvp_lightning.backbone.backbone import Backbone

MESSAGE = "{text}"
"""Where a chat template takes the user's message."""


def encoder_of(backbone: "Backbone", settings: Any) -> Encoder:
    """The encoder of a task. `settings` are a run's data options, or a pack's manifest."""
    layout = (settings.template, int(settings.max_length or 0), backbone.family.causal, settings.text_prefix or "")
    if settings.task_class.generates:
        return GenerationEncoder(backbone, settings, *layout)
    return Encoder(backbone.tokenizer, settings.inputs, *layout, settings.windows)


def own_chat_template(tokenizer: "PreTrainedTokenizerBase") -> str | None:
    """The tokenizer's chat template for one turn, rendered. A pack stores that, since some hold the day's date."""
    if not tokenizer.chat_template:
        return None
    turn = [{"role": "user", "content": MESSAGE}]
    return str(tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, enable_thinking=False))


def plain_chat_template(tokenizer: "PreTrainedTokenizerBase") -> str:
    """The template for a decoder that has none: a blank line tells it where a source ends."""
    opening = tokenizer.bos_token if tokenizer.encode("")[:1] == [tokenizer.bos_token_id] else ""
    return f"{opening}{MESSAGE}\n\n"


class GenerationEncoder(Encoder):
    """A source gets just the tokens that the stock model would be given."""

    def __init__(self, backbone: Any, settings: Any, template: str | None, *layout: Any) -> None:
        self.chat_template, self.max_new_tokens = settings.chat_template, settings.max_new_tokens
        template = template or "\n\n".join(f"{{{slot}}}" for slot in SLOTS[: len(settings.inputs.fields)])
        super().__init__(backbone.tokenizer, settings.inputs, template, *layout)
        self._written = with_prefix(self.prefix, parse_template(template, self.inputs))
        ending = (self.chat_template or MESSAGE).replace(MESSAGE, template)[-1]
        self._space = " " if self.causal and not ending.isspace() else ""
        self._opening = [] if self.causal else self._special_tokens()[0]
        self._end: int = backbone.end_token

    def __call__(self, rows: Sequence[Texts]) -> tuple[list[Tokens], list[bool]]:
        """A row that fits is tokenised whole, since a token may span the edge between a text and the template."""
        if MASK in self._written:
            return super().__call__(rows)
        filled = [
            "".join(part.space + row[part.text] if isinstance(part, Slot) else part for part in self._written)
            for row in rows
        ]
        before, after = self._around
        encoded = [(Tokens([*before, *ids, *after]), False) for ids in self.ids(filled)]
        long = [at for at, (row, _) in enumerate(encoded) if len(row.ids) > self.max_length]
        for at, tokens, cut in zip(long, *super().__call__([rows[at] for at in long]), strict=True):
            encoded[at] = tokens, cut
        return [tokens for tokens, _ in encoded], [cut for _, cut in encoded]

    def target_ids(self, text: str) -> tuple[list[int], bool]:
        """A target's tokens, and whether they were cut. A cut target has no end token, or it would teach stopping."""
        ids = [*self._opening, *self.ids([self._space + text])[0], self._end]
        return ids[: self.max_new_tokens], len(ids) > self.max_new_tokens

    @property
    def layout(self) -> str:
        return repr((super().layout, self._space, self._end, self.max_new_tokens))

    @property
    def limit(self) -> str:
        return f"{super().limit}, or to {self.max_new_tokens} in the target"

    def _frame(self) -> tuple[list[list[int] | Slot], list[list[int] | Slot]]:
        return [self._around[0]], [self._around[1]]

    @cached_property
    def _around(self) -> tuple[list[int], list[int]]:
        """The tokens before and after the filled template."""
        if not self.chat_template:
            opening, closing = self._special_tokens()
            return opening, [] if self.causal else closing
        # A copy, since the tokenizer itself is set to take special tokens for text, and other threads may be using it.
        own = self.tokenizer.backend_tokenizer
        copy = type(own).from_str(own.to_str())
        copy.no_truncation(), copy.no_padding()
        before, after = (copy.encode(part, add_special_tokens=False).ids for part in self.chat_template.split(MESSAGE))
        return before, after

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after a text."""
        example = self.tokenizer("a", split_special_tokens=True)
        own = [at for at, text in enumerate(example.sequence_ids()) if text is not None]
        return example["input_ids"][: own[0]], example["input_ids"][own[-1] + 1 :]
