"""The frozen pass over a text, and what read-only prompts, the head and the exits keep of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.attention import Attention, Context, KeysOnly
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import lower_pass
from mvp_lightning.backbone.passes import Pass, Step, run
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.backbone.sentence_encoder import SentencePooling
from mvp_lightning.tokens import Tokens

Pooling = Literal["first", SentencePooling]


class TextView(NamedTuple):
    """The options that a text's encoding depends on."""

    entry: int
    pooling: Pooling = "first"
    exits: tuple[int, ...] = ()
    """How many layers lie below each exit."""
    depths: tuple[int, ...] = ()
    """How many layers lie below each state that the head reads."""
    has_prompts: bool = True
    """Whether prompts need the text's keys and values, from `entry` up."""

    @property
    def start(self) -> int:
        """The first layer whose input is read."""
        return min((self.entry, *self.exits, *self.depths))

    @property
    def embeds(self) -> bool:
        """Whether the text is pooled as a sentence encoder pools it."""
        return self.pooling != "first"


class TextEncoding(NamedTuple):
    """All that the prompts and the head need from a batch of texts."""

    mask_states: Tensor  # (batch, dim), on entering the prompts' first layer
    text_states: Tensor  # (batch, dim), pooled after the last layer
    projections: Sequence[Tensor]  # keys, values, keys, ... of the prompts' layers, each (tokens, width)
    exits: Tensor | None = None  # (batch, exits, 2 * dim), what each exit reads
    depths: Tensor | None = None  # (batch, depths, dim), as `Encoded.depths`


def encode_text(backbone: Backbone, batch: Sequence[Tokens], view: TextView) -> TextEncoding:
    with backbone.frozen():
        return run(backbone, text_pass(backbone, batch, view))


def text_pass(backbone: Backbone, batch: Sequence[Tokens], view: TextView) -> Pass[TextEncoding]:
    states = yield from lower_pass(backbone, batch, view.start)
    return (yield from TextPass.start(backbone, batch, [view], view.start, states).finish())[view]


@dataclass
class TextPass:
    """Texts that are about to enter `layer`, with all that some views read of them below it."""

    backbone: Backbone
    batch: Sequence[Tokens]
    views: Sequence[TextView]
    layer: int
    states: Tensor
    projections: list[Tensor] = field(default_factory=list)
    """From the lowest entry up."""
    masks: dict[int, Tensor] = field(default_factory=dict)
    means: dict[int, Tensor] = field(default_factory=dict)
    """Each row's mask state, and its mean state, as it entered a layer."""
    tokens: dict[int, Tensor] | None = None
    """If they are kept for `token_shares`, the tokens' states behind `means`, and the final ones."""

    @classmethod
    def start(
        cls,
        backbone: Backbone,
        batch: Sequence[Tokens],
        views: Sequence[TextView],
        layer: int,
        states: Tensor,
        keeps_tokens: bool = False,
    ) -> "TextPass":
        texts = cls(backbone, batch, list(dict.fromkeys(views)), layer, states, tokens={} if keeps_tokens else None)
        texts._note()
        return texts

    def climb(self, layer: int) -> Pass[None]:
        attention = Attention(self._rows)
        while self.layer < layer:
            kept = self.projections if self.keys_at(self.layer) >= 0 else None
            self.states = yield Step(self.layer, self.states, attention, kept)
            self.layer += 1
            self._note()

    def keys_at(self, layer: int) -> int:
        """The place of a layer's keys among `projections`. It is negative for a layer whose keys no prompt reads."""
        return 2 * (layer - min((view.entry for view in self.views if view.has_prompts), default=self.backbone.depth))

    def finish(self) -> Pass[dict[TextView, TextEncoding]]:
        backbone, rows, projections = self.backbone, self._rows, self.projections
        yield from self.climb(last := backbone.depth - 1)
        states, anchors = self.states, backbone.anchors(self.batch)[:, 0]
        first_at = send(rows.starts + anchors, backbone.device)
        if any(view.embeds for view in self.views):
            states = yield Step(last, states, Attention(rows), projections)
            first = states[first_at]
            if self.tokens is not None:
                self.tokens[backbone.depth] = states
        else:
            yield Step(last, states, KeysOnly(rows.positions), projections)
            # The first token's own key and value are in the context already.
            nothing = torch.zeros(1, 1, 1, dtype=torch.bool, device=backbone.device)
            alone = Ragged([1] * len(self.batch), backbone.device, anchors)
            attention = Attention(alone, [Context.of(projections[-2], projections[-1], rows)], within=nothing)
            first = yield Step(last, states[first_at], attention)
        return {
            view: self._encoding(view, rows.pool(states, view.pooling) if view.embeds else first) for view in self.views
        }

    def token_shares(self, view: TextView) -> list[Tensor]:
        """Divide what a head reads of each finished text among its tokens: `(tokens, features)`, which sum to it.

        For a view with depths, they are `(tokens, depths, dim)`, and sum to `TextEncoding.depths`.
        """
        assert self.tokens is not None
        rows = self._rows

        def shares(layer: int) -> Iterator[Tensor]:
            pooling = view.pooling if layer == self.backbone.depth else "mean"
            for states in (self.tokens or {})[layer].float().split(rows.counts):
                alone = Ragged([len(states)], states.device)
                yield alone.pool(torch.eye(len(states), device=states.device), pooling).T * states

        def length(own: Tensor) -> Tensor:
            return own.sum(0).norm()

        if view.depths:
            return [torch.stack(own, 1) for own in zip(*map(shares, view.depths), strict=True)]
        pairs = zip(shares(self.backbone.depth), shares(view.entry), strict=True)
        return [final + entry * length(final) / length(entry) for final, entry in pairs]

    def _encoding(self, view: TextView, final: Tensor) -> TextEncoding:
        pooled = self.means | {self.backbone.depth: final}
        return TextEncoding(
            self.masks[view.entry],
            blend(final, self.means[view.entry]) if view.embeds else final,
            self.projections[-2 * (self.backbone.depth - view.entry) :] if view.has_prompts else [],
            torch.stack([self.exit_features(layer) for layer in view.exits], 1) if view.exits else None,
            torch.stack([pooled[layer] for layer in view.depths], 1) if view.depths else None,
        )

    def exit_features(self, layer: int) -> Tensor:
        return torch.cat([self.means[layer], self.masks[layer]], 1)

    def split(self) -> list["TextPass"]:
        """One for each text."""
        lengths = self._rows.counts
        return [
            replace(
                self,
                batch=[row],
                states=states,
                projections=projections,
                masks={layer: rows[at : at + 1] for layer, rows in self.masks.items()},
                means={layer: rows[at : at + 1] for layer, rows in self.means.items()},
            )
            for at, (row, states, *projections) in enumerate(
                zip(self.batch, *(tokens.split(lengths) for tokens in (self.states, *self.projections)), strict=True)
            )
        ]

    @staticmethod
    def gather(parts: Sequence["TextPass"]) -> "TextPass":
        """Texts that have come equally far, as one batch."""
        return replace(
            first := parts[0],
            batch=[row for part in parts for row in part.batch],
            states=torch.cat([part.states for part in parts]),
            projections=[torch.cat(each) for each in zip(*(part.projections for part in parts), strict=True)],
            masks={layer: torch.cat([part.masks[layer] for part in parts]) for layer in first.masks},
            means={layer: torch.cat([part.means[layer] for part in parts]) for layer in first.means},
        )

    @cached_property
    def _rows(self) -> Ragged:
        return Ragged([len(row.ids) for row in self.batch], self.backbone.device)

    @cached_property
    def _mask_at(self) -> Tensor:
        return send(self._rows.starts + self.backbone.anchors(self.batch)[:, 1], self.backbone.device)

    def _note(self) -> None:
        layer, is_exit = self.layer, any(self.layer in view.exits for view in self.views)
        entering = [view for view in self.views if view.entry == layer]
        if is_exit or entering:
            self.masks[layer] = self.states.index_select(0, self._mask_at)
        if is_exit or any(view.embeds for view in entering) or any(layer in view.depths for view in self.views):
            self.means[layer] = self._rows.mean(self.states)
            if self.tokens is not None:
                self.tokens[layer] = self.states


def mean_states(features: Tensor) -> Tensor:
    """The half of what an exit reads that describes the whole text."""
    return features.chunk(2, -1)[0]


def blend(final: Tensor, entry: Tensor) -> Tensor:
    """A text's pooled state after the last layer, plus its mean state at the method's entry, made equally long.

    The last layers of a sentence encoder keep a text's topic, and lose much of its wording and its tone.
    """
    return final + F.normalize(entry, dim=-1) * final.norm(dim=-1, keepdim=True)
