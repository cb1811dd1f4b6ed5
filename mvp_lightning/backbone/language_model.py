"""A backbone that generates: the whole stock model, with its decoder and its language-model head."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedTokenizerBase

from mvp_lightning.backbone.adaptation import Adaptation, add_hooks, checkpointed
from mvp_lightning.backbone.backbone import Backbone, Traced
from mvp_lightning.backbone.ragged import send
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens


class LanguageModel(Backbone):
    """Its layers are those of the encoder, if it has one, and then those of the decoder."""

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(model, tokenizer, has_head=False)
        decoder = self.encoder if self.family.causal else model.get_decoder()
        self.decoder_start = 0 if self.family.causal else self.depth
        self.layers = [*self.layers[: self.decoder_start], *self.family.layers_of(decoder)]
        self.model, self.depth = model, len(self.layers)
        self.size = sum(weight.numel() for weight in model.parameters())
        model.generation_config = _only_tokens(model.generation_config, tokenizer)
        self.end_tokens: list[int] = model.generation_config.eos_token_id
        add_hooks(model, decoder, self.layers)
        self.requires_grad_(False).eval()

    @property
    def network(self) -> Any:
        return self.model

    @property
    def end_token(self) -> int:
        """The one of `end_tokens` that a target ends with. In a chat model it ends a turn."""
        return self.tokenizer.eos_token_id if self.tokenizer.eos_token_id in self.end_tokens else self.end_tokens[0]

    def as_encoder(self) -> Backbone:
        """A backbone on the same weights, as the other task kinds take them. Call it before a method is attached."""
        return Backbone(self.model, self.tokenizer, has_head=self.family.causal, stock=self.stock)

    def checkpoint_activations(self, enabled: bool = True) -> None:
        if enabled != self.checkpoints_activations:
            for layer in self.layers:
                forward: Any = layer.forward
                layer.forward = partial(checkpointed, forward) if enabled else forward.args[0]
        super().checkpoint_activations(enabled)

    def in_one_stack(self, layers: range) -> range:
        return range(layers.start, self.decoder_start) if layers.start < self.decoder_start else layers

    def block_outputs(self, layer: int) -> tuple[str, ...]:
        in_decoder = layer >= self.decoder_start and self.family.decoder_block_outputs
        return in_decoder or super().block_outputs(layer)

    def trace(self, batch: Sequence[Tokens]) -> Iterator[Traced]:
        ids = send(torch.tensor([row.ids for row in batch]), self.device)
        with (recorder := _Recorder()).applied():
            self.model(ids, use_cache=False, **{} if self.family.causal else {"decoder_input_ids": ids})
        return iter(recorder.traced)

    def save_files(self, folder: Path) -> None:
        super().save_files(folder)
        self.model.generation_config.save_pretrained(folder)

    def state_dict(self, *arguments: Any, prefix: str = "", **options: Any) -> Any:
        """A tensor with several names, such as a tied embedding, is there under the first."""
        state = super().state_dict(*arguments, prefix=prefix, **options)
        for alias in self._aliases(prefix):
            state.pop(alias, None)
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        state |= {alias: state[name] for alias, name in self._aliases(prefix).items() if name in state}
        super()._load_from_state_dict(state, prefix, *arguments)

    def _aliases(self, prefix: str) -> dict[str, str]:
        first: dict[int, str] = {}
        named = chain(self.named_parameters(remove_duplicate=False), self.named_buffers(remove_duplicate=False))
        pairs = ((prefix + name, first.setdefault(id(tensor), prefix + name)) for name, tensor in named)
        return {alias: name for alias, name in pairs if alias != name}


class _Recorder(Adaptation):
    def __init__(self) -> None:
        self.traced: list[Traced] = []

    def edit(self, layer: int, states: Tensor) -> Tensor:
        self.traced.append(Traced(states))
        return states

    def attended(self, layer: int, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        projections = (tensor.transpose(1, 2).flatten(2) for tensor in (keys, values))
        self.traced[-1] = Traced(self.traced[-1].states, *projections)
        return keys, values, mask


def _only_tokens(own: GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> GenerationConfig:
    """Keeps only the special tokens. A model's own beams, lengths and penalties would override settings unseen."""
    ends = tokenizer.eos_token_id if own.eos_token_id is None else own.eos_token_id
    if ends is None:
        raise MVPError("The model names no token that ends a text. Set eos_token_id in its config.")
    ends = [ends] if isinstance(ends, int) else list(ends)
    pad = ends[0] if own.pad_token_id is None else own.pad_token_id
    return GenerationConfig(
        eos_token_id=ends,
        pad_token_id=pad,
        decoder_start_token_id=pad if own.decoder_start_token_id is None else own.decoder_start_token_id,
        forced_bos_token_id=own.forced_bos_token_id,
        forced_eos_token_id=own.forced_eos_token_id,
    )
