"""Matrix products of frozen layers on a CPU, with weights that are packed once into the layout of the product.

Torch's own product packs the weights again at every call, which on few tokens takes as long as the arithmetic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.kernels import Rounding, Scaled
from mvp_lightning.backbone.precision import HalfLinear, compute_dtype
from mvp_lightning.backbone.quantised import is_quantised
from mvp_lightning.tokens import Tokens

_PROBE = "On Monday, 3 of the café's owners said: \"Prices didn't rise much, but who knows?\" It was great news."
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")
_USUAL_TOKENS = 256
"""oneDNN chooses a layout for this many tokens, which also serves any other number."""


def has_onednn(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def is_plain_linear(layer: nn.Module) -> bool:
    """Whether a layer only multiplies by a floating-point weight, so that a `Product` can stand in for it."""
    return type(layer) in (nn.Linear, HalfLinear) and not is_quantised(layer)


def probe(backbone: Backbone, layers: Sequence[nn.Linear]) -> dict[tuple[nn.Linear, ...], Tensor]:
    """Runs one sentence. Returns the groups of layers that read the same states, each with those, `(tokens, width)`."""
    seen: dict[Any, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[layer] = inputs[0]

    with ExitStack() as hooks, backbone.frozen():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        backbone.mean_states([Tokens(backbone.tokenizer.encode(_PROBE))])
    readers = {states: tuple(layer for layer in seen if seen[layer] is states) for states in seen.values()}
    return {group: states.flatten(0, -2) for states, group in readers.items()}


class Product(ABC):
    """One product for frozen layers that are called in turn on the same states, as query, key and value are."""

    dtype = torch.float32
    """The number format of the tokens that `times` takes and returns."""
    format: torch.dtype | Rounding
    """The number format of the tokens that `multiply` takes. In int8, it says how they are rounded."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.layers, self._widths = tuple(layers), [layer.out_features for layer in layers]
        self._weights = [layer.weight for layer in layers]
        self._parameters = [own for layer in layers for own in layer.parameters()]
        self._were_trained = [own.requires_grad for own in self._parameters]
        self._pending: tuple[Tensor, Sequence[Tensor]] | None = None

    @abstractmethod
    def times(self, tokens: Tensor) -> Tensor:
        """Returns the layers' outputs side by side, for tokens in `dtype` that are padded to `padded_count`."""

    @abstractmethod
    def multiply(self, operand: Scaled) -> Scaled:
        """The bare product, for tokens that a kernel has put into `format`."""

    @abstractmethod
    def times_transposed(self, gradient: Tensor) -> Tensor:
        """Returns the gradient of the tokens, from that of `times`."""

    def accepts(self, states: Tensor) -> bool:
        """Whether the states are on a CPU, kernels are allowed, and no weight has been unfrozen since."""
        is_unchanged = [own.requires_grad for own in self._parameters] == self._were_trained
        return is_unchanged and states.is_cpu and states.numel() > 0 and kernels.are_allowed()

    def padded_count(self, tokens: int) -> int:
        """oneDNN keeps a megabyte for each shape that it meets, so tokens are rounded up to five binary digits."""
        return tokens + -tokens % 2 ** max(tokens.bit_length() - 5, 0)

    def __call__(self, states: Tensor) -> Tensor:
        return _WithGradient.apply(states, self) if states.requires_grad else self.on_rows(self.times, states)

    def share(self, at: int, states: Tensor) -> Tensor:
        """Returns the output of one of the layers."""
        if (pending := self._pending) is None or pending[0] is not states:
            if not self.accepts(states):
                return type(self.layers[at]).forward(self.layers[at], states)
            if len(self._widths) == 1:
                return self(states)
            pending = states, self(states).split_with_sizes(self._widths, -1)
        self._pending = pending if at < len(self._widths) - 1 else None
        return pending[1][at]

    def on_rows(self, product: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        """Applies `times` or `times_transposed` to states of any shape."""
        tokens = states.reshape(-1, states.shape[-1])
        count, width = tokens.shape
        if (rows := self.padded_count(count)) == count:
            return product(tokens.to(self.dtype).contiguous()).view(*states.shape[:-1], -1)
        padded = tokens.new_empty(rows, width, dtype=self.dtype)
        padded[:count], padded[count:] = tokens, 0
        return product(padded)[:count].view(*states.shape[:-1], -1)


def install(products: Sequence[Product]) -> Callable[[], None]:
    """Makes layers compute through `products`, and returns a function that undoes it. They keep their own weights."""
    undo = ExitStack()
    for product in products:
        for at, layer in enumerate(product.layers):
            own = vars(layer).get("forward")
            undo.callback(partial(setattr, layer, "forward", own) if own else partial(delattr, layer, "forward"))
            layer.forward = partial(Product.share, product, at)  # type: ignore[method-assign]
    return undo.close


def has_product(layer: Any) -> bool:
    return getattr(layer.forward, "func", None) is Product.share


def product_of(*layers: Any) -> Product | None:
    """The installed product of exactly these layers, if there is one."""
    product = layers[0].forward.args[0] if has_product(layers[0]) else None
    return product if product and product.layers == layers else None


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, product: Product) -> Tensor:
        context.product = product
        return product.on_rows(product.times, states)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        kernels.require_first_derivative()
        return context.product.on_rows(context.product.times_transposed, gradient), None


class PackedLinear(Product):
    """Computes in `dtype` with oneDNN, and leaves other formats to the layers. It packs when it is first used."""

    def __init__(self, layers: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        super().__init__(layers)
        self.dtype = self.format = dtype

    def accepts(self, states: Tensor) -> bool:
        return compute_dtype(states) == self.dtype and super().accepts(states)

    def times(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(tokens, self._packed, self._bias, *_NO_ACTIVATION)

    def multiply(self, operand: Scaled) -> Scaled:
        return Scaled(self.times(operand.values), operand.tokens)

    def times_transposed(self, gradient: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(gradient, self._transposed, None, *_NO_ACTIVATION)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights cannot be copied or pickled, so a copy packs its own."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Tensor)}

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._joined(), _USUAL_TOKENS)

    @cached_property
    def _transposed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._joined().T.contiguous(), _USUAL_TOKENS)

    @cached_property
    def _bias(self) -> Tensor:
        return self._joined_bias().to(self.dtype)

    def _joined_bias(self) -> Tensor:
        biases = [torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in self.layers]
        return torch.cat([bias.detach().float() for bias in biases])

    def _joined(self) -> Tensor:
        weights = [weight.detach().to(self.dtype) for weight in self._weights]
        return torch.cat(weights) if len(weights) > 1 else weights[0]


class PanelLinear(PackedLinear):
    """A bf16 product through `kernels.Panels`, which is faster than oneDNN's on CPUs without AMX."""

    def padded_count(self, tokens: int) -> int:
        return tokens

    def times(self, tokens: Tensor) -> Tensor:
        return self._panels.multiply(Scaled(tokens, tokens.shape[0]))

    def times_transposed(self, gradient: Tensor) -> Tensor:
        return self._transposed_panels.multiply(Scaled(gradient, gradient.shape[0]))

    @cached_property
    def _panels(self) -> kernels.Panels:
        return kernels.Panels(self._joined(), self._joined_bias())

    @cached_property
    def _transposed_panels(self) -> kernels.Panels:
        return kernels.Panels(self._joined().T, torch.zeros(self.layers[0].in_features))


def packed(layers: Sequence[nn.Linear], dtype: torch.dtype) -> PackedLinear:
    """Returns the fastest product that this CPU has for these layers."""
    in_panels = dtype == torch.bfloat16 and all(kernels.multiplies_fastest(layer.weight) for layer in layers)
    return PanelLinear(layers, dtype) if in_panels else PackedLinear(layers, dtype)
