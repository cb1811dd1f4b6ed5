"""A pretrained model, run one stock layer at a time on rows without padding."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mvp_lightning.backbone.attention import Attends, Attention, Call, Projected
from mvp_lightning.backbone.families import family_of
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

_PROBE = "Unbelievably, the Café's 2 naïve owners  didn't mind."


class Traced(NamedTuple):
    """What enters a layer, and the keys and values that it makes. Each is `(rows, tokens, width)`."""

    states: Tensor
    keys: Tensor
    values: Tensor


class Backbone(nn.Module):
    """A model's stack of layers, frozen. States are `(tokens, dim)`, with rows end to end."""

    word_rows: Tensor | None
    """The language-model head's rows, where they are not the input embeddings."""
    dialect: nn.Module | None
    """Edits the states that enter each layer, whichever pack they are for."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, has_head: bool) -> None:
        super().__init__()
        self.family = family_of(model.config)
        self.config, self.tokenizer, self.has_head = model.config, tokenizer, has_head
        self.encoder: Any = self.family.encoder(model)
        self.layers = list(self.encoder.get_submodule(self.family.layers).children())
        self.dim: int = model.config.hidden_size
        self.depth = self._encoder_depth = len(self.layers)
        self.head_transform, self.dialect = nn.Sequential(), None
        self.word_bias = nn.Parameter(torch.zeros(model.config.vocab_size))
        if has_head and self.family.head_transform:
            dense, norm = map(model.get_submodule, self.family.head_transform)
            self.head_transform = nn.Sequential(dense, nn.GELU(), norm)
            if (bias := model.get_output_embeddings().bias) is not None:
                self.word_bias = bias
        is_untied = self.family.causal and has_head and not model.config.tie_word_embeddings
        self.register_buffer("word_rows", model.get_output_embeddings().weight.detach() if is_untied else None)
        self.size = sum(weight.numel() for weight in self.encoder.parameters())
        self.requires_grad_(False).eval()

    @property
    def network(self) -> Any:
        """All of the model that runs."""
        return self.encoder

    @property
    def device(self) -> torch.device:
        return self.word_bias.device

    @property
    def dtype(self) -> torch.dtype:
        """That of the states between layers: fp32, under autocast too, unless the model was cast as a whole."""
        return self.word_bias.dtype

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """No gradients and no dropout, for states that are used many times."""
        training = self.training
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            self.train(training)

    @property
    def is_trained(self) -> bool:
        return any(weight.requires_grad for weight in self.network.parameters())

    def in_one_stack(self, layers: range) -> range:
        """As many of these layers as a token can go through."""
        return layers

    def block_outputs(self, layer: int) -> tuple[str, ...]:
        return self.family.block_outputs

    def embed(self, batch: Sequence[Tokens]) -> tuple[Tensor, Ragged]:
        """The whole embedding layer, Eq. 1."""
        rows = Ragged([len(row.ids) for row in batch], self.device)
        longest = max(len(row.ids) for row in batch)
        ids = torch.tensor([[*row.ids, *[0] * (longest - len(row.ids))] for row in batch])
        second_at = torch.tensor([row.second_at or longest for row in batch])
        types = (torch.arange(longest) >= second_at[:, None]).long()
        return rows.unpad(self.family.embed(self.encoder, send(ids, self.device), send(types, self.device))), rows

    def anchors(self, batch: Sequence[Tokens]) -> Tensor:
        """`(batch, 2)`, on the host: where in each row is the token that stands for it, and where its mask."""
        summary_at = [self.family.summary_at % len(row.ids) for row in batch]
        return torch.tensor([summary_at, summary_at if self.family.causal else [row.mask_at for row in batch]]).T

    def layer(self, index: int, states: Tensor, attention: Attends, keep: list[Tensor] | None = None) -> Tensor:
        """Run one layer, and after the last any final norm. The keys and values of `states` are appended to `keep`."""
        layer, family = self.layers[index], self.family
        states = self.dialect(index, states) if self.dialect else states
        call = Call(attention, family.bias(self.encoder, layer), [] if keep is None else keep)
        try:
            # The gradient of `[0]` would be a copy.
            states = family.run(self.encoder, layer, states[None], attention.positions, call).squeeze(0)
        except Projected:
            return states
        if not call.projections:  # The rows would have attended to each other.
            raise MVPError(f"This release of transformers cannot run '{self.config.model_type}' here. Upgrade it.")
        if family.final_norm and index == self._encoder_depth - 1:
            return self.encoder.get_submodule(family.final_norm)(states)
        return states

    def mean_states(self, batch: Sequence[Tokens]) -> Tensor:
        """The mean of each row's final states, `(batch, dim)`: a sentence encoder's embedding."""
        states, rows = self.embed(batch)
        attention = Attention(rows)
        for layer in range(self.depth):
            states = self.layer(layer, states, attention)
        return rows.mean(states)

    def trace(self, batch: Sequence[Tokens]) -> Iterator[Traced]:
        """For each layer in turn, on rows of equal length."""
        states, rows = self.embed(batch)
        attention = Attention(rows)
        for layer in range(self.depth):
            entering, projections = states, list[Tensor]()
            states = self.layer(layer, states, attention, projections)
            yield Traced(*map(rows.pad, (entering, *projections)))

    def save_files(self, folder: Path) -> None:
        """All but the weights."""
        self.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def word_output(self, word: str) -> tuple[Tensor, Tensor]:
        """The language-model head's row and bias for a word inside a sentence; for several tokens, their mean."""
        ids = self.tokenizer.encode(f" {word}", add_special_tokens=False) or [self.tokenizer.unk_token_id or 0]
        rows = self.encoder.get_input_embeddings().weight if self.word_rows is None else self.word_rows
        return rows[ids].mean(0), self.word_bias[ids].mean()

    def fingerprint(self) -> str:
        """Identifies the weights and the tokenizer. Take it in fp32, before a method alters the model."""
        digest = xxhash.xxh3_128()
        for _, weight in sorted(self.named_parameters()):
            digest.update(weight.detach().cpu().contiguous().numpy().data)
        tokenizer = [sorted(self.tokenizer.get_vocab().items()), self.tokenizer.encode(_PROBE)]
        digest.update(json.dumps(tokenizer).encode())
        return digest.hexdigest()
