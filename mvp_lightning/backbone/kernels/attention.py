"""Softmax attention within rows that lie end to end, with a gradient."""

import ctypes
from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mvp_lightning.backbone.kernels import library
from mvp_lightning.backbone.kernels.library import Matrix, matrix, with_whole_rows

MAX_HEAD_NUMBERS = 65536
"""The most numbers in one head of a row's keys. The backward pass keeps five fp32 copies on a stack of 2 MiB."""


class _Keys(ctypes.Structure):
    _fields_ = (("starts", c_void_p), ("keys", Matrix), ("values", Matrix), ("distances", c_void_p))


class _Attention(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "heads", "key_heads", "size")),
        *(("scale", c_double), ("query_starts", c_void_p), ("queries", Matrix), ("own", _Keys), ("frozen", _Keys)),
        *(("mask", c_void_p), ("mask_strides", c_int64 * 3)),
    )


class Places:
    """Where rows lie that each have a tensor of their own. It keeps them alive."""

    def __init__(self, rows: Sequence[Tensor]) -> None:
        self._rows = rows
        self.distances = torch.tensor([row.data_ptr() for row in rows]) - rows[0].data_ptr()


class Keys(NamedTuple):
    """The keys and values of rows that lie end to end."""

    keys: Tensor  # (tokens, width)
    values: Tensor  # (tokens, width)
    bounds: Tensor  # (rows + 1,): where each row starts, and where the last one ends
    places: Places | None = None
    """For frozen rows that lie apart, all in one layout. `keys` and `values` are then views of the first row."""


def can_attend(query: Tensor, keys: Sequence[Tensor], max_keys: int) -> bool:
    """Whether `attend` can serve. `keys` are all the keys and values that a row may attend to."""
    size = query.shape[2]
    return library.fits([size]) and max_keys * size <= MAX_HEAD_NUMBERS and library.can_take(query, *keys)


def attend(
    query: Tensor, bounds: Tensor, own: Keys, scale: float, mask: Tensor | None, frozen: Keys | None = None
) -> Tensor:
    """Attends from each row's queries to its keys.

    Args:
        query: `(tokens, heads, head dim)`, as the result is.
        bounds: Where each row's queries start, and where the last row's end.
        own: The keys and values.
        scale: The factor on the scores.
        mask: What is added to the scores, `(rows or 1, heads or 1, longest queries or 1, longest keys)`.
        frozen: Further keys and values, which follow each row's own. Neither these nor the mask get a gradient.
    """
    tensors = [with_whole_rows(tensor) for tensor in (query.flatten(1), own.keys, own.values)]
    if frozen:
        frozen = frozen._replace(keys=with_whole_rows(frozen.keys), values=with_whole_rows(frozen.values))
    if mask is not None:
        mask = with_whole_rows(mask.float())
    layout = _Layout(query.shape[2], scale, bounds, own.bounds, frozen, mask)
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return (_WithGradient.apply if needs_gradient else _attend)(layout, *tensors).view(query.shape)


class _Layout(NamedTuple):
    """The arguments that get no gradient."""

    size: int
    scale: float
    query_bounds: Tensor
    key_bounds: Tensor
    frozen: Keys | None
    mask: Tensor | None

    def describe(self, queries: Tensor, keys: Tensor, values: Tensor) -> Any:
        shape = self.query_bounds.shape[0] - 1, queries.shape[1] // self.size, keys.shape[1] // self.size, self.size
        attention = _Attention(*shape, self.scale, self.query_bounds.data_ptr(), matrix(queries))
        attention.own = _Keys(self.key_bounds.data_ptr(), matrix(keys), matrix(values))
        if frozen := self.frozen:
            attention.frozen = _Keys(frozen.bounds.data_ptr(), matrix(frozen.keys), matrix(frozen.values))
            attention.frozen.distances = frozen.places and frozen.places.distances.data_ptr()
        if (mask := self.mask) is not None:
            strides = (stride if count > 1 else 0 for count, stride in zip(mask.shape[:3], mask.stride(), strict=False))
            attention.mask, attention.mask_strides = mask.data_ptr(), tuple(strides)
        return ctypes.byref(attention)


def _attend(layout: _Layout, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    output = queries.new_empty(queries.shape)
    library.LIBRARY.attend(layout.describe(queries, keys, values), ctypes.byref(matrix(output)))
    return output


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layout: _Layout, *tensors: Tensor) -> Tensor:
        context.layout = layout
        context.save_for_backward(*tensors)
        return _attend(layout, *tensors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        library.require_first_derivative()
        tensors, gradient = context.saved_tensors, with_whole_rows(gradient)
        gradients = [tensor.new_empty(tensor.shape) for tensor in tensors]
        matrices = (Matrix * 4)(*map(matrix, (gradient, *gradients)))
        library.LIBRARY.back_through_attention(context.layout.describe(*tensors), matrices)
        return None, *gradients
