"""Matrix products of frozen layers in 8-bit integers, on a CPU."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.onednn import in_few_sizes
from mvp_lightning.backbone.precision import HalfLinear
from mvp_lightning.backbone.quantised import is_quantised
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

MAX_WEIGHT, MAX_STATE = 127, 255
"""Weights are rounded to signed bytes, and states to unsigned ones."""
_MIN_STEP = torch.tensor(1e-30)
_WHOLE = 1.5 * 2**23
"""Around this, fp32 holds whole numbers alone. So adding it rounds a number, and leaves that in the lowest bits."""
_PROBE = "On Monday, 3 of the café's owners said: \"Prices didn't rise much, but who knows?\" It was great news."


def has_int8(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def require_int8(device: torch.device) -> None:
    if not has_int8(device):
        raise MVPError(f"int8 needs an x86 CPU with AVX2, which this {device.type} device is not. Leave it out.")


def linear_layers(backbone: Backbone) -> list[nn.Linear]:
    """The linear layers that int8 replaces. Call it before a method adds layers of its own."""
    modules: dict[Any, None] = dict.fromkeys(module for layer in backbone.layers for module in layer.modules())
    if layers := [module for module in modules if type(module) in (nn.Linear, HalfLinear) and not is_quantised(module)]:
        return layers
    raise MVPError(f"int8 is for plain linear layers, and this '{backbone.config.model_type}' has none.")


def to_int8(backbone: Backbone, layers: Sequence[nn.Linear]) -> Callable[[], None]:
    """Returns a function that undoes it. The layers keep their weights, whose format some models read."""
    seen: dict[Any, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[layer] = inputs[0]

    own_forwards: dict[Any, Any] = {layer: vars(layer)["forward"] for layer in layers if "forward" in vars(layer)}
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    with backbone.frozen():
        backbone.mean_states([Tokens(backbone.tokenizer.encode(_PROBE))])
    for hook in hooks:
        hook.remove()
    for states in dict.fromkeys(seen.values()):
        readers = [layer for layer in seen if seen[layer] is states]
        shared = SharedProduct(readers, states.flatten(0, -2).float())
        for at, layer in enumerate(readers):
            layer.forward = partial(shared.part, at)

    def restore() -> None:
        for layer in seen:
            del layer.forward
        for layer, forward in own_forwards.items():
            layer.forward = forward

    return restore


class SharedProduct:
    """One product for layers that are called in turn on the same states, as query, key and value are."""

    def __init__(self, layers: Sequence[nn.Linear], sample: Tensor) -> None:
        self._whole, self._widths = Int8Linear(layers, sample), [layer.out_features for layer in layers]
        self._pending: tuple[Tensor, Sequence[Tensor]] | None = None

    def part(self, at: int, states: Tensor) -> Tensor:
        if len(self._widths) == 1:
            return self._whole(states)
        if (pending := self._pending) is None or pending[0] is not states:
            pending = states, self._whole(states).split(self._widths, -1)
        self._pending = pending if at < len(self._widths) - 1 else None
        return pending[1][at]


class Int8Linear:
    """Frozen layers' outputs, side by side. Their inputs' gradient is a product in int8 too (Wortsman et al. 2023).

    A few features are far larger than the others in every text, and would leave those few of a token's 255 steps. So
    features are centred on a `sample` of inputs, and large ones are scaled down, as in SmoothQuant (Xiao et al. 2023).
    The steps are divided between the two signs as the sample needs them: after a GELU, nearly all go to one.
    """

    def __init__(self, layers: Sequence[nn.Linear], sample: Tensor) -> None:
        self._weights, centre = [layer.weight.detach() for layer in layers], sample.mean(0)
        sizes = (sample - centre).abs().amax(0)
        self._shrink = (sizes / sizes.quantile(0.9).clamp(min=1e-6)).clamp(min=1).rsqrt()
        self._shift = -centre * self._shrink
        biases = [None if layer.bias is None else layer.bias.detach().float() for layer in layers]
        bias = torch.cat([F.linear(centre, w.float(), b).float() for w, b in zip(self._weights, biases, strict=True)])
        scaled = (sample - centre) * self._shrink
        below = -scaled.amin(1) / (scaled.amax(1) - scaled.amin(1)).clamp(min=1e-30)
        self._matrix = Int8Matrix(torch.cat(self._weights).float().div_(self._shrink), bias, float(below.mean()))

    def __call__(self, states: Tensor) -> Tensor:
        return _WithGradient.apply(states, self)

    def outputs(self, states: Tensor) -> Tensor:
        return self._matrix.times(torch.addcmul(self._shift, states.float(), self._shrink)).to(states.dtype)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return self._transposed.times(gradient.to(torch.float32, copy=True)).to(gradient.dtype)

    @cached_property
    def _transposed(self) -> "Int8Matrix":
        return Int8Matrix(torch.cat(self._weights).float().T.contiguous())


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, layer: Int8Linear) -> Tensor:
        context.layer = layer
        return layer.outputs(states)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.input_gradient(gradient), None


class Int8Matrix:
    """A weight in int8. Each output and each token has its own scale, so a row does not depend on its batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, below: float = 0.5) -> None:
        """`weight`, `(outputs, inputs)`, is overwritten. `below` is the share of a token's steps that lie below 0.

        Without VNNI, a CPU adds the products of two neighbouring inputs in 16 bits, so their weights share the range.
        """
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        self._scale = torch.maximum(*map(_Steps(MAX_WEIGHT, MAX_WEIGHT), (weight, pairs)))[:, 0]
        self._zero = min(max(round(below * MAX_STATE), 1), MAX_STATE - 1)
        self._steps = _Steps(self._zero, MAX_STATE - self._zero)
        # Torch's kernels are several times slower where two operands are the same along a row.
        self._offset = torch.full(weight.shape[1:], _WHOLE + self._zero)
        self._bias = torch.zeros(len(weight)) if bias is None else bias
        rounded = weight.div_(self._scale[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(self, states: Tensor) -> Tensor:
        """Computes `F.linear`, and overwrites `states`."""
        scale = self._steps(tokens := states.flatten(0, -2))
        rounded = torch.addcdiv(self._offset, tokens, scale, out=tokens).view(torch.int32).to(torch.uint8)
        product = in_few_sizes(self._product, rounded)
        return torch.addcmul(self._bias, product, scale, out=product).view(*states.shape[:-1], len(self._scale))

    def _product(self, tokens: Tensor) -> Tensor:
        weight = self._packed, self._scale, self._zeros
        return torch.ops.onednn.qlinear_pointwise(
            tokens, 1.0, self._zero, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )


class _Steps:
    """For each row, the smallest step of which so many below and above 0 hold all its values."""

    def __init__(self, below: int, above: int) -> None:
        # Torch would make tensors of plain numbers at every call, which on few rows takes longer than the arithmetic.
        self._down, self._up = torch.tensor(-1 / below), torch.tensor(1 / above)

    def __call__(self, rows: Tensor) -> Tensor:
        up, down = rows.amax(1, keepdim=True).mul_(self._up), rows.amin(1, keepdim=True).mul_(self._down)
        return torch.maximum(up, down).add_(_MIN_STEP)
