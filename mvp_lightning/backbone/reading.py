"""The attention of read-only prompts to their texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.attention import Attention, Context, Scoring, Text
from mvp_lightning.backbone.ragged import Ragged


class ScatteredProjections(Sequence[Tensor]):
    """The keys and values of texts that each have a tensor of their own: `(tokens, count, width)`, flattened.

    The CPU's kernel reads them where they lie. Whatever else asks for them gets a copy with the texts end to end.
    """

    def __init__(self, texts: Sequence[Tensor], count: int, width: int) -> None:
        self._texts, self._shape = texts, (-1, count, width)

    def __len__(self) -> int:
        return self._shape[1]

    def __getitem__(self, at: Any) -> Any:
        return self._joined[at]

    def in_place(self, at: int, rows: Ragged) -> Text:
        """The keys at this place, and the values that follow them."""
        return Text(self._first[at], self._first[at + 1], rows, self._places)

    @cached_property
    def _joined(self) -> Sequence[Tensor]:
        return torch.cat(list(self._texts)).view(self._shape).unbind(1)

    @cached_property
    def _first(self) -> Sequence[Tensor]:
        return self._texts[0].view(self._shape).unbind(1)

    @cached_property
    def _places(self) -> kernels.Places:
        return kernels.Places(self._texts)


@dataclass
class Reading:
    """Attends to the rows' own tokens and to a text, whose keys and values may come from the same call of the layer."""

    attention: Attention
    text: Ragged
    projections: Sequence[Tensor]
    at: int
    """The place of the keys among `projections`. The values follow them."""

    @property
    def positions(self) -> Tensor:
        return self.attention.positions

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        projections, at = self.projections, self.at
        if isinstance(projections, ScatteredProjections) and query.is_cpu:
            text = projections.in_place(at, self.text)
        else:
            text = Text(projections[at], projections[at + 1], self.text)
        is_frozen = not (text.keys.requires_grad or text.values.requires_grad)
        if is_frozen and (attended := self.attention.in_kernel(query, keys, values, scoring, text)) is not None:
            return attended
        context = Context.of(projections[at], projections[at + 1], self.text)
        return self.attention.over([context])(query, keys, values, scoring)
