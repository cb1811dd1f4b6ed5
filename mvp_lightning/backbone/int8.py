"""Matrix products of frozen layers in 8-bit integers, on a CPU."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.kernels import Rounding, Scaled
from mvp_lightning.backbone.products import Product, has_onednn, is_plain_linear
from mvp_lightning.errors import MVPError

MAX_WEIGHT, MAX_STATE = 127, 255
"""Weights are rounded to signed bytes, and states to unsigned ones."""
_MIN_STEP = torch.tensor(1e-30)
_WHOLE = 1.5 * 2**23
"""Around this, fp32 holds whole numbers alone. So adding it rounds a number, and leaves that in the lowest bits."""


def require_int8(device: torch.device) -> None:
    if not has_onednn(device):
        raise MVPError(f"int8 needs an x86 CPU with AVX2, which this {device.type} device is not. Leave it out.")


def linear_layers(backbone: Backbone) -> list[nn.Linear]:
    """The linear layers that int8 replaces. Call it before a method adds layers of its own."""
    modules: dict[Any, None] = dict.fromkeys(module for layer in backbone.layers for module in layer.modules())
    if layers := [module for module in modules if is_plain_linear(module)]:
        return layers
    raise MVPError(f"int8 is for plain linear layers, and this '{backbone.config.model_type}' has none.")


class Int8Linear(Product):
    """Frozen layers' outputs, side by side. Their inputs' gradient is a product in int8 too (Wortsman et al. 2023).

    A few features are far larger than the others in every text, and would leave those few of a token's 255 steps. So
    features are centred on a `sample` of inputs, and large ones are scaled down, as in SmoothQuant (Xiao et al. 2023).
    The steps are divided between the two signs as the sample needs them: after a GELU, nearly all go to one.
    """

    def __init__(self, layers: Sequence[nn.Linear], sample: Tensor) -> None:
        super().__init__(layers)
        sample = sample.float()
        centre = sample.mean(0)
        sizes = (sample - centre).abs().amax(0)
        self._shrink = (sizes / sizes.quantile(0.9).clamp(min=1e-6)).clamp(min=1).rsqrt()
        self._shift = -centre * self._shrink
        biases = [None if layer.bias is None else layer.bias.detach().float() for layer in layers]
        bias = torch.cat([F.linear(centre, w.float(), b).float() for w, b in zip(self._weights, biases, strict=True)])
        scaled = (sample - centre) * self._shrink
        below = -scaled.amin(1) / (scaled.amax(1) - scaled.amin(1)).clamp(min=1e-30)
        self._matrix = Int8Matrix(torch.cat(self._weights).float().div_(self._shrink), bias, float(below.mean()))
        self.format = Rounding(self._shrink, self._shift, self._matrix.zero)

    def padded_count(self, tokens: int) -> int:
        return tokens if self._matrix.panels else super().padded_count(tokens)

    def __call__(self, states: Tensor) -> Tensor:
        return super().__call__(states).to(states.dtype)

    def times(self, tokens: Tensor) -> Tensor:
        return self._matrix.times(torch.addcmul(self._shift, tokens, self._shrink))

    def multiply(self, operand: Scaled) -> Scaled:
        """The result is in bf16, whose rounding is small beside that of int8."""
        if self._matrix.panels:
            return Scaled(self._matrix.panels.multiply(operand), operand.tokens)
        return operand._replace(values=self._matrix.of_bytes(operand.values, torch.bfloat16), bias=self._matrix.bias)

    def times_transposed(self, gradient: Tensor) -> Tensor:
        return self._transposed.times(gradient.clone())

    @cached_property
    def _transposed(self) -> "Int8Matrix":
        return Int8Matrix(torch.cat(self._weights).float().T.contiguous())


class Int8Matrix:
    """A weight in int8. Each output and each token has its own scale, so a row does not depend on its batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, below: float = 0.5) -> None:
        """`weight`, `(outputs, inputs)`, is overwritten. `below` is the share of a token's steps that lie below 0.

        Without VNNI, a CPU adds the products of two neighbouring inputs in 16 bits, so their weights share the range.
        """
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        self._scale = torch.maximum(*map(_Steps(MAX_WEIGHT, MAX_WEIGHT), (weight, pairs)))[:, 0]
        self.zero = min(max(round(below * MAX_STATE), 1), MAX_STATE - 1)
        self._steps = _Steps(self.zero, MAX_STATE - self.zero)
        # Torch's kernels are several times slower where two operands are the same along a row.
        self._offset = torch.full(weight.shape[1:], _WHOLE + self.zero)
        self.bias = torch.zeros(len(weight)) if bias is None else bias
        rounded = weight.div_(self._scale[:, None]).round_().to(torch.int8)
        is_ours = kernels.multiplies_fastest(rounded)
        self.panels = kernels.Panels(rounded, self.bias, self._scale, self.zero) if is_ours else None
        self._packed = None if is_ours else torch.ops.onednn.qlinear_prepack(rounded, None)
        self._weight_zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(self, tokens: Tensor) -> Tensor:
        """Computes `F.linear` of `(tokens, inputs)`, and overwrites those."""
        scale = self._steps(tokens)
        rounded = torch.addcdiv(self._offset, tokens, scale, out=tokens).view(torch.int32).to(torch.uint8)
        if self.panels:
            return self.panels.multiply(Scaled(rounded, tokens.shape[0], scale)).float()
        product = self.of_bytes(rounded, torch.float32)
        return torch.addcmul(self.bias, product, scale, out=product)

    def of_bytes(self, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        """oneDNN's product of rounded tokens, without their scales or the bias."""
        weight = self._packed, self._scale, self._weight_zeros
        return torch.ops.onednn.qlinear_pointwise.default(
            tokens, 1.0, self.zero, *weight, None, 1.0, 0, dtype, "none", [], ""
        )


class _Steps:
    """For each row, the smallest step of which so many below and above 0 hold all its values."""

    def __init__(self, below: int, above: int) -> None:
        # Torch would make tensors of plain numbers at every call, which on few rows takes longer than the arithmetic.
        self._down, self._up = torch.tensor(-1 / below), torch.tensor(1 / above)

    def __call__(self, rows: Tensor) -> Tensor:
        up, down = rows.amax(1, keepdim=True).mul_(self._up), rows.amin(1, keepdim=True).mul_(self._down)
        return torch.maximum(up, down).add_(_MIN_STEP)
