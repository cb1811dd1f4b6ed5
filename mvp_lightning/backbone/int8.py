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

LARGEST, ZERO = 127, 128
"""The largest size of a rounded value, and the unsigned byte that stands for a state of 0."""
_PROBE = "On Monday, 3 of the café's owners said: \"Prices didn't rise much, but who knows?\" It was great news."


def has_int8(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def require_int8(device: torch.device, backbone: Backbone) -> None:
    if not has_int8(device):
        raise MVPError(f"int8 needs an x86 CPU with AVX2, which this {device.type} device is not. Leave it out.")
    linear_layers(backbone)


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
    """

    def __init__(self, layer: nn.Linear, sample: Tensor) -> None:
        self._weight, centre = layer.weight.detach().float(), sample.mean(0)
        sizes = (sample - centre).abs().amax(0)
        self._shrink = (sizes / sizes.quantile(0.9).clamp(min=1e-6)).clamp(min=1).rsqrt()
        self._shift = -centre * self._shrink
        self._bias = self._weight @ centre + (0 if layer.bias is None else layer.bias.detach())
        self._matrix = Int8Matrix(self._weight / self._shrink)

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

    def __init__(self, weight: Tensor) -> None:
        """`weight`, `(outputs, inputs)`, is overwritten.

        Without VNNI, a CPU adds the products of two neighbouring inputs in 16 bits, so their weights share the range.
        """
        self._scale = torch.maximum(_sizes(weight), _sizes(weight[:, :-1:2] + weight[:, 1::2]))[:, 0] / LARGEST
        rounded = weight.div_(self._scale[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(self, states: Tensor, bias: Tensor) -> Tensor:
        """As `F.linear`. `states` is overwritten."""
        tokens = states.flatten(0, -2)
        scale = _sizes(tokens) / LARGEST
        rounded = torch.addcdiv(torch.tensor(ZERO + 0.5), tokens, scale, out=tokens).to(torch.uint8)
        product = in_few_sizes(self._product, rounded)
        return torch.addcmul(bias, product, scale, out=product).unflatten(0, states.shape[:-1])

    def _product(self, tokens: Tensor) -> Tensor:
        weight = self._packed, self._scale, self._zeros
        return torch.ops.onednn.qlinear_pointwise(
            tokens, 1.0, ZERO, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )


def _sizes(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30)
