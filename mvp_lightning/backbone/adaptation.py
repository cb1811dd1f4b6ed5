"""How a method acts on a stock model's own `forward`, which `generate` calls.

The hooks stay on the model, and ask a context variable what to do. So threads can generate for different packs at once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask


class Adaptation:
    """A method's changes for one batch. This base class changes nothing. States are padded: `(rows, tokens, dim)`."""

    entered: int | None = None
    """The layer that is running, until its self-attention has."""

    def edit(self, layer: int, states: Tensor) -> Tensor:
        """Returns the states as they are to enter a layer."""
        return states

    def attended(self, layer: int, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what a layer's self-attention reads. Further keys go last.

        Keys and values are `(rows, heads, keys, head dim)`. The mask is `(rows, 1, queries, keys)`, true where seen.
        """
        return keys, values, mask

    def read(self, states: Tensor) -> Tensor:
        """Maps the decoder's final states to those that the language-model head is to read."""
        return states

    def mix(self, logits: Tensor) -> Tensor:
        return logits

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Adaptation | None] = ContextVar("adaptation", default=None)
_WANTS_MAPS = "wants_attention_maps"


def add_hooks(model: nn.Module, decoder: nn.Module, layers: Sequence[nn.Module]) -> None:
    for index, layer in enumerate(layers):
        layer.register_forward_pre_hook(partial(_before_layer, index), with_kwargs=True)
    decoder.register_forward_hook(_after_decoder)
    model.register_forward_hook(_after_model)


def _before_layer(index: int, layer: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if not (adaptation := _current.get()):
        return None
    adaptation.entered = index
    if arguments:
        return (adaptation.edit(index, arguments[0]), *arguments[1:]), options
    return arguments, options | {"hidden_states": adaptation.edit(index, options["hidden_states"])}


def checkpointed(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls a layer's `forward` so that the backward pass runs it again, under the same adaptation."""
    if not (adaptation := _current.get()) or not torch.is_grad_enabled():
        return forward(*arguments, **options)
    layer = adaptation.entered

    def adapted(*arguments: Any) -> Any:
        adaptation.entered = layer
        with adaptation.applied():
            return forward(*arguments, **options)

    return checkpoint(adapted, *arguments, use_reentrant=False)


def _after_decoder(decoder: nn.Module, arguments: Any, output: Any) -> None:
    if adaptation := _current.get():
        output.last_hidden_state = adaptation.read(output.last_hidden_state)


def _after_model(model: nn.Module, arguments: Any, output: Any) -> None:
    if adaptation := _current.get():
        output.logits = adaptation.mix(output.logits)


def stock_attention(module: nn.Module, query: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any) -> Any:
    if (adaptation := _current.get()) and (layer := adaptation.entered) is not None:
        adaptation.entered = None  # Cross-attention comes second.
        keys, values, mask = adaptation.attended(layer, keys, values, mask)
        if (bias := options.get("position_bias")) is not None and bias.shape[3] < keys.shape[2]:
            options["position_bias"] = F.pad(bias, (0, keys.shape[2] - bias.shape[3]))
    if (bias := options.get("position_bias")) is not None:  # CUDA's fused kernels need a last stride of 1.
        options["position_bias"] = bias.contiguous()
    if options.get("output_attentions") or options.get(_WANTS_MAPS):
        return _with_weights(query, keys, values, mask, options)
    return sdpa_attention_forward(module, query, keys, values, mask, **options)


def pass_on_request_for_maps(model: nn.Module, arguments: Any, options: dict[str, Any]) -> Any:
    """A forward pre-hook for a model that does not hand `output_attentions` to its attention function."""
    return (arguments, options | {_WANTS_MAPS: True}) if options.get("output_attentions") else None


def _with_weights(query: Tensor, keys: Tensor, values: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    """Attends in plain steps and also returns the attention maps, which the fused kernels never make."""
    keys, values = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], 1) for tensor in (keys, values))
    scores = query @ keys.mT * options["scaling"]
    if options.get("position_bias") is not None:
        scores = scores + options["position_bias"]
    if mask is not None:
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min) if mask.dtype == torch.bool else scores + mask
    weights = F.dropout(scores.softmax(-1), options["dropout"])
    return (weights @ values).transpose(1, 2).contiguous(), weights


def stock_mask(*arguments: Any, **options: Any) -> Any:
    """Makes the mask even if it hides nothing: an adaptation may change it, and checking would wait for a GPU."""
    options.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    return sdpa_mask(*arguments, **options)
