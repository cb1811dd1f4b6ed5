"""A pretrained model, run one stock layer at a time on rows without padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.pytorch_utils import Conv1D

from mvp_lightning.backbone.as_loaded import AsLoaded
from mvp_lightning.backbone.attention import Attends, Attention, Call, Projected
from mvp_lightning.backbone.families import StockFamily, family_of
from mvp_lightning.backbone.fingerprint import fingerprint
from mvp_lightning.backbone.precision import KEEPS_ANSWERS, MIN_WIDTH, best_dtype
from mvp_lightning.backbone.quantised import quantised_layers
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.backbone.stock import StockLayers
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

_QUERY_AND_VALUE_NAMES = {
    *("query", "value", "q", "v", "q_proj", "v_proj", "query_proj", "value_proj", "q_lin", "v_lin"),
    *("query_key_value", "qkv_proj", "Wqkv", "c_attn", "in_proj"),
}


class Traced(NamedTuple):
    """What enters a layer, and the keys and values that it makes. Each is `(rows, tokens, width)`.

    A model with no family does not show its keys and values.
    """

    states: Tensor
    keys: Tensor | None = None
    values: Tensor | None = None


class Backbone(nn.Module):
    """A model's stack of layers, frozen. States are `(tokens, dim)`, with rows end to end."""

    word_rows: Tensor | None
    """The language-model head's rows, where they are not the input embeddings."""
    dialect: nn.Module | None
    """Edits the states that enter each layer, whichever pack they are for."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        has_head: bool,
        stock: StockLayers | None = None,
    ) -> None:
        """`stock` is that of another backbone on the same model, if there is one."""
        super().__init__()
        self.family = family_of(model.config)
        self.config, self.tokenizer, self.has_head = model.config, tokenizer, has_head
        self.encoder: Any = self.family.encoder(model)
        self.stock = stock
        """Runs the layers of a model that has no family."""
        if stock is None and isinstance(self.family, StockFamily):
            self.stock = StockLayers(self.family, self.encoder)
        self.layers = self.stock.layers if self.stock else self.family.layers_of(self.encoder)
        self.dim: int = self.family.config.hidden_size
        self.checkpoints_activations = False
        self.fused_layers: dict[int, Any] = {}
        """Faster forms of some layers, by their index. Each says which states it `accepts`."""
        self.as_loaded = [] if self.stock else [AsLoaded(layer) for layer in self.layers]
        """Tells a fused layer whether it still computes what the stock one would."""
        self.depth = self._encoder_depth = len(self.layers)
        self.head_transform, self.dialect = nn.Sequential(), None
        self.word_bias = nn.Parameter(torch.zeros(self.family.config.vocab_size, device=model.device))
        if has_head and self.family.head_transform:
            dense, norm = map(model.get_submodule, self.family.head_transform)
            self.head_transform = nn.Sequential(dense, nn.GELU(), norm)
            if (bias := model.get_output_embeddings().bias) is not None:
                self.word_bias = bias
        is_untied = self.family.causal and has_head and not getattr(model.config, "tie_word_embeddings", False)
        self.register_buffer("word_rows", model.get_output_embeddings().weight.detach() if is_untied else None)
        self.size = sum(weight.numel() for weight in self.encoder.parameters())
        self.requires_grad_(False).eval()

    def drop_head(self) -> None:
        """Makes this the backbone that the same model gives when it is loaded without its language-model head."""
        self.has_head, self.head_transform, self.word_rows = False, nn.Sequential(), None
        self.word_bias = nn.Parameter(torch.zeros_like(self.word_bias), requires_grad=False)

    def checkpoint_activations(self, enabled: bool = True) -> None:
        """Keeps only each layer's input for the backward pass, which then runs the layer again."""
        self.checkpoints_activations = enabled

    def own_trained_weights(self) -> None:
        """Gives each weight that a method has unfrozen or added memory of its own, in the format of the states."""
        if any(weight.requires_grad for layer in quantised_layers(self) for weight in layer.parameters(recurse=False)):
            self.require_plain_weights()
        for weight in self.network.parameters():
            if weight.requires_grad:
                weight.data = weight.data.to(self.dtype, copy=True)

    def require_plain_weights(self) -> None:
        """Refuses a quantised model, for a method that trains the model's own weights."""
        if quantised_layers(self):
            raise MVPError("A quantised backbone's own weights cannot be trained. Use method/steered or method/lora.")

    def lora_targets(self, named: Sequence[str] | None = None) -> list[str]:
        """Checks the names of the layers that LoRA is to adapt. The default is the query and value projections.

        In a model with no family whose layers have none of the usual names, it is all linear layers.
        """
        inside = {module for layer in self.layers for module in layer.modules()}
        paths = [
            path
            for path, module in self.network.named_modules()
            if module in inside and isinstance(module, nn.Linear | Conv1D)
        ]
        names = {path.rpartition(".")[2] for path in paths}
        for name in named or ():
            if not any(f".{path}".endswith(f".{name}") for path in paths):
                raise MVPError(
                    f"--model.method.targets names '{name}', but the backbone's linear layers are: "
                    f"{', '.join(sorted(names))}."
                )
        usual = sorted(names & _QUERY_AND_VALUE_NAMES or names) if self.stock else self.family.query_and_value
        return list(named or usual)

    @property
    def network(self) -> Any:
        """All of the model that runs."""
        return self.encoder

    @property
    def device(self) -> torch.device:
        return self.word_bias.device

    @property
    def dtype(self) -> torch.dtype:
        """The format of the states between layers: fp32, under autocast too, unless the model was cast as a whole."""
        return self.word_bias.dtype

    def default_dtype(self, device: torch.device) -> torch.dtype:
        """The format of a prediction's products: the device's fastest if that keeps the answers, and otherwise fp32."""
        dtype = best_dtype(device)
        keeps_answers = self.config.model_type in KEEPS_ANSWERS.get(dtype, ())
        return dtype if keeps_answers and self.dim >= MIN_WIDTH else torch.float32

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Turns off gradients and dropout, for states that are used many times."""
        training = [module for module in self.modules() if module.training]
        try:
            for module in training:
                module.training = False
            with torch.no_grad():
                yield
        finally:
            for module in training:
                module.training = True

    @property
    def is_trained(self) -> bool:
        return any(weight.requires_grad for weight in self.network.parameters())

    def in_one_stack(self, layers: range) -> range:
        """The first of these layers that lie in one stack, which is as far as a token can go."""
        return layers

    def block_outputs(self, layer: int) -> tuple[str, ...]:
        """The paths, in a layer, of the last products of its two blocks."""
        if isinstance(self.family, StockFamily):
            raise self.family.refusal("Adapters need")
        return self.family.block_outputs

    def embed(self, batch: Sequence[Tokens]) -> tuple[Tensor, Ragged]:
        """Runs the whole embedding layer, Eq. 1."""
        rows = Ragged([len(row.ids) for row in batch], self.device)
        longest = max(len(row.ids) for row in batch)
        ids = torch.tensor([[*row.ids, *[0] * (longest - len(row.ids))] for row in batch])
        second_at = torch.tensor([row.second_at or longest for row in batch])
        types = (torch.arange(longest) >= second_at[:, None]).long()
        ids, types = send(ids, self.device), send(types, self.device)
        padded = self.stock.embed(ids, types, rows.mask) if self.stock else self.family.embed(self.encoder, ids, types)
        return rows.unpad(padded), rows

    def anchors(self, batch: Sequence[Tokens]) -> Tensor:
        """The places, `(batch, 2)` on the host, of the token that stands for each row, and of its mask token."""
        summary_at = [self.family.summary_at % len(row.ids) for row in batch]
        return torch.tensor([summary_at, summary_at if self.family.causal else [row.mask_at for row in batch]]).T

    def layer(self, index: int, states: Tensor, attention: Attends, keep: list[Tensor] | None = None) -> Tensor:
        """Run one layer, and after the last any final norm. The keys and values of `states` are appended to `keep`."""
        states = self.dialect(index, states) if self.dialect else states
        if self.checkpoints_activations and torch.is_grad_enabled():
            run = partial(self._layer, index, attention, keep is not None)
            states, *projections = checkpoint(run, states, use_reentrant=False)
        else:
            states, *projections = self._layer(index, attention, keep is not None, states)
        if keep is not None:
            keep.extend(projections)
        return states

    def _layer(self, index: int, attention: Attends, keeps: bool, states: Tensor) -> tuple[Tensor, ...]:
        """Returns the layer's output, and if it `keeps` them, the keys and values."""
        if self.stock:
            return (self.stock.run(index, states, attention),)
        layer, family = self.layers[index], self.family
        bias = family.bias(self.encoder, layer)
        if bias and self.checkpoints_activations and self.is_trained:
            bias = partial(bias)  # It equals no other, so its mask is not reused, and a second run repeats the first.
        call, fused = Call(attention, bias, []), self.fused_layers.get(index)
        try:
            if fused and fused.accepts(states):
                states = fused(states, call)
            else:  # The gradient of `[0]` would be a copy.
                states = family.run(self.encoder, layer, states[None], attention.positions, call).squeeze(0)
        except Projected:
            return states, *call.projections
        if not call.projections:  # The rows would have attended to each other.
            raise MVPError(f"This release of transformers cannot run '{self.config.model_type}' here. Upgrade it.")
        if family.final_norm and index == self._encoder_depth - 1:
            states = self.encoder.get_submodule(family.final_norm)(states)
        return (states, *call.projections) if keeps else (states,)

    def final_states(self, batch: Sequence[Tokens]) -> tuple[Tensor, Ragged]:
        """The plain encoder's output, `(tokens, dim)`, and its rows."""
        states, rows = self.embed(batch)
        attention = Attention(rows)
        for layer in range(self._encoder_depth):
            states = self.layer(layer, states, attention)
        return states, rows

    def mean_states(self, batch: Sequence[Tokens]) -> Tensor:
        """The mean of each row's final states, `(batch, dim)`: a sentence encoder's embedding."""
        states, rows = self.final_states(batch)
        return rows.mean(states)

    def trace(self, batch: Sequence[Tokens]) -> Iterator[Traced]:
        """Yields what enters each layer in turn. The rows must be equally long."""
        states, rows = self.embed(batch)
        attention = Attention(rows)
        for layer in range(self.depth):
            entering, projections = states, list[Tensor]()
            states = self.layer(layer, states, attention, projections)
            yield Traced(*map(rows.pad, (entering, *projections)))

    def save_files(self, folder: Path) -> None:
        """Saves the config and the tokenizer, and not the weights."""
        self.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def word_output(self, word: str) -> tuple[Tensor, Tensor]:
        """The language-model head's row and bias for a word inside a sentence; for several tokens, their mean."""
        ids = self.tokenizer.encode(f" {word}", add_special_tokens=False) or [self.tokenizer.unk_token_id or 0]
        rows = self.encoder.get_input_embeddings().weight if self.word_rows is None else self.word_rows
        return rows[ids].to(self.dtype).mean(0), self.word_bias[ids].mean()

    def fingerprint(self) -> str:
        """Identifies the weights, the tokenizer and the config. Take it before a method alters the model."""
        return fingerprint(self)
