"""The one attention function, which the stock layers call through `transformers.AttentionInterface`.

It is the only step of a layer in which tokens meet, so it alone knows where rows end and what else they may read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from mvp_lightning.model.ragged import Ragged

IMPLEMENTATION = "mvp_lightning"
TUNED_DEVICES = ("cpu",)


class Context(NamedTuple):
    """Tokens that a row reads and does not change: a prefix, or the text under read-only prompts."""

    keys: Tensor  # (rows, tokens, dim)
    values: Tensor  # (rows, tokens, dim)
    mask: Tensor  # (rows, tokens), true where there is a token

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, rows: Ragged) -> "Context":
        return cls(rows.pad(keys), rows.pad(values), rows.mask)


@dataclass
class Attention:
    """Who attends to whom in one call of a layer: each token to its own row and to the contexts."""

    rows: Ragged
    contexts: Sequence[Context] = ()
    within: Tensor | None = None
    """`(longest, longest)`: narrows which tokens of its own row a token sees."""

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, dropout: float) -> Tensor:
        """`query` is `(tokens, heads, head dim)`, `keys` and `values` are `(tokens, dim)`.

        `_fused` is the general form. The other two give the same result, faster on a CPU.
        """
        if query.device.type in TUNED_DEVICES and not self.contexts and self.within is None:
            return self._row_by_row(query, keys, values, scale, dropout)
        parts = [Context.of(keys, values, self.rows), *self.contexts]
        masks = [part.mask[:, None] for part in parts]
        if self.within is not None:
            masks[0] = masks[0] & self.within
        mask = torch.cat([mask.expand(-1, masks[0].shape[1], -1) for mask in masks], -1)[:, None]
        few_queries = query.device.type in TUNED_DEVICES and self.within is not None
        attend = _part_by_part if few_queries else _fused
        return self.rows.unpad(
            attend(self.rows.pad(query).transpose(1, 2), parts, mask, scale, dropout).transpose(1, 2)
        )

    def _row_by_row(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, dropout: float) -> Tensor:
        """No padding and no mask, so not even rounding depends on the other rows."""
        lengths = self.rows.lengths.tolist()
        split = (tensor.reshape_as(query).split(lengths) for tensor in (query, keys, values))
        rows = ([tensor.transpose(0, 1)[None] for tensor in row] for row in zip(*split, strict=True))
        attended = (F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, scale=scale) for q, k, v in rows)
        return torch.cat([row[0].transpose(0, 1) for row in attended])


def _heads(tensor: Tensor, query: Tensor) -> Tensor:
    """From `(rows, tokens, dim)` to the query's `(rows, heads, tokens, head dim)` and number format."""
    by_head = tensor.unflatten(-1, (query.shape[1], -1)).transpose(1, 2)
    return by_head.to(query.dtype, memory_format=torch.contiguous_format)


def _fused(query: Tensor, parts: list[Context], mask: Tensor, scale: float, dropout: float) -> Tensor:
    keys, values = [_heads(part.keys, query) for part in parts], [_heads(part.values, query) for part in parts]
    key, value = (torch.cat(tensors, 2) if len(parts) > 1 else tensors[0] for tensors in (keys, values))
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=dropout, scale=scale)


def _part_by_part(query: Tensor, parts: list[Context], mask: Tensor, scale: float, dropout: float) -> Tensor:
    """Neither copies a frozen text's keys and values beside the prompts' nor takes their gradients."""
    scores = torch.cat([(query * scale) @ _heads(part.keys, query).mT for part in parts], -1)
    weights = F.dropout(scores.masked_fill(~mask, -torch.inf).softmax(-1), dropout)
    shares = weights.split([part.keys.shape[1] for part in parts], -1)
    return torch.stack([share @ _heads(part.values, query) for share, part in zip(shares, parts, strict=True)]).sum(0)


class Projected(Exception):  # noqa: N818 (control flow, not an error)
    """Leaves a stock layer once its keys and values exist, when nothing reads its outputs."""


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    attention: Attention | None,
    projections: list[Tensor],
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """The layer sees one long row, so tensors arrive as `(1, heads, tokens, head dim)`."""
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    keys, values = key.flatten(1), value.flatten(1)
    projections += [keys, values]
    if attention is None:
        raise Projected
    return attention(query, keys, values, scaling, dropout)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
