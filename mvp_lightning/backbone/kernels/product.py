"""A frozen layer's matrix product in bf16 or int8, for CPUs that have these formats and no AMX."""

import ctypes
from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from mvp_lightning.backbone.kernels import library
from mvp_lightning.backbone.kernels.pointwise import Scaled

_PANEL = 64


class _Product(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("tokens", "groups", "outputs")),
        *(
            (name, c_void_p)
            for name in ("states", "weights", "bias", "result", "token_scales", "output_scales", "offsets")
        ),
    )


def multiplies_fastest(weight: Tensor) -> bool:
    """Whether `Panels` should take this weight. They need a CPU with bf16. If that has AMX, oneDNN is faster."""
    has_only_vectors = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    return library.are_loaded() and has_only_vectors and not any(width % _PANEL for width in weight.shape)


class Panels:
    """A linear layer, laid out for the kernel's product.

    Args:
        weight: `(outputs, inputs)`, in bf16 or int8.
        bias: `(outputs,)`.
        scales: In int8, each output's.
        zero: In int8, the byte of a state of 0.
    """

    def __init__(self, weight: Tensor, bias: Tensor, scales: Tensor | None = None, zero: int = 0) -> None:
        self._outputs, self._inputs = weight.shape
        self._takes = torch.bfloat16 if scales is None else torch.uint8
        self._panels = _in_groups(weight).unflatten(0, (-1, _PANEL)).mT.contiguous()
        self._bias = bias.float().contiguous()
        self._in_int8 = [] if scales is None else [scales.contiguous(), -zero * weight.sum(1, dtype=torch.int32)]

    def multiply(self, operand: Scaled) -> Tensor:
        """Returns `(tokens, outputs)`, in bf16."""
        values, tokens, scales, _ = operand
        if values.shape[1] != self._inputs or values.dtype != self._takes or not values.is_contiguous():
            raise ValueError(f"A layer of {self._inputs} inputs cannot take {values.shape[1]} in {values.dtype}.")
        result = values.new_empty(tokens, self._outputs, dtype=torch.bfloat16)
        tensors = [values, self._panels, self._bias, result, *([] if scales is None else [scales]), *self._in_int8]
        product = _Product(tokens, self._panels.shape[1], self._outputs, *map(Tensor.data_ptr, tensors))
        library.LIBRARY.multiply(ctypes.byref(product))
        return result


def _in_groups(weight: Tensor) -> Tensor:
    """Returns `(outputs, groups)`, where a group is as many neighbouring inputs as fill 32 bits."""
    if weight.is_contiguous():
        return weight.view(torch.int32)
    # For a transposed weight, interleaving its rows is several times as fast as transposing it.
    return torch.stack(weight.T.unflatten(0, (-1, 4 // weight.itemsize)).unbind(1), -1).view(torch.int32)[..., 0].T
