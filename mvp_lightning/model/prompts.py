"""The prompt bank: K prompts, stored end to end."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn

from mvp_lightning.model.attention import Attention
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.tokens import Tokens

Start = Literal["tokens", "gaussian", "mask"]
COMMON_TOKENS = 2000
FIRST_OFFSET_STD = 0.05


class PromptBank(nn.Module):
    """`offsets[0]` is the paper's V. Deep prompts have one more offset for each later layer."""

    def __init__(self, lengths: Sequence[int], dim: int, layers: range, deep: bool, start: Start) -> None:
        super().__init__()
        self.lengths, self.layers, self.deep, self.start = list(lengths), layers, deep, start
        self.offsets = nn.Parameter(torch.zeros(len(layers) if deep else 1, sum(lengths), dim))

    @torch.no_grad()
    def initialise(self, backbone: Backbone) -> None:
        first = self.offsets[0]
        if self.start == "mask":
            first.normal_(std=FIRST_OFFSET_STD)
            return
        states, rows = backbone.embed(common_tokens(backbone, len(first)))
        for layer in range(self.layers.start):
            states = backbone.layer(layer, states, Attention(rows))
        words = rows.pad(states)[:, -1]
        first.copy_(words if self.start == "tokens" else torch.randn_like(words) * words.std())

    def enter(self, mask_states: Tensor) -> Tensor:
        """The prompts as they enter their first layer, `(batch, prompt tokens, dim)`, from `(batch, dim)`."""
        if self.start == "mask":
            return mask_states[:, None] + self.offsets[0]
        return self.offsets[0].expand(len(mask_states), -1, -1)

    def offset(self, layer: int) -> Tensor | None:
        """What a deep prompt adds before a later layer, `(prompt tokens, dim)`."""
        return self.offsets[layer - self.layers.start] if self.deep and layer > self.layers.start else None


def common_tokens(backbone: Backbone, count: int) -> list[Tokens]:
    """Rows of the opening token and one random common word. Vocabularies list frequent tokens early."""
    tokenizer = backbone.tokenizer
    ordinary = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    words = (token for token in ordinary if _is_word(str(tokenizer.decode([token]))))
    common = torch.tensor(list(islice(words, COMMON_TOKENS)) or ordinary)
    opening = tokenizer.encode("")[:1]
    return [Tokens([*opening, token]) for token in common[torch.randint(len(common), (count,))].tolist()]


def _is_word(text: str) -> bool:
    return text.isascii() and text.strip().isalpha() and len(text.strip()) > 1
