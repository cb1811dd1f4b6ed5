"""A pretrained encoder, run one stock layer at a time on rows without padding."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import torch
import xxhash
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mvp_lightning.model.attention import Attention, Context, Projected
from mvp_lightning.model.families import family_of
from mvp_lightning.model.ragged import Ragged, send
from mvp_lightning.tokens import Tokens

_PROBE = "Unbelievably, the Café's 2 naïve owners  didn't mind."


class Backbone(nn.Module):
    """The encoder of a masked language model, frozen. States are `(tokens, dim)`, with rows end to end."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, has_head: bool) -> None:
        super().__init__()
        self.family = family_of(model.config)
        self.config, self.tokenizer, self.has_head = model.config, tokenizer, has_head
        self.dim: int = model.config.hidden_size
        self.depth: int = model.config.num_hidden_layers
        self.encoder = cast(PreTrainedModel, model.base_model)
        self.head_transform = nn.Sequential()
        self.word_bias = nn.Parameter(torch.zeros(model.config.vocab_size))
        if has_head:
            dense, norm = map(model.get_submodule, self.family.head_transform)
            self.head_transform = nn.Sequential(dense, nn.GELU(), norm)
            self.word_bias = model.get_output_embeddings().bias
        self.size = sum(weight.numel() for weight in self.encoder.parameters())
        self.requires_grad_(False).eval()

    @property
    def device(self) -> torch.device:
        return self.word_bias.device

    @property
    def layers(self) -> list[nn.Module]:
        return list(self.encoder.get_submodule(self.family.layers).children())

    def embed(self, batch: Sequence[Tokens]) -> tuple[Tensor, Ragged]:
        """The whole embedding layer, Eq. 1."""
        rows = Ragged([len(row.ids) for row in batch], self.device)
        ids = pad_sequence([torch.tensor(row.ids) for row in batch], True, self.config.pad_token_id or 0)
        second_at = torch.tensor([row.second_at or ids.shape[1] for row in batch])
        types = (torch.arange(ids.shape[1]) >= second_at[:, None]).long()
        embeddings = self.encoder.get_submodule("embeddings")
        return rows.unpad(embeddings(input_ids=send(ids, self.device), token_type_ids=send(types, self.device))), rows

    def layer(self, index: int, states: Tensor, attention: Attention, keep: list[Tensor] | None = None) -> Tensor:
        """Run one layer. The keys and values of `states` are appended to `keep`."""
        return self.layers[index](states[None], attention=attention, projections=[] if keep is None else keep)[0]

    def last_layer(
        self,
        states: Tensor,
        rows: Ragged,
        wanted: Tensor,
        contexts: Sequence[Context] = (),
    ) -> Tensor:
        """The final states of the tokens that `wanted` indexes. The others only give their keys and values."""
        chosen = torch.zeros(len(states), dtype=torch.bool).index_fill_(0, wanted.flatten(), True)
        counts = rows.count(chosen)
        asking, others = (states[send(part.nonzero()[:, 0], self.device)] for part in (chosen, ~chosen))
        context = Context.of(*self.last_keys_and_values(others), Ragged(rows.lengths - counts, self.device))
        final = self.layer(-1, asking, Attention(Ragged(counts, self.device), [context, *contexts]))
        return final[send((chosen.cumsum(0) - 1)[wanted], self.device)]

    def last_keys_and_values(self, states: Tensor) -> tuple[Tensor, Tensor]:
        projections: list[Tensor] = []
        with suppress(Projected):
            self.layers[-1](states[None], attention=None, projections=projections)
        return projections[0], projections[1]

    def word_output(self, word: str) -> tuple[Tensor, Tensor]:
        """The language-model head's row and bias for a word inside a sentence; for several tokens, their mean."""
        ids = self.tokenizer.encode(f" {word}", add_special_tokens=False)
        return self.encoder.get_input_embeddings().get_parameter("weight")[ids].mean(0), self.word_bias[ids].mean()

    def fingerprint(self) -> str:
        """Identifies the weights and the tokenizer. Take it in fp32, before a method alters the model."""
        digest = xxhash.xxh3_128()
        for _, weight in sorted(self.named_parameters()):
            digest.update(weight.detach().cpu().contiguous().numpy().data)
        tokenizer = [sorted(self.tokenizer.get_vocab().items()), self.tokenizer.encode(_PROBE)]
        digest.update(json.dumps(tokenizer).encode())
        return digest.hexdigest()
