"""Loads the compiled kernels, and describes tensors to them."""

import ctypes
import zlib
from collections.abc import Iterable
from ctypes import c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mvp_lightning.errors import MVPError

_TILE = 32
_DTYPES = (torch.float32, torch.bfloat16)


def _load() -> Any:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    folder = Path(__file__).parent
    # As in hatch_build.py, the pattern leaves out editors' hidden files.
    checksum = zlib.crc32(b"".join(source.read_bytes() for source in sorted(folder.glob("[a-z]*.[ch]"))))
    try:  # The name has the sources' checksum, so that a library from before a `git pull` is never called.
        return ctypes.CDLL(str(folder / f"libkernels-{checksum:08x}.so"))
    except OSError:  # It was not built, or this torch has no OpenMP runtime to share.
        return None


LIBRARY = _load()


def are_loaded() -> bool:
    return LIBRARY is not None


def fits(widths: Iterable[int]) -> bool:
    """Whether the kernels can take states or heads of these widths."""
    return not any(width % _TILE for width in widths)


def are_allowed() -> bool:
    """Whether operations may be other than torch's own.

    They may not under `torch.compile` or `torch.func`, nor where the user has turned off torch's fused attention.
    """
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    return torch.backends.cuda.flash_sdp_enabled()  # The switch is for the CPU too.


def can_take(*tensors: Tensor) -> bool:
    """Whether the kernels are there and allowed, and these are plain tensors in a CPU's memory."""
    if not (are_loaded() and are_allowed()):
        return False
    return all(type(tensor) is Tensor and tensor.is_cpu and tensor.dtype in _DTYPES for tensor in tensors)


def require_first_derivative() -> None:
    """Refuses a backward pass with `create_graph`. `once_differentiable` would let it drop terms without an error."""
    if torch.is_grad_enabled():
        raise MVPError(
            "The CPU kernels have no second derivative. Run the forward pass under "
            "torch.nn.attention.sdpa_kernel(SDPBackend.MATH), which turns them off."
        )


class Matrix(ctypes.Structure):
    """Points at a tensor's numbers. It does not keep the tensor alive."""

    _fields_ = (("data", c_void_p), ("stride", c_int64), ("is_bf16", c_int64))


def matrix(tensor: Tensor) -> Matrix:
    assert tensor.stride(1) == 1
    assert tensor.dtype in _DTYPES
    return Matrix(tensor.data_ptr(), tensor.stride(0), tensor.dtype == torch.bfloat16)


def with_whole_rows(tensor: Tensor) -> Tensor:
    """Returns the tensor, or a copy if the numbers of a row do not lie side by side."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
