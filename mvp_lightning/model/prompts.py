"""The prompt bank: K prompts, stored end to end."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

Start = Literal["tokens", "gaussian", "mask"]
MAX_PROMPT_TOKENS = 4096
COMMON_TOKENS = 2000
FIRST_OFFSET_STD = 0.05
NORMALISED_SIZE = 0.3
"""About the median size of a state's elements in a model that normalises them, where the rates were chosen."""
_SAMPLE = "The shop opens at nine, but on most days the first people come in a little before noon and stay for lunch."


class PromptBank(nn.Module):
    """K prompts. `offsets[0]` is the paper's V, and deep prompts have one more offset for each later layer.

    Args:
        lengths: One length for each prompt.
        backbone: The one that they are for.
        layers: The layers that they go through. Default: all.
        deep: Add a learned offset before each of those layers.
        start: What `initialise` starts them as: random common tokens, Gaussian noise, or each row's mask token.
    """

    scales: Tensor | None
    """Where layers do not normalise their outputs, states grow with depth. Offsets are then in units of their size."""

    def __init__(
        self,
        lengths: Sequence[int],
        backbone: Backbone,
        layers: range | None = None,
        deep: bool = False,
        start: Start = "tokens",
    ) -> None:
        super().__init__()
        layers = layers or backbone.in_one_stack(range(backbone.depth))
        self.lengths, self.layers, self.deep, self.start = list(lengths), layers, deep, start
        self.offsets = nn.Parameter(torch.zeros(len(layers) if deep else 1, sum(lengths), backbone.dim))
        self.register_buffer("scales", torch.ones(len(self.offsets)) if backbone.family.has_growing_states else None)

    @staticmethod
    def check(lengths: Sequence[int]) -> None:
        """Refuse lengths that no bank can have. A method calls this in its constructor, so that it fails early."""
        if not lengths or min(lengths) < 1 or sum(lengths) > MAX_PROMPT_TOKENS:
            raise MVPError(
                f"Prompt lengths must each be at least 1, and at most {MAX_PROMPT_TOKENS} in all, not {list(lengths)}."
            )

    @torch.no_grad()
    def initialise(self, backbone: Backbone) -> None:
        first = self.offsets[0]
        if self.scales is not None:
            self.scales.copy_(state_scales(backbone)[self.layers.start :][: len(self.scales)])
        if self.start == "mask":
            first.normal_(std=FIRST_OFFSET_STD)
            return
        layers = backbone.trace(common_tokens(backbone, len(first)))
        states = next(islice(layers, self.layers.start, None)).states
        words = states[:, -1] / (1 if self.scales is None else self.scales[0])
        first.copy_(words if self.start == "tokens" else torch.randn_like(words) * words.std())

    @property
    def is_at_input(self) -> bool:
        """Whether the prompts enter where the embeddings of words would."""
        return self.layers.start == 0 and self.start != "mask"

    def prompts(self) -> Sequence[Tensor]:
        """Return each prompt as it enters its first layer, `(length, dim)`, without any mask token's state."""
        return self._scaled(0).split(self.lengths)

    def enter(self, mask_states: Tensor) -> Tensor:
        """Return the prompts as they enter their first layer, `(batch, prompt tokens, dim)`, from `(batch, dim)`."""
        if self.start == "mask":
            return mask_states[:, None] + self._scaled(0)
        return self._scaled(0).expand(mask_states.shape[0], -1, -1)

    def shifts(self, layer: int) -> bool:
        return self.deep and layer > self.layers.start

    def offset(self, layer: int) -> Tensor:
        """Return what is added to the prompts before a layer, after they have entered, `(prompt tokens, dim)`."""
        return self._scaled(layer - self.layers.start) if self.shifts(layer) else torch.zeros_like(self.offsets[0])

    def _scaled(self, index: int) -> Tensor:
        return self.offsets[index] if self.scales is None else self.offsets[index] * self.scales[index]


@torch.no_grad()
def state_scales(backbone: Backbone) -> Tensor:
    """Return, for each layer, how many times larger its input is than in a model that normalises its states."""
    layers = backbone.trace([Tokens(backbone.tokenizer.encode(_SAMPLE)[: backbone.family.positions])])
    return torch.stack([layer.states.abs().median() for layer in layers]) / NORMALISED_SIZE


def common_tokens(backbone: Backbone, count: int) -> list[Tokens]:
    """Return rows of the opening token and one random common word. Vocabularies list frequent tokens early."""
    tokenizer, ordinary = backbone.tokenizer, ordinary_tokens(backbone)
    words = (token for token in ordinary if _is_word(str(tokenizer.decode([token]))))
    common = torch.tensor(list(islice(words, COMMON_TOKENS)) or ordinary)
    return one_word_rows(backbone, common[torch.randint(len(common), (count,))].tolist())


def ordinary_tokens(backbone: Backbone) -> list[int]:
    """Return the vocabulary without its special tokens."""
    return sorted(set(backbone.tokenizer.get_vocab().values()) - set(backbone.tokenizer.all_special_ids))


def one_word_rows(backbone: Backbone, tokens: Sequence[int]) -> list[Tokens]:
    """Return for each token a row of the opening token and that one."""
    opening = backbone.tokenizer.encode("")[:1] or backbone.tokenizer.all_special_ids[:1]
    return [Tokens([*opening, token]) for token in tokens]


def _is_word(text: str) -> bool:
    return text.isascii() and text.strip().isalpha() and len(text.strip()) > 1
