"""The attention of read-only prompts to their texts."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.attention import Attention, Context, Scoring, by_heads
from mvp_lightning.backbone.ragged import Ragged


@dataclass
class Reading:
    """Attends to the rows' own tokens and to a text, whose keys and values may come from the same call of the layer."""

    attention: Attention
    text: Ragged
    projections: list[Tensor]
    at: int
    """The place of the keys among `projections`. The values follow them."""

    @property
    def positions(self) -> Tensor:
        return self.attention.positions

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        text_keys, text_values = self.projections[self.at : self.at + 2]
        if query.requires_grad and kernels.fits(query.shape[2:]) and kernels.can_take(text_keys, text_values):
            with torch.autocast("cpu", enabled=False):
                return self._in_place(query.float(), keys, values, scoring).to(query.dtype)
        return self.attention.over([Context.of(text_keys, text_values, self.text)])(query, keys, values, scoring)

    def _in_place(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """Leaves the text's keys and values where they lie. Copying them would take a third of a training step."""
        rows, text = self.attention.rows, self.text
        text_keys, text_values = (
            kernels.FrozenText(tokens, text.bounds, text.longest, query.shape[2])
            for tokens in self.projections[self.at : self.at + 2]
        )
        own = Context.of(keys, values, rows)
        text_places = own._replace(mask=text.mask, positions=text.padded_positions)  # A mask needs no keys.
        mask = self.attention.mask(query.dtype, [own, text_places], scoring.bias)
        scaled = (rows.pad(query) * scoring.scale).transpose(1, 2)
        scores = torch.cat([scaled @ by_heads(own.keys, scaled).mT, text_keys.scores(scaled)], -1) + mask
        to_own, to_text = F.dropout(scores.softmax(-1), scoring.dropout).split([rows.longest, text.longest], -1)
        return rows.unpad((to_own @ by_heads(own.values, scaled) + text_values.sums(to_text)).transpose(1, 2))
