"""The one attention function, which the stock layers call through `transformers.AttentionInterface`.

It is the only step of a layer in which tokens meet, so it alone knows where rows end and what else they may read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from threading import Lock
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.adaptation import stock_attention, stock_mask
from mvp_lightning.backbone.ragged import Ragged

IMPLEMENTATION = "mvp_lightning"
CPU_DEVICES = ("cpu",)
"""The device types that take the CPU's path, which saves arithmetic. The others' path saves launching operations."""
SPARE_TOKENS = 2048
"""The most needless tokens that a GPU computes in a layer, to save the operations that would drop them.

It is an estimate: an H100 takes about as long for so many in RoBERTa-base as it waits for a dozen launches.
"""
_MASK_ALIGNMENT = 16
Bias = Callable[[Tensor], Tensor]
"""Maps each key's position less each query's, `(rows, queries, keys)`, to `(rows, heads or 1, queries, keys)`."""


def is_cpu(device: torch.device) -> bool:
    return device.type in CPU_DEVICES


def can_spare(tokens: int, device: torch.device) -> bool:
    """Whether computing this many needless tokens takes the device less time than dropping them would."""
    return not is_cpu(device) and tokens <= SPARE_TOKENS


class Scoring(NamedTuple):
    """How a layer turns the products of queries and keys into weights."""

    scale: float
    dropout: float
    bias: Bias | None


class Attends(Protocol):
    @property
    def positions(self) -> Tensor:
        """Each token's place in its row, `(tokens,)`."""

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """`query` and the result are `(tokens, heads, head dim)`; `keys` and `values` are `(tokens, width)`."""


class Context(NamedTuple):
    """Tokens that a row reads and does not change: a prefix, or the text under read-only prompts."""

    keys: Tensor  # (rows, tokens, width)
    values: Tensor  # (rows, tokens, width)
    mask: Tensor  # (rows, tokens), true where there is a token
    positions: Tensor | None = None  # (rows, tokens); a prefix has none, and is seen alike from everywhere

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, rows: Ragged) -> "Context":
        return cls(rows.pad(keys), rows.pad(values), rows.mask, rows.padded_positions)


class Text(NamedTuple):
    """The keys and values of texts that lie end to end."""

    keys: Tensor  # (tokens, width)
    values: Tensor  # (tokens, width)
    rows: Ragged
    places: kernels.Places | None = None
    """Set if each text has a tensor of its own. `keys` and `values` are then those of the first text."""


@dataclass
class Attention:
    """Who attends to whom: each token to its own row and to the contexts.

    A pass that gives one `Attention` to all its layers has its mask built once.
    """

    rows: Ragged
    contexts: Sequence[Context] = ()
    within: Tensor | None = None
    """`(rows or 1, longest, longest)`: narrows which tokens of its own row a token sees."""
    _last_mask: list[Any] = field(default_factory=list)

    @property
    def positions(self) -> Tensor:
        return self.rows.positions

    def over(self, contexts: Sequence[Context]) -> "Attention":
        """A copy that attends to another layer's keys and values of the same tokens, and so keeps the mask."""
        return replace(self, contexts=contexts)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """`_at_once` is the general form. The others give the same result, faster on a CPU."""
        on_cpu = is_cpu(query.device)
        if (attended := self.in_kernel(query, keys, values, scoring)) is not None:
            return attended
        if on_cpu and not self.contexts and self.within is None:
            return self._row_by_row(query, keys, values, scoring)
        parts = [Context.of(keys, values, self.rows), *self.contexts]
        padded = self.rows.pad(query).transpose(1, 2)
        form = _part_by_part if on_cpu and self.within is not None else _at_once
        return self.rows.unpad(
            form(padded, parts, self.mask(padded.dtype, parts, scoring.bias), scoring).transpose(1, 2)
        )

    def mask(self, dtype: torch.dtype, parts: list[Context], bias: Bias | None) -> Tensor:
        """What is added to the scores. The first part holds the rows' own tokens."""
        if self._last_mask[:2] != [bias, dtype]:
            mask = _mask(dtype, parts, self.within, bias)
            # CUDA's fused kernels need a last stride of 1, and would copy a mask with unaligned rows in every layer.
            aligned = F.pad(mask.contiguous(), (0, -mask.shape[3] % _MASK_ALIGNMENT))[..., : mask.shape[3]]
            self._last_mask[:] = bias, dtype, aligned
        return self._last_mask[2]

    def _bias_in_row(self, dtype: torch.dtype, bias: Bias | None) -> Tensor | None:
        """The bias of the longest row, `(1, heads or 1, longest, longest)`, of which a shorter row takes a corner."""
        if bias and self._last_mask[:2] != [bias, dtype]:
            places = torch.arange(self.rows.longest)
            self._last_mask[:] = bias, dtype, bias((places - places[:, None])[None]).to(dtype).contiguous()
        return self._last_mask[2] if bias else None

    def in_kernel(
        self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring, text: Text | None = None
    ) -> Tensor | None:
        """Attends with the CPU's kernel, also to a `text` that needs no gradient. Returns `None` if it cannot."""
        if scoring.dropout or not is_cpu(query.device):
            return None
        rows, read = self.rows, [tensor for context in self.contexts for tensor in (context.keys, context.values)]
        max_keys = padded_keys = rows.longest + sum(context.keys.shape[1] for context in self.contexts)
        if text:
            read, max_keys = [*read, text.keys, text.values], padded_keys + text.rows.longest
        if not kernels.can_attend(query, [keys, values, *read], max_keys):
            return None
        mask: Tensor | None
        if self.contexts or text or self.within is not None:
            parts = [Context.of(keys, values, rows), *self.contexts]
            keys = _cat([part.keys for part in parts], 1).flatten(0, 1)
            values = _cat([part.values for part in parts], 1).flatten(0, 1)
            bounds = torch.arange(0, keys.shape[0] + 1, padded_keys)
            if text:  # A mask needs no keys, so the text's are not padded.
                parts.append(parts[0]._replace(mask=text.rows.mask, positions=text.rows.padded_positions))
            mask = self.mask(torch.float32, parts, scoring.bias)
        else:
            bounds, mask = rows.bounds, self._bias_in_row(torch.float32, scoring.bias)
        if mask is not None and mask.requires_grad:
            return None
        frozen = kernels.Keys(text.keys, text.values, text.rows.bounds, text.places) if text else None
        return kernels.attend(query, rows.bounds, kernels.Keys(keys, values, bounds), scoring.scale, mask, frozen)

    def _row_by_row(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """Attends with no padding, so not even rounding depends on other rows. Equally long neighbours go as one."""
        lengths, added = self.rows.counts, self._bias_in_row(query.dtype, scoring.bias)
        by_head = (tensor.unflatten(1, (-1, query.shape[2])) for tensor in (keys, values))
        attended = []
        shapes = [(len(list(same)), length) for length, same in groupby(lengths)]
        parts = (tensor.split([count * length for count, length in shapes]) for tensor in (query, *by_head))
        for (count, length), *rows in zip(shapes, *parts, strict=True):
            q, k, v = (tensor.unflatten(0, (count, length)).transpose(1, 2) for tensor in rows)
            mask = None if added is None else added[..., :length, :length]
            attended.append(_sdpa(q, k, v, mask, scoring, enable_gqa=True).transpose(1, 2).flatten(0, 1))
        return _cat(attended, 0)


def by_heads(tensor: Tensor, query: Tensor) -> Tensor:
    """Converts `(rows, tokens, width)` to the query's `(rows, heads, tokens, head dim)` and number format."""
    by_head = tensor.unflatten(-1, (-1, query.shape[3])).transpose(1, 2)
    if (sharing := query.shape[1] // by_head.shape[1]) > 1:
        by_head = by_head.repeat_interleave(sharing, 1)
    return by_head.to(query.dtype, memory_format=torch.contiguous_format)


def _mask(dtype: torch.dtype, parts: list[Context], within: Tensor | None, bias: Bias | None) -> Tensor:
    """Returns what is added to the scores of all parts. It is finite, since a padding query may see nothing."""
    masks, query_positions = [], parts[0].positions
    for part in parts:
        seen = part.mask[:, None] & within if part is parts[0] and within is not None else part.mask[:, None]
        added = part.mask.new_zeros((), dtype=dtype)
        if bias and query_positions is not None and part.positions is not None:
            added = bias(part.positions[:, None] - query_positions[:, :, None]).to(dtype)
        masks.append(torch.where(seen[:, None], added, -torch.inf))
    shape = torch.broadcast_shapes(*(mask.shape[:3] for mask in masks))
    return _cat([mask.expand(*shape, -1) for mask in masks], 3).clamp(min=torch.finfo(dtype).min / 2)


def _cat(tensors: list[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


def fused(query: Tensor, parts: list[Context], within: Tensor | None, scoring: Scoring) -> Tensor:
    """Attends in one call. `query` is `(rows, heads, longest, head dim)`, and the first part holds its own tokens."""
    return _at_once(query, parts, _mask(query.dtype, parts, within, scoring.bias), scoring)


def _at_once(query: Tensor, parts: list[Context], mask: Tensor, scoring: Scoring) -> Tensor:
    keys, values = [by_heads(part.keys, query) for part in parts], [by_heads(part.values, query) for part in parts]
    return _sdpa(query, _cat(keys, 2), _cat(values, 2), mask, scoring)


def _part_by_part(query: Tensor, parts: list[Context], mask: Tensor, scoring: Scoring) -> Tensor:
    """Attends without copying a frozen text's keys and values beside the prompts', or taking their gradients."""
    scaled = query.contiguous() * scoring.scale
    scores = torch.cat([scaled @ by_heads(part.keys, query).mT for part in parts], -1) + mask
    shares = F.dropout(scores.softmax(-1), scoring.dropout).split([part.keys.shape[1] for part in parts], -1)
    return reduce(torch.add, (share @ by_heads(part.values, query) for share, part in zip(shares, parts, strict=True)))


def _sdpa(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scoring: Scoring, **options: bool
) -> Tensor:
    needs_gradient = query.requires_grad or keys.requires_grad or values.requires_grad
    if needs_gradient and query.dtype == torch.bfloat16 and is_cpu(query.device):
        # On short rows, the CPU's backward pass takes about three times as long in bf16 as in fp32.
        with torch.autocast("cpu", enabled=False):
            mask = None if mask is None else mask.float()
            return _sdpa(query.float(), keys.float(), values.float(), mask, scoring, **options).to(query.dtype)
    with without_cudnn():
        return F.scaled_dot_product_attention(
            query, keys, values, mask, scoring.dropout, scale=scoring.scale, **options
        )


class _CudnnGuard:
    """Turns cuDNN's attention off, since it plans afresh for each new shape and has given NaN gradients under masks.

    The switch is global, so it is turned back only when the last thread leaves. `sdpa_kernel` does not count threads,
    and would also turn on backends that the user has turned off.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._was_enabled = Lock(), 0, False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._inside:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._inside -= 1
                if not self._inside:
                    torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


without_cudnn = _CudnnGuard()


class Projected(Exception):  # noqa: N818 (control flow, not an error)
    """Leaves a stock layer once its keys and values exist, when nothing reads its outputs."""


@dataclass
class KeysOnly:
    """Stands where an `Attention` would, for tokens that are read and whose outputs are not needed."""

    positions: Tensor

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        raise Projected


@dataclass
class SideBySide:
    """The attentions of several passes whose tokens lie end to end in one call of a layer."""

    parts: list[Attends]
    sizes: list[int]
    keeps: list[list[Tensor] | None]
    """Where each part's keys and values are appended. That comes first, so that the other parts can read them."""

    @property
    def positions(self) -> Tensor:
        return torch.cat([part.positions for part in self.parts])

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        shares = list(zip(*(tensor.split_with_sizes(self.sizes) for tensor in (query, keys, values)), strict=True))
        for keep, (_, *projections) in zip(self.keeps, shares, strict=True):
            if keep is not None:
                keep.extend(projections)
        return torch.cat([part(q, k, v, scoring) for part, (q, k, v) in zip(self.parts, shares, strict=True)])


class Call(NamedTuple):
    """What travels through a stock layer to `attend`."""

    attention: Attends
    bias: Bias | None
    projections: list[Tensor]

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, dropout: float) -> Tensor:
        """The shapes are those of `Attends`."""
        self.projections.extend([keys, values])
        return self.attention(query, keys, values, Scoring(scale, dropout, self.bias))


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    call: Call | None = None,
    dropout: float = 0.0,
    **options: Any,
) -> tuple[Tensor, None]:
    """With a `call`, the layer sees one long row: `(1, heads, tokens, head dim)`. The stock `forward` has none."""
    if call is None:
        with without_cudnn():
            return stock_attention(
                module, query, key, value, attention_mask, scaling=scaling, dropout=dropout, **options
            )
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    return call.attend(query, key.flatten(1), value.flatten(1), scaling, dropout)[None], None


AttentionInterface.register(IMPLEMENTATION, attend)
AttentionMaskInterface.register(IMPLEMENTATION, stock_mask)
