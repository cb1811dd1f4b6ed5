"""Runs a model that has no family one layer at a time, through the model's own `forward`.

For each layer the model is called on dummy tokens. The layers below hand their input on, that layer is given the real
states, and the call is left as soon as its output is known. So the model makes the masks and positions itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.attention import Attends, Attention, SideBySide, without_cudnn
from mvp_lightning.backbone.families import StockFamily
from mvp_lightning.backbone.ragged import send
from mvp_lightning.errors import first_line

LayerCall = Callable[[nn.Module, Callable[..., Any], list[Any], dict[str, Any]], Any]
"""Stands in for a layer's call. It gets the layer, its own `forward`, and the arguments."""
_layer_call: ContextVar[LayerCall | None] = ContextVar("layer_call", default=None)
_DUMMY_TOKEN = 5
"""Any token will do, except the padding token, which is among the first few where it matters."""


class _Reached(Exception):  # noqa: N818 (control flow, not an error)
    """Leaves the model's `forward` with the states that enter a layer."""


@dataclass(frozen=True)
class Mode:
    """Two slower ways of running, which some models need."""

    runs_first_layer: bool = False
    """True if the first layer makes something that the others use, as the position bias of T5's relatives."""
    avoids_padding: bool = False
    """True if tokens are affected by masked padding, as through a convolution. Rows then run apart, by length."""


MODES = (Mode(), Mode(runs_first_layer=True), Mode(avoids_padding=True), Mode(True, True))
"""The quickest first. A backbone takes the first one that gives the stock model's outputs."""


class StockLayers:
    """The layers of an encoder or a decoder, found by running it once."""

    def __init__(self, family: StockFamily, network: Any) -> None:
        self.family, self.network, self.mode = family, network, MODES[0]
        for layer in family.layers_of(network):
            if getattr(layer.forward, "func", None) is not _redirected:
                layer.forward = partial(_redirected, layer, layer.forward)
        self.layers: list[nn.Module] = []
        """In the order of their calls. A layer whose weights are shared, as in ALBERT, is there once for each."""
        self._extra_outputs: int | None = None
        """How many values a layer returns after its states, if it returns a tuple."""
        ids = torch.full((1, min(24, family.positions)), _DUMMY_TOKEN, device=next(network.parameters()).device)
        try:
            with torch.no_grad():
                states = self._forward(ids, None, self._note)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise family.unusable(f"it does not run on text alone: {first_line(error):.200}") from error
        if not self.layers or states.shape != (*ids.shape, getattr(family.config, "hidden_size", None)):
            raise family.unusable("it is not a stack of layers of one width")

    def embed(self, ids: Tensor, types: Tensor, mask: Tensor) -> Tensor:
        """Returns the states that enter the first layer. All tensors are padded: `(rows, longest, ...)`."""

        def leave(layer: nn.Module, forward: Any, arguments: list[Any], options: dict[str, Any]) -> None:
            raise _Reached(_states_in(arguments, options))

        def embedded(mask: Tensor | None, ids: Tensor, types: Tensor) -> Tensor:
            return self._forward(ids, mask, leave, **{"token_type_ids": types} if self.family.has_token_types else {})

        return self._by_length(embedded, mask, ids, types)

    def run(self, index: int, states: Tensor, attention: Attends) -> Tensor:
        """Runs one layer on `(tokens, dim)`, with whatever the model does between it and the next, or after it."""
        if isinstance(attention, SideBySide):
            parts = zip(states.split(attention.sizes), attention.parts, strict=True)
            return torch.cat([self.run(index, *part) for part in parts])
        if not isinstance(attention, Attention) or attention.contexts or attention.within is not None:
            raise self.family.refusal("This method changes what tokens attend to, which needs")
        rows = attention.rows
        self.family.require_positions(int(rows.lengths.max()))
        return rows.unpad(self._by_length(partial(self._layer, index), rows.mask, rows.pad(states)))

    def _layer(self, index: int, mask: Tensor | None, states: Tensor) -> Tensor:
        calls, first_output = 0, None

        def call(layer: nn.Module, forward: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
            nonlocal calls, first_output
            at, calls = calls, calls + 1
            dummy = _states_in(arguments, options)
            if at > index:
                raise _Reached(dummy)
            if at == index:
                # Longformer pads its rows further. DeBERTa reads the first layer's input again after that layer.
                real = torch.cat([states.to(dummy.dtype), dummy[:, states.shape[1] :]], 1)
                return _with_states(forward, dummy.copy_(real) if at == 0 else real, arguments, options)
            if self.mode.runs_first_layer:
                first_output = forward(*arguments, **options) if at == 0 else first_output
                return first_output
            return dummy if self._extra_outputs is None else (dummy, *[None] * self._extra_outputs)

        return self._forward(torch.full(states.shape[:2], _DUMMY_TOKEN, device=states.device), mask, call)

    def _by_length(self, compute: Callable[..., Tensor], mask: Tensor, *padded: Tensor) -> Tensor:
        """Returns `compute(mask, *padded)`, from a call for each length where padding must be avoided."""
        if not self.mode.avoids_padding:
            return compute(mask, *padded)
        lengths, results, order = mask.sum(1).cpu(), [], []
        for length in lengths.unique().tolist():
            order.append(rows := send((lengths == length).nonzero()[:, 0], mask.device))
            states = compute(None, *(tensor[rows, :length] for tensor in padded))
            results.append(F.pad(states, (0, 0, 0, mask.shape[1] - length)))
        return torch.cat(results)[torch.cat(order).argsort()]

    def _forward(self, ids: Tensor, mask: Tensor | None, call: LayerCall, **inputs: Any) -> Tensor:
        if self.family.causal:
            inputs["use_cache"] = False
        mask = torch.ones_like(ids) if mask is None else mask.long()
        try:
            with _calling(call), without_cudnn():
                states = self.network(input_ids=ids, attention_mask=mask, **inputs)[0]
        except _Reached as reached:
            states = reached.args[0]
        return states[:, : ids.shape[1]]

    def _note(self, layer: nn.Module, forward: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        self.layers.append(layer)
        output = forward(*arguments, **options)
        self._extra_outputs = len(output) - 1 if isinstance(output, Sequence) else None
        return output


@contextmanager
def _calling(call: LayerCall) -> Iterator[None]:
    """A context variable lets several threads run the model at once."""
    token = _layer_call.set(call)
    try:
        yield
    finally:
        _layer_call.reset(token)


def _redirected(layer: nn.Module, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    call = _layer_call.get()
    return call(layer, forward, list(arguments), options) if call else forward(*arguments, **options)


def _states_in(arguments: Sequence[Any], options: dict[str, Any]) -> Tensor:
    return arguments[0] if arguments else options["hidden_states"]


def _with_states(forward: Callable[..., Any], states: Tensor, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if arguments:
        return forward(states, *arguments[1:], **options)
    return forward(**options | {"hidden_states": states})
