"""The GELU, the residual, the norm and the rounding between two products, in one pass over memory."""

import ctypes
from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.kernels import library
from mvp_lightning.backbone.kernels.library import Matrix, matrix


class _Steps(ctypes.Structure):
    _fields_ = (
        *(("tokens", c_int64), ("width", c_int64), ("input", Matrix), ("input_scales", c_void_p), ("bias", c_void_p)),
        *(("has_gelu", c_int64), ("residual", Matrix)),
        *(("norm_weight", c_void_p), ("norm_bias", c_void_p), ("norm_epsilon", c_double)),
        *(("states", Matrix), ("operand", Matrix)),
        *(("bytes", c_void_p), ("byte_scales", c_void_p), ("shrink", c_void_p), ("shift", c_void_p), ("zero", c_int64)),
    )


class Rounding(NamedTuple):
    """How an int8 product wants its tokens: `shrink * token + shift`, as bytes that are 0 at `zero`."""

    shrink: Tensor
    shift: Tensor
    zero: int


class Scaled(NamedTuple):
    """What goes into a product or comes out of it. In int8, it stands for `scales * values + bias`."""

    values: Tensor  # (rows, width), where the rows beyond `tokens` are padding
    tokens: int
    scales: Tensor | None = None  # (tokens,)
    bias: Tensor | None = None  # (width,)


def between_products(
    given: Scaled,
    into: torch.dtype | Rounding,
    rows: int,
    gelu: bool = False,
    residual: Tensor | None = None,
    norm: nn.LayerNorm | None = None,
    states: Tensor | None = None,
) -> Scaled:
    """Returns `norm(gelu(given) + residual)`, converted `into` a format and padded with zeros to so many `rows`.

    `states`, `(tokens, width)`, gets a copy.
    """
    steps, result = _steps(given, into, rows, gelu, residual, norm, states)
    library.LIBRARY.between_products(ctypes.byref(steps))
    return result


def back_between_products(
    gradients: Sequence[Tensor],
    given: Scaled,
    into: torch.dtype,
    rows: int,
    gelu: bool = False,
    residual: Tensor | None = None,
    norm: nn.LayerNorm | None = None,
    grad_residual: Tensor | None = None,
) -> Tensor:
    """The backward pass of `between_products`. The gradient of its result is the sum of `gradients`.

    Returns the gradient of `given`, converted and padded, and writes that of the residual to `grad_residual`.
    """
    steps, result = _steps(given, into, rows, gelu, residual, norm, grad_residual)
    parts = (Matrix * len(gradients))(*map(matrix, gradients))
    library.LIBRARY.back_between_products(ctypes.byref(steps), parts, len(parts))
    return result.values


def _steps(
    given: Scaled,
    into: torch.dtype | Rounding,
    rows: int,
    gelu: bool,
    residual: Tensor | None,
    norm: nn.LayerNorm | None,
    states: Tensor | None,
) -> tuple[_Steps, Scaled]:
    """Returns the kernel's arguments, and the result that it is to fill."""
    tokens, width, empty = given.tokens, given.values.shape[1], given.values.new_empty
    steps = _Steps(tokens, width, matrix(given.values), has_gelu=gelu)
    if given.scales is not None and given.bias is not None:
        steps.input_scales, steps.bias = given.scales.data_ptr(), given.bias.data_ptr()
    if residual is not None:
        steps.residual = matrix(residual)
    if norm is not None:
        steps.norm_weight, steps.norm_bias, steps.norm_epsilon = norm.weight.data_ptr(), norm.bias.data_ptr(), norm.eps
    if states is not None:
        steps.states = matrix(states)
    if isinstance(into, Rounding):
        values, scales = empty(rows, width, dtype=torch.uint8), empty(tokens, dtype=torch.float32)
        steps.bytes, steps.byte_scales = values.data_ptr(), scales.data_ptr()
        steps.shrink, steps.shift, steps.zero = into.shrink.data_ptr(), into.shift.data_ptr(), into.zero
    else:
        values, scales = empty(rows, width, dtype=into), None
        steps.operand = matrix(values)
    if rows > tokens:
        row_bytes = width * values.itemsize
        ctypes.memset(values.data_ptr() + tokens * row_bytes, 0, (rows - tokens) * row_bytes)
    return steps, Scaled(values, tokens, scales)
