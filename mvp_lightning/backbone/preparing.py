"""Prepares a frozen backbone to run fast in one number format, on one device."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.fused_layer import fuse_layers
from mvp_lightning.backbone.int8 import Int8Linear
from mvp_lightning.backbone.precision import MAX_COPIED_WEIGHTS, MIN_WIDTH, best_dtype, lower_frozen_weights
from mvp_lightning.backbone.products import has_onednn, has_product, install, is_plain_linear, packed, probe


def prepare(
    backbone: Backbone,
    dtype: torch.dtype,
    device: torch.device,
    in_int8: Sequence[nn.Linear] = (),
    trains: bool = False,
) -> Callable[[], None]:
    """Gives a backbone's linear layers their fastest products, and returns a function that undoes it.

    Call it once the backbone's methods are attached, and before it moves to a GPU.

    The layers `in_int8` multiply in int8, and the others in `dtype`. A CPU gets a packed copy of their weights, unless
    the model is too large to copy. Otherwise the frozen ones are converted in place. If the caller `trains`, layers
    that need gradients are left as they are.
    """
    _keep_freed_memory()
    with ExitStack() as undo:
        if in_int8:
            undo.callback(install([Int8Linear(*group) for group in probe(backbone, in_int8).items()]))
        if layers := _layers_to_pack(backbone.network, backbone.dim, dtype, device, trains):
            groups = list(probe(backbone, layers))
            groups += [(layer,) for layer in set(layers).difference(*groups)]
            undo.callback(install([packed(group, dtype) for group in groups]))
        for layer in _layers_to_pack(backbone.head_transform, backbone.dim, torch.float32, device, trains):
            undo.callback(install([packed([layer], torch.float32)]))  # A head always computes in fp32.
        undo.callback(fuse_layers(backbone))
        replaced = set(filter(has_product, backbone.network.modules()))
        undo.callback(lower_frozen_weights(backbone.network, dtype, leaving=replaced))
        return undo.pop_all().close


def _layers_to_pack(model: nn.Module, width: int, dtype: torch.dtype, device: torch.device, trains: bool) -> list[Any]:
    if not has_onednn(device) or dtype not in (torch.float32, best_dtype(device)) or width < MIN_WIDTH:
        return []
    layers: list[Any] = [layer for layer in model.modules() if is_plain_linear(layer) and "forward" not in vars(layer)]
    if trains:
        layers = [layer for layer in layers if not any(weight.requires_grad for weight in layer.parameters())]
    return layers if sum(layer.weight.numel() for layer in layers) <= MAX_COPIED_WEIGHTS else []


def _keep_freed_memory() -> None:
    """Keeps a batch's memory from going back to the system, which would make the next batch wait for every page again.

    glibc keeps twice the largest block under 32 MiB that was ever freed (M_MMAP_THRESHOLD in `man mallopt`).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
