"""Matrix products of frozen layers in 8-bit integers, on a CPU."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.onednn import in_few_sizes
from mvp_lightning.errors import MVPError
from mvp_lightning.tokens import Tokens

LARGEST_WEIGHT, LARGEST_STATE = 127, 255
"""Weights are rounded to signed bytes, and states to unsigned ones."""
_PROBE = "On Monday, 3 of the café's owners said: \"Prices didn't rise much, but who knows?\" It was great news."


def has_int8(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def require_int8(device: torch.device) -> None:
    if not has_int8(device):
        raise MVPError(f"int8 needs an x86 CPU with AVX2, which this {device.type} device is not. Leave it out.")


def linear_layers(backbone: Backbone) -> list[nn.Linear]:
    """Call it before a method adds layers of its own."""
    if layers := [module for layer in backbone.layers for module in layer.modules() if type(module) is nn.Linear]:
        return layers
    raise MVPError(f"int8 is for linear layers, and '{backbone.config.model_type}' has none.")


def to_int8(backbone: Backbone, layers: Sequence[nn.Linear]) -> Callable[[], None]:
    """Returns the way back. The layers keep their fp32 weights, whose format some models read."""
    seen: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[layer] = inputs[0].flatten(0, -2).float()

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    with backbone.frozen():
        backbone.mean_states([Tokens(backbone.tokenizer.encode(_PROBE))])
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        layer.forward = Int8Linear(layer, seen[layer])  # type: ignore[method-assign, assignment]

    def restore() -> None:
        for layer in layers:
            del layer.forward

    return restore


class Int8Linear:
    """A frozen layer's `forward`. Its inputs' gradient is a product in int8 too (Wortsman et al. 2023).

    A few features are far larger than the others in every text, and would leave those few of a token's 255 steps. So
    features are centred on a `sample` of inputs, and large ones are scaled down, as in SmoothQuant (Xiao et al. 2023).
    The steps are divided between the two signs as the sample needs them: after a GELU, nearly all go to one.
    """

    def __init__(self, layer: nn.Linear, sample: Tensor) -> None:
        self._weight, centre = layer.weight.detach().float(), sample.mean(0)
        sizes = (sample - centre).abs().amax(0)
        self._shrink = (sizes / sizes.quantile(0.9).clamp(min=1e-6)).clamp(min=1).rsqrt()
        self._shift = -centre * self._shrink
        self._bias = self._weight @ centre + (0 if layer.bias is None else layer.bias.detach())
        scaled = (sample - centre) * self._shrink
        below = -scaled.amin(1) / (scaled.amax(1) - scaled.amin(1)).clamp(min=1e-30)
        self._matrix = Int8Matrix(self._weight / self._shrink, float(below.mean()))

    def __call__(self, states: Tensor) -> Tensor:
        return _WithGradient.apply(states, self)

    def outputs(self, states: Tensor) -> Tensor:
        return self._matrix.times(torch.addcmul(self._shift, states, self._shrink), self._bias).to(states.dtype)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return self._transposed.times(gradient.to(torch.float32, copy=True), torch.zeros(())).to(gradient.dtype)

    @cached_property
    def _transposed(self) -> "Int8Matrix":
        return Int8Matrix(self._weight.T.clone(memory_format=torch.contiguous_format))


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, layer: Int8Linear) -> Tensor:
        context.layer = layer
        return layer.outputs(states)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.input_gradient(gradient), None


class Int8Matrix:
    """With a scale for each output and for each token, so that a row's result does not depend on its batch."""

    def __init__(self, weight: Tensor, below: float = 0.5) -> None:
        """`weight`, `(outputs, inputs)`, is overwritten. `below` is the share of a token's steps that lie below 0.

        Without VNNI, a CPU adds the products of two neighbouring inputs in 16 bits, so their weights share the range.
        """
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        self._scale = torch.maximum(*(_steps(w, LARGEST_WEIGHT, LARGEST_WEIGHT) for w in (weight, pairs)))[:, 0]
        self._zero = min(max(round(below * LARGEST_STATE), 1), LARGEST_STATE - 1)
        rounded = weight.div_(self._scale[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(self, states: Tensor, bias: Tensor) -> Tensor:
        """As `F.linear`. `states` is overwritten."""
        tokens = states.flatten(0, -2)
        scale = _steps(tokens, self._zero, LARGEST_STATE - self._zero)
        # Torch converts a float to an unsigned byte three times faster by way of int16.
        rounded = tokens.mul_(1 / scale).add_(self._zero + 0.5).to(torch.int16).to(torch.uint8)
        product = in_few_sizes(self._product, rounded)
        return torch.addcmul(bias, product, scale, out=product).unflatten(0, states.shape[:-1])

    def _product(self, tokens: Tensor) -> Tensor:
        weight = self._packed, self._scale, self._zeros
        return torch.ops.onednn.qlinear_pointwise(
            tokens, 1.0, self._zero, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )


def _steps(rows: Tensor, below: int, above: int) -> Tensor:
    """For each row, the smallest step of which so many below and above 0 hold all its values."""
    return torch.maximum(rows.amax(1, keepdim=True) / above, rows.amin(1, keepdim=True) / -below).clamp_(min=1e-30)
