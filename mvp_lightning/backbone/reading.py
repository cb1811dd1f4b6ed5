"""The attention of read-only prompts to their texts."""

from dataclasses import dataclass

from torch import Tensor

from mvp_lightning.backbone.attention import Attention, Context, Scoring, Text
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
        text = Text(self.projections[self.at], self.projections[self.at + 1], self.text)
        is_frozen = not (text.keys.requires_grad or text.values.requires_grad)
        if is_frozen and (attended := self.attention.in_kernel(query, keys, values, scoring, text)) is not None:
            return attended
        return self.attention.over([Context.of(*text)])(query, keys, values, scoring)
