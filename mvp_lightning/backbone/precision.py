"""Number formats: the fastest that a device has, and those in which weights are held.

States between layers and all trained weights are fp32. Frozen matrices may be held in 16 bits.
"""

from collections.abc import Callable, Collection
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
HALF_DTYPES = (torch.bfloat16, torch.float16)
KEEPS_ANSWERS = {
    torch.bfloat16: {
        "bart",
        "bert",
        "distilbert",
        "gpt2",
        "llama",
        "modernbert",
        "mpnet",
        "roberta",
        "t5",
        "xlm-roberta",
    },
    torch.float16: {"bart", "bert", "distilbert", "mpnet", "roberta", "xlm-roberta"},
}
"""The model types in which `python -m benchmarks.precision` has shown a format to change at most 1% of the answers.

XLM-RoBERTa was not measured: it has RoBERTa's layers.
fp16 is left out where states grow from layer to layer, since they can overflow it, as T5's do.
"""
MAX_COPIED_WEIGHTS = 500_000_000
"""The largest model whose weights are copied for speed: packed for a CPU, or widened once from 16 bits to fp32."""
MIN_WIDTH = 256
"""The products of a narrower model take too little of its time for 16 bits or packed weights to be worth it."""
_CHUNK_WEIGHTS = 2**21
"""The number of weights that such a product converts at a time."""


def best_precision(device_type: str) -> str:
    """The precision, in Lightning's words. Emulated bf16 is up to a hundred times slower than fp32, and never best."""
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def best_dtype(device: torch.device) -> torch.dtype:
    return DTYPES[best_precision(device.type)]


def at_least_fp32(tensor: Tensor) -> Tensor:
    """Converts probabilities and sums over rows, for which 16 bits are too coarse."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


class HalfLinear(nn.Linear):
    """A linear layer that holds its frozen weight in 16 bits, and computes as if it held it in fp32."""

    def forward(self, states: Tensor) -> Tensor:
        dtype = compute_dtype(states)
        if self.weight.dtype == dtype or self.weight.requires_grad:
            return F.linear(states, self.weight.to(dtype), self.bias)
        product = _ConvertingProduct.apply(states.to(dtype), self.weight)
        return product if self.bias is None else product + self.bias.to(dtype)


class HalfEmbedding(nn.Embedding):
    """An embedding that holds its frozen weight in 16 bits, and returns fp32."""

    scale: Tensor
    """Multiplies the rows, as in Gemma. It has the format of the states, and follows a cast of the whole model."""

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).to(self.scale.dtype) * self.scale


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

    The matrices of linear layers, experts and word embeddings stay as they are, and all other weights become fp32.
    """
    names = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
    words, widened = model.get_input_embeddings(), list[Tensor]()
    for path, module in model.named_modules():
        stays_half = False
        if type(module) is nn.Linear and names.intersection(path.split(".")):
            module.forward = partial(_outside_fp16, module)  # type: ignore[method-assign]
        elif any(weight.dtype in HALF_DTYPES for weight in _matrices(module)):
            stays_half = _hold_in_half(module, is_words=getattr(module, "weight", None) is words.weight)
        tensors = chain(module.parameters(recurse=False), module.buffers(recurse=False))
        widened += [tensor for tensor in tensors if not (stays_half and tensor.ndim > 1)]
    for tensor in widened:
        if tensor.dtype in HALF_DTYPES and type(tensor) in (Tensor, nn.Parameter):  # Quantised types stay as they are.
            tensor.data = tensor.data.float()


def _hold_in_half(module: Any, is_words: bool) -> bool:
    """Returns whether the module could be changed so that it does. Models read other embeddings' weights directly."""
    if type(module) is nn.Linear:
        module.__class__ = HalfLinear
    elif _is_other_product(module):
        module.forward = partial(_with_converted_weights, module)
    elif is_words and (type(module) is nn.Embedding or type(module).__name__.endswith("ScaledWordEmbedding")):
        scale = float(getattr(module, "scalar_embed_scale", getattr(module, "embed_scale", 1)))
        module.__class__ = HalfEmbedding
        module.register_buffer("scale", module.weight.new_tensor(scale, dtype=torch.float32), persistent=False)
    return isinstance(module, HalfLinear | HalfEmbedding) or _is_other_product(module)


def _matrices(module: nn.Module) -> list[nn.Parameter]:
    """A module's own weights of two or more dimensions, without those of a quantised type."""
    return [weight for weight in module.parameters(recurse=False) if weight.ndim > 1 and type(weight) is nn.Parameter]


def _is_other_product(module: nn.Module) -> bool:
    """Whether this is one of transformers' own kinds of linear layer, or a block of experts."""
    kind = type(module)
    is_product = isinstance(module, nn.Linear) or kind.__name__.endswith("Experts")
    return kind is Conv1D or (is_product and kind.__module__.startswith("transformers.models."))


def _with_converted_weights(module: nn.Module, states: Tensor, *arguments: Any, **options: Any) -> Any:
    """Runs a module on copies of its weights in the format of the computation. Other threads see the stored ones."""
    dtype, converted = compute_dtype(states), copy(module)
    converted._parameters = {name: w if w is None else w.to(dtype) for name, w in module._parameters.items()}  # type: ignore[misc]
    return type(module).forward(converted, states, *arguments, **options)


def _outside_fp16(layer: nn.Linear, states: Tensor) -> Tensor:
    """Runs a layer that its model marks as overflowing in fp16, as Flan-T5's `wo` does, in fp32 instead."""
    if compute_dtype(states) != torch.float16:
        return F.linear(states, layer.weight, layer.bias)
    with torch.autocast(states.device.type, enabled=False):
        return F.linear(states.to(layer.weight.dtype), layer.weight, layer.bias)


def compute_dtype(states: Tensor) -> torch.dtype:
    """The format in which a linear layer would multiply these states: that of autocast, or else their own."""
    device = states.device.type
    is_enabled = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_enabled else states.dtype


def lower_frozen_weights(
    model: nn.Module, dtype: torch.dtype, leaving: Collection[nn.Module] = ()
) -> Callable[[], None]:
    """Converts the frozen linear layers to `dtype` once, which would otherwise happen at every step.

    Returns a function that restores the exact weights. Those that are mapped from a file are not copied for that.
    A model that was cast as a whole is left as it is, and so is a head that is tied to the embeddings.
    """
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    modules = (module for module in model.modules() if module not in leaving)
    layers = [layer for layer in modules if type(layer) in (nn.Linear, HalfLinear) or _is_other_product(layer)]
    if dtype == torch.float32:
        _widen_if_small([layer for layer in layers if isinstance(layer, HalfLinear) or _is_converting(layer)])
    if dtype == torch.float16:
        layers = [layer for layer in layers if getattr(layer.forward, "func", None) is not _outside_fp16]
    weights = (weight for layer in layers for weight in layer.parameters(recurse=False))
    frozen = [w for w in weights if type(w) is nn.Parameter and not w.requires_grad and w not in embeddings]
    others = {torch.float32, *HALF_DTYPES} - {dtype} if dtype in HALF_DTYPES else set()
    exact = [(weight, weight.data.cpu()) for weight in frozen if weight.dtype in others]
    for weight, _ in exact:
        weight.data = weight.data.to(dtype)

    def restore() -> None:
        for weight, values in exact:
            weight.data = values.to(weight.device)

    return restore


def _is_converting(layer: nn.Module) -> bool:
    return getattr(layer.forward, "func", None) is _with_converted_weights


def _widen_if_small(layers: list[nn.Module]) -> None:
    """Converting at every product gives the same results, but slows the decoding of one token at a time."""
    if sum(weight.numel() for layer in layers for weight in _matrices(layer)) > MAX_COPIED_WEIGHTS:
        return
    for layer in layers:
        for weight in _matrices(layer):
            weight.data = at_least_fp32(weight.data)
        if isinstance(layer, HalfLinear):
            layer.__class__ = nn.Linear  # type: ignore[assignment]
        else:
            del layer.forward
