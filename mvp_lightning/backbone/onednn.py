"""Matrix products in fp32 through oneDNN, for prediction on the CPUs where torch's own are slow."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.quantised import is_quantised


def is_faster(device: torch.device) -> bool:
    """Torch multiplies fp32 with MKL, which reaches half of oneDNN's rate on AMD's CPUs with AVX-512."""
    cpu = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    is_amd = cpu.get("cpu_name", "").startswith("AMD") and cpu.get("avx512_f", False)
    return device.type == "cpu" and is_amd and torch.backends.mkldnn.is_available()


def use_in(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear and not is_quantised(layer):
            layer.forward = partial(_product, layer)  # type: ignore[method-assign]


def _product(layer: nn.Linear, states: Tensor) -> Tensor:
    """It has no gradient and cannot be exported, so it serves inference mode alone."""
    if not torch.is_inference_mode_enabled() or not states.numel():
        return F.linear(states, layer.weight, layer.bias)

    def product(tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, layer.weight, layer.bias, "none", [], "")

    return in_few_sizes(product, states.reshape(-1, states.shape[-1])).unflatten(0, states.shape[:-1])


def in_few_sizes(product: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """oneDNN keeps a megabyte for each shape that it meets, so their number is rounded up to five binary digits."""
    count = len(tokens)
    spare = -count % max(4, 2 ** (count.bit_length() - 5))
    return product(F.pad(tokens, (0, 0, 0, spare)))[:count] if spare else product(tokens.contiguous())
