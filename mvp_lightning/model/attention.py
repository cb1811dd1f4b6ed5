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
        """`query` is `(tokens, heads, head dim)`, `keys` and `values` are `(tokens, dim)`."""
        parts = [Context.of(keys, values, self.rows), *self.contexts]
        masks = [part.mask[:, None] for part in parts]
        if self.within is not None:
            masks[0] = masks[0] & self.within

        def joined(tensors: list[Tensor]) -> Tensor:
            whole = torch.cat([tensor.to(query.dtype) for tensor in tensors], 1) if self.contexts else tensors[0]
            return whole.unflatten(-1, query.shape[1:]).transpose(1, 2)

        attended = F.scaled_dot_product_attention(
            self.rows.pad(query).transpose(1, 2),
            joined([part.keys for part in parts]),
            joined([part.values for part in parts]),
            attn_mask=torch.cat([mask.expand(-1, masks[0].shape[1], -1) for mask in masks], -1)[:, None],
            dropout_p=dropout,
            scale=scale,
        )
        return self.rows.unpad(attended.transpose(1, 2))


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
