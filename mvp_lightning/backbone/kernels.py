"""Calls `kernels.c`, which pip compiles where there is a compiler for x86. Without it, torch's operations serve."""

import ctypes
import zlib
from collections.abc import Iterable, Sequence
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

MAX_KEYS, MAX_HEAD_SIZE = 1024, 128
"""One head's keys and values are copied to a thread's stack."""
_TILE, _PANEL = 32, 64
_DTYPES = (torch.float32, torch.bfloat16)


def _load() -> Any:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    source = Path(__file__).with_suffix(".c")
    try:  # The name has the source's checksum, so that a library from before a `git pull` is never called.
        return ctypes.CDLL(str(source.with_name(f"libkernels-{zlib.crc32(source.read_bytes()):08x}.so")))
    except OSError:  # It was not built, or this torch has no OpenMP runtime to share.
        return None


LIBRARY = _load()


class _Matrix(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64), ("is_bf16", c_int64))


class _Steps(ctypes.Structure):
    _fields_ = (
        *(("tokens", c_int64), ("width", c_int64), ("input", _Matrix), ("input_scales", c_void_p), ("bias", c_void_p)),
        *(("has_gelu", c_int64), ("residual", _Matrix)),
        *(("norm_weight", c_void_p), ("norm_bias", c_void_p), ("norm_epsilon", c_double)),
        *(("states", _Matrix), ("operand", _Matrix)),
        *(("bytes", c_void_p), ("byte_scales", c_void_p), ("shrink", c_void_p), ("shift", c_void_p), ("zero", c_int64)),
    )


class _Attention(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "heads", "key_heads", "size")),
        *(("scale", c_double), ("query_starts", c_void_p), ("key_starts", c_void_p)),
        *((name, _Matrix) for name in ("queries", "keys", "values", "output")),
        *(("mask", c_void_p), ("mask_strides", c_int64 * 3)),
    )


class _Reading(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "heads", "key_heads", "queries", "size", "longest")),
        *(("starts", c_void_p), ("text", _Matrix), ("states", c_void_p), ("scores", c_void_p)),
    )


class _Product(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("tokens", "groups", "outputs")),
        *(
            (name, c_void_p)
            for name in ("states", "weights", "bias", "result", "token_scales", "output_scales", "offsets")
        ),
    )


def fits(widths: Iterable[int]) -> bool:
    """Whether the kernels can take states or heads of these widths."""
    return not any(width % _TILE for width in widths)


def can_take(*tensors: Tensor) -> bool:
    """Whether the kernels are there, and these are plain tensors in a CPU's memory that need no gradient."""
    if not LIBRARY or torch.compiler.is_compiling():
        return False
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return False
    return all(type(tensor) is Tensor and tensor.is_cpu and tensor.dtype in _DTYPES for tensor in tensors)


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
    tokens, width, empty = given.tokens, given.values.shape[1], given.values.new_empty
    steps = _Steps(tokens, width, _matrix(given.values), has_gelu=gelu)
    if given.scales is not None and given.bias is not None:
        steps.input_scales, steps.bias = given.scales.data_ptr(), given.bias.data_ptr()
    if residual is not None:
        steps.residual = _matrix(residual)
    if norm is not None:
        steps.norm_weight, steps.norm_bias, steps.norm_epsilon = norm.weight.data_ptr(), norm.bias.data_ptr(), norm.eps
    if states is not None:
        steps.states = _matrix(states)
    if isinstance(into, Rounding):
        values, scales = empty(rows, width, dtype=torch.uint8), empty(tokens, dtype=torch.float32)
        steps.bytes, steps.byte_scales = values.data_ptr(), scales.data_ptr()
        steps.shrink, steps.shift, steps.zero = into.shrink.data_ptr(), into.shift.data_ptr(), into.zero
    else:
        values, scales = empty(rows, width, dtype=into), None
        steps.operand = _matrix(values)
    row_bytes = width * values.itemsize
    ctypes.memset(values.data_ptr() + tokens * row_bytes, 0, (rows - tokens) * row_bytes)
    LIBRARY.between_products(ctypes.byref(steps))
    return Scaled(values, tokens, scales)


def can_attend(query: Tensor, keys: Sequence[Tensor], most_keys: int) -> bool:
    """`keys` are all the keys and values that a row may attend to."""
    size = query.shape[2]
    return fits([size]) and size <= MAX_HEAD_SIZE and most_keys <= MAX_KEYS and can_take(query, *keys)


def attend(
    query: Tensor, keys: Tensor, values: Tensor, bounds: tuple[Tensor, Tensor], scale: float, mask: Tensor | None
) -> Tensor:
    """Softmax attention within rows that lie end to end.

    Args:
        query: `(tokens, heads, head dim)`, as the result is.
        keys: `(key tokens, width)`.
        values: Likewise.
        bounds: For the queries and for the keys, `(rows + 1,)`: where each row starts, and where the last one ends.
        scale: Multiplies the scores.
        mask: Is added to them, `(rows or 1, heads or 1, longest queries or 1, longest keys)`.
    """
    (tokens, heads, size), rows = query.shape, bounds[0].shape[0] - 1
    output = query.new_empty(tokens, heads * size)
    matrices = [_with_whole_rows(tensor) for tensor in (query.flatten(1), keys, values, output)]
    starts = (own.data_ptr() for own in bounds)
    attention = _Attention(rows, heads, keys.shape[1] // size, size, scale, *starts, *map(_matrix, matrices))
    if mask is not None:
        mask = _with_whole_rows(mask.float())
        strides = (stride if count > 1 else 0 for count, stride in zip(mask.shape[:3], mask.stride(), strict=False))
        attention.mask, attention.mask_strides = mask.data_ptr(), tuple(strides)
    LIBRARY.attend(ctypes.byref(attention))
    return output.view(tokens, heads, size)


class FrozenText(NamedTuple):
    """The keys or the values of texts that lie end to end, for products that neither pad nor copy them."""

    tokens: Tensor  # (tokens, width)
    bounds: Tensor  # (rows + 1,)
    longest: int
    size: int
    """The width of a head."""

    def scores(self, query: Tensor) -> Tensor:
        """Maps `(rows, heads, queries, size)` to `(rows, heads, queries, longest)`. Padding scores 0."""
        return _TextProduct.apply(query, self, True)

    def sums(self, shares: Tensor) -> Tensor:
        """Maps `(rows, heads, queries, longest)` to `(rows, heads, queries, size)`."""
        return _TextProduct.apply(shares, self, False)


class _TextProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, text: FrozenText, gives_scores: bool) -> Tensor:
        context.arguments = text, not gives_scores
        given, (rows, heads, queries, _) = given.float().contiguous(), given.shape
        result = given.new_zeros(rows, heads, queries, text.longest if gives_scores else text.size)
        states, scores = (given, result) if gives_scores else (result, given)
        tokens = _with_whole_rows(text.tokens)
        shape = rows, heads, tokens.shape[1] // text.size, queries, text.size, text.longest
        reading = _Reading(*shape, text.bounds.data_ptr(), _matrix(tokens), states.data_ptr(), scores.data_ptr())
        LIBRARY.multiply_text(ctypes.byref(reading), gives_scores)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _TextProduct.apply(gradient, *context.arguments), None, None


def multiplies_fastest(weight: Tensor) -> bool:
    """Whether `Panels` should take this weight. They need a CPU with bf16. If that has AMX, oneDNN is faster."""
    has_only_vectors = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    return bool(LIBRARY) and has_only_vectors and not any(width % _PANEL for width in weight.shape)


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
        self._panels = weight.contiguous().view(torch.int32).unflatten(0, (-1, _PANEL)).mT.contiguous()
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
        LIBRARY.multiply(ctypes.byref(product))
        return result


def _with_whole_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _matrix(tensor: Tensor) -> _Matrix:
    assert tensor.stride(1) == 1
    assert tensor.dtype in _DTYPES
    return _Matrix(tensor.data_ptr(), tensor.stride(0), tensor.dtype == torch.bfloat16)
