"""Number formats: the fastest that a device has, and those in which weights are held.

States between layers and all trained weights are fp32. Frozen matrices may be held in 16 bits.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
HALF_DTYPES = (torch.bfloat16, torch.float16)
MAX_WIDENED_WEIGHTS = 500_000_000
"""A 16-bit model that computes in fp32 is converted once if it is no larger, and otherwise at every product."""
_CHUNK_WEIGHTS = 2**21
"""The number of weights that such a product converts at a time."""


def best_precision(device_type: str) -> str:
    """The precision, in Lightning's words. Emulated bf16 is up to a hundred times slower than fp32, and never best."""
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def at_least_fp32(tensor: Tensor) -> Tensor:
    """Converts probabilities and sums over rows, for which 16 bits are too coarse."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


class HalfLinear(nn.Linear):
    """A linear layer that holds its frozen weight in 16 bits, and computes as if it held it in fp32."""

    def forward(self, states: Tensor) -> Tensor:
        dtype = _autocast_dtype(states) or states.dtype
        if self.weight.dtype == dtype or self.weight.requires_grad:
            return F.linear(states, self.weight.to(dtype), self.bias)
        product = _ConvertingProduct.apply(states.to(dtype), self.weight)
        return product if self.bias is None else product + self.bias.to(dtype)


class HalfEmbedding(nn.Embedding):
    """An embedding that holds its frozen weight in 16 bits, and returns fp32."""

    like: Tensor
    """A number in the format of the states. It follows a cast of the whole model."""

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).to(self.like.dtype)


class _ConvertingProduct(torch.autograd.Function):
    """`F.linear` with a frozen weight of another format. Autograd would keep a converted copy of the whole weight."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        context.parts = parts = weight.split(max(_CHUNK_WEIGHTS // weight.shape[1], 1))
        return torch.cat([F.linear(states, part.to(states.dtype)) for part in parts], -1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        shares = gradient.split([len(part) for part in context.parts], -1)
        products = (share @ part.to(share.dtype) for share, part in zip(shares, context.parts, strict=True))
        return sum(map(at_least_fp32, products)).to(gradient.dtype), None  # type: ignore[union-attr]


def prepare_formats(model: Any) -> None:
    """Makes a newly loaded model compute in fp32 or under autocast, whatever format it was stored in.

    The weights of plain linear layers and of the word embeddings stay as they are, and all others become fp32.
    """
    names = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
    words, widened = model.get_input_embeddings(), list[Tensor]()
    for path, module in model.named_modules():
        stays_half = False
        if type(module) is nn.Linear and names.intersection(path.split(".")):
            module.forward = partial(_outside_fp16, module)  # type: ignore[method-assign]
        elif type(module) in (nn.Linear, nn.Embedding) and module.weight.dtype in HALF_DTYPES:
            stays_half = _hold_in_half(module, is_words=module.weight is words.weight)
        else:
            stays_half = isinstance(module, HalfLinear | HalfEmbedding)
        tensors = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
        widened += [tensor for name, tensor in tensors if not (stays_half and name == "weight")]
    for tensor in widened:
        if tensor.dtype in HALF_DTYPES and type(tensor) in (Tensor, nn.Parameter):  # Quantised types stay as they are.
            tensor.data = tensor.data.float()


def _hold_in_half(module: Any, is_words: bool) -> bool:
    """Returns whether the module could be changed to a class that does. Models read other embeddings' weights."""
    if type(module) is nn.Linear:
        module.__class__ = HalfLinear
    elif is_words:
        module.__class__ = HalfEmbedding
        module.register_buffer("like", module.weight.new_zeros((), dtype=torch.float32), persistent=False)
    return isinstance(module, HalfLinear | HalfEmbedding)


def _outside_fp16(layer: nn.Linear, states: Tensor) -> Tensor:
    """Runs a layer that its model marks as overflowing in fp16, as Flan-T5's `wo` does, in fp32 instead."""
    if _autocast_dtype(states) != torch.float16:
        return F.linear(states, layer.weight, layer.bias)
    with torch.autocast(states.device.type, enabled=False):
        return F.linear(states.to(layer.weight.dtype), layer.weight, layer.bias)


def _autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    device = tensor.device.type
    is_enabled = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_enabled else None


def lower_frozen_weights(model: nn.Module, dtype: torch.dtype) -> Callable[[], None]:
    """Converts the frozen linear layers to `dtype` once, which would otherwise happen at every step.

    Returns a function that restores the exact weights. A model that was cast as a whole is left as it is, and so is
    a head that is tied to the embeddings.
    """
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    layers = [layer for layer in model.modules() if type(layer) in (nn.Linear, HalfLinear)]
    if dtype == torch.float32:
        _widen_if_small([layer for layer in layers if isinstance(layer, HalfLinear)])
    if dtype == torch.float16:
        layers = [layer for layer in layers if getattr(layer.forward, "func", None) is not _outside_fp16]
    frozen = [weight for layer in layers for weight in layer.parameters() if not weight.requires_grad]
    exact = [(w, w.data.cpu()) for w in frozen if w.dtype == torch.float32 != dtype and w not in embeddings]
    for weight, _ in exact:
        weight.data = weight.data.to(dtype)

    def restore() -> None:
        for weight, values in exact:
            weight.data = values.to(weight.device)

    return restore


def _widen_if_small(layers: list[HalfLinear]) -> None:
    """Converting at every product gives the same results, but slows the decoding of one token at a time."""
    if sum(layer.weight.numel() for layer in layers) <= MAX_WIDENED_WEIGHTS:
        for layer in layers:
            layer.weight.data = at_least_fp32(layer.weight.data)
            layer.__class__ = nn.Linear  # type: ignore[assignment]
