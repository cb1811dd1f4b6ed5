"""Layers that another library, such as bitsandbytes or torchao, has quantised. They always stay frozen."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning.errors import MVPError


def is_quantised(layer: nn.Module) -> bool:
    """Whether a layer's own weights are of a special type, or are matrices of integers or of 8-bit numbers."""
    matrices: list[Tensor] = list(layer.parameters(recurse=False))
    if any(type(weight) is not nn.Parameter for weight in matrices):
        return True
    if not type(layer).__module__.startswith(("transformers.models.", "mvp_lightning.")):  # Those hold ids and masks.
        matrices += layer.buffers(recurse=False)
    return any(matrix.ndim > 1 and (matrix.itemsize == 1 or not matrix.is_floating_point()) for matrix in matrices)


def quantised_layers(model: nn.Module) -> list[Any]:
    return list(filter(is_quantised, model.modules()))


def prepare_quantised(model: nn.Module) -> None:
    """Keeps the quantised layers out of state dicts, which they cannot load again, and watches their gradients."""
    if any(type(module).__module__.startswith("torch.ao.") for module in model.modules()):
        raise _passes_no_gradient("torch.ao")
    for layer in quantised_layers(model):
        if hasattr(layer, "support_avx512bf16_for_cpu"):  # bitsandbytes would repack it for a kernel with no gradient.
            layer.support_avx512bf16_for_cpu = False
            layer.state_dict()  # This undoes any earlier repacking.
        layer._save_to_state_dict = layer._load_from_state_dict = _do_nothing
        layer.register_forward_hook(_require_gradient)


def quantised_state(model: nn.Module) -> Iterator[Tensor]:
    """The tensors that quantised layers keep outside their parameters, such as their scales."""
    for layer in quantised_layers(model):
        state: dict[str, Any] = {}
        type(layer)._save_to_state_dict(layer, state, "", True)
        yield from (part for part in state.values() if isinstance(part, Tensor) and not isinstance(part, nn.Parameter))


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


def _require_gradient(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
    """Kernels for inference drop it silently, and a method would then learn through the residual connections alone."""
    if torch.is_grad_enabled() and inputs and inputs[0].requires_grad and not getattr(output, "requires_grad", True):
        raise _passes_no_gradient(type(layer).__name__)


def _passes_no_gradient(name: str) -> MVPError:
    return MVPError(
        f"The backbone's quantised layers ({name}) pass no gradient. Quantise it with bitsandbytes or torchao, or on a "
        "CPU, use the plain model with --model.int8 true."
    )
