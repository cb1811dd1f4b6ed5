"""The interface that MVP and every baseline share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mvp_lightning.model.attention import Attention, Context
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.pool import Pool
from mvp_lightning.tokens import Tokens


@dataclass
class Branches:
    """What a method makes of a batch: K branches a row, one for a baseline."""

    summary: Tensor
    """`(batch, K, dim)`, read by a plain head."""
    answer: Tensor
    """`(batch, K, dim)`, read by a head of label words."""
    log_weights: Tensor
    """`(batch, K)`, the logarithm of the gate's weights."""

    @classmethod
    def single(cls, summary: Tensor, answer: Tensor) -> "Branches":
        """One branch, from `(batch, dim)` states."""
        return cls(summary[:, None], answer[:, None], summary.new_zeros(len(summary), 1, dtype=torch.float32))


class Penalty(NamedTuple):
    weight: float
    value: Tensor


class Method(nn.Module):
    """A way to adapt a backbone. As it stands it runs the plain encoder, so that only the head learns.

    The constructor takes and checks options, which become `--model.method.*` flags. Weights are made in `attach`.
    Whatever then requires a gradient, here or in the backbone, is trained and saved.
    """

    alters_backbone = False
    """True if `attach` changes what the backbone computes, so that other packs cannot share it."""
    needs_mask = False
    """True if the template must hold `<mask>`."""

    def attach(self, backbone: Backbone) -> None:
        """Make this method's weights, or unfreeze the backbone's."""

    def initialise(self, backbone: Backbone) -> None:
        """Set starting values that take work to find. Loading a pack skips this."""

    def contexts(self, layer: int, rows: int) -> Sequence[Context]:
        """Extra keys and values that the text attends to in a layer."""
        return ()

    def forward(self, backbone: Backbone, batch: Sequence[Tokens]) -> Branches:
        states, rows = backbone.embed(batch)
        last = backbone.depth - 1
        for layer in range(last):
            states = backbone.layer(layer, states, Attention(rows, self.contexts(layer, len(batch))))
        wanted = rows.starts[:, None] + torch.tensor([[0, row.mask_at] for row in batch])
        return Branches.single(*backbone.last_layer(states, rows, wanted, self.contexts(last, len(batch))).unbind(1))

    def penalties(self, branches: Branches, pool: Pool) -> dict[str, Penalty]:
        """Extra loss terms by name."""
        return {}
