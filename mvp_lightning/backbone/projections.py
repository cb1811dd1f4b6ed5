"""A layer's queries, keys and values from one matrix product, where three would cost a GPU three launches."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.attention import is_cpu


def project(layers: Sequence[Any], states: Tensor) -> Sequence[Tensor]:
    """`[layer(states) for layer in layers]`, for layers of one shape."""
    if is_cpu(states.device) or not all(map(_is_plain_and_frozen, layers)):
        return [layer(states) for layer in layers]
    weight, bias = _joined([layer.weight for layer in layers]), _joined([layer.bias for layer in layers])
    return F.linear(states, weight, bias).chunk(len(layers), -1)


def _is_plain_and_frozen(layer: nn.Module) -> bool:
    """Any other layer has to be called, for its gradients or for what a method has added to it."""
    if type(layer) is not nn.Linear or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return False
    return layer.bias is not None and not (layer.weight.requires_grad or layer.bias.requires_grad)


def _joined(weights: Sequence[Tensor]) -> Tensor:
    """The weights end to end. They are moved into one storage, so this view takes no memory and is never stale.

    Whatever casts or copies the model parts them, and the next call joins them again.
    """
    first, size = weights[0], weights[0].numel()
    storage = first.untyped_storage()
    if not all(w.untyped_storage() is storage and w.storage_offset() == at * size for at, w in enumerate(weights)):
        with torch.inference_mode(first.is_inference()):  # Training may follow an evaluation.
            for weight, part in zip(weights, torch.cat(list(weights)).chunk(len(weights)), strict=True):
                weight.data = part
    return first.as_strided((len(weights) * len(first), *first.shape[1:]), first.stride())
