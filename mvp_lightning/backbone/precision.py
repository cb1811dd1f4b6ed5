"""The fastest number format that a device really has."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def best_precision(device_type: str) -> str:
    """In Lightning's words. Emulated bf16 is up to a hundred times slower than fp32, so only native support counts."""
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def at_least_fp32(tensor: Tensor) -> Tensor:
    """For probabilities and sums over rows, for which 16 bits are too coarse."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def lower_frozen_weights(model: nn.Module, dtype: torch.dtype) -> Callable[[], None]:
    """Round the frozen linear layers once, which autocast would do at every step. Returns the way back.

    A model that was cast as a whole is left as it is, and so is a head that is tied to the embeddings.
    """
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    linear = [weight for layer in model.modules() if isinstance(layer, nn.Linear) for weight in layer.parameters()]
    linear = [weight for weight in linear if weight not in embeddings]
    exact = [(w, w.data.cpu()) for w in linear if not w.requires_grad and w.dtype == torch.float32 != dtype]
    for weight, _ in exact:
        weight.data = weight.data.to(dtype)

    def restore() -> None:
        for weight, values in exact:
            weight.data = values.to(weight.device)

    return restore
