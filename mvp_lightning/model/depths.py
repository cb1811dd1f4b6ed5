"""A mixture whose branches read the frozen text at different depths."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Branches, Method, check_exits, exit_layers, require_one_of
from mvp_lightning.model.plan import Encoded, Plan
from mvp_lightning.model.text_pass import Pooling, TextPass

VARIANCE_FLOOR = 0.3
"""This share of a depth's mean variance is added to each feature's, which few rows estimate badly."""


class Depths(Method):
    """A linear head on the text's mean state at each of several depths. Their logits are added, with learned weights.

    Lower layers keep a text's words, middle ones its tone, and the last its topic. The weighted heads lie end to end
    as the task's head, which `training/depth_fit.py` fits. No prompt is added.

    Args:
        depths: Shares of the layers below each head, from 0 for the word embeddings to 1 for the final states.
        pooling: How the final states are pooled: 'mean', 'cls', 'last' or 'first'. Lower ones are always averaged.
        exits: With 'all', a row may stop at any of these heads, with the sum so far as its answer. Shares of the depth
            add separate heads there, as they do to prompts.
        max_disagreement: With exits, the share of answers that may differ from those at full depth. Default: 0 with
            'all', so that rows stop only where a prediction asks for it, and otherwise 0.01.
    """

    read_only = reads_depths = True
    free_options = ("exits", "max_disagreement")
    centre: Tensor
    scale: Tensor
    """Both are `(depths, dim)`."""

    def __init__(
        self,
        depths: Sequence[float] = (0.0, 0.17, 0.34, 0.5, 0.67, 0.84, 1.0),
        pooling: Pooling = "mean",
        exits: Literal["all"] | Sequence[float] = (),
        max_disagreement: float | None = None,
    ) -> None:
        super().__init__()
        if not depths or not all(0 <= share <= 1 for share in depths):
            raise MVPError(f"--model.method.depths are one or more shares of the depth, from 0 to 1, not {depths}.")
        require_one_of("pooling", pooling, get_args(Pooling))
        self.depths, self.exits_at_depths = list(depths), exits == "all"
        self.exits = [] if exits == "all" else list(exits)
        usual = 0.0 if self.exits_at_depths else Method.max_disagreement
        self.max_disagreement = usual if max_disagreement is None else max_disagreement
        check_exits(self.exits, self.max_disagreement)
        self.pooling: Pooling = pooling

    def attach(self, backbone: Backbone) -> None:
        self.layers = tuple(sorted({int(share * backbone.depth + 1e-9) for share in self.depths}))
        self.middle, self.exit_layers = backbone.depth // 2, exit_layers(self.exits, backbone.depth)
        self.register_buffer("centre", torch.zeros(len(self.layers), backbone.dim))
        self.register_buffer("scale", torch.ones(len(self.layers), backbone.dim))

    def plan(self) -> Plan:
        return replace(
            super().plan(),
            entry=self.middle,  # Only the embedding uses it, by which a text is found unfamiliar.
            read_only=True,
            pooling=self.pooling,
            exits=self.exit_layers,
            depths=self.layers,
        )

    def read(self, encoded: Encoded) -> Branches:
        assert encoded.depths is not None
        states = self.standardised(encoded.depths)
        return replace(super().read(encoded), depths=states, exits=states[:, :-1] if self.exits_at_depths else None)

    def exit_features(self, texts: TextPass, layers: Sequence[int]) -> Tensor:
        if not self.exits_at_depths:
            return super().exit_features(texts, layers)
        return self.standardised(torch.stack([texts.means[layer] for layer in layers], 1))

    def standardised(self, states: Tensor) -> Tensor:
        """Centre and scale `(batch, depths, dim)`, or its lowest depths, and give each state the length 1."""
        count = states.shape[1]
        return F.normalize((at_least_fp32(states) - self.centre[:count]) / self.scale[:count], dim=-1)

    def standardised_shares(self, shares: Tensor) -> Tensor:
        """Map the tokens' shares of one text's states, `(tokens, depths, dim)`, to their shares of the head's input."""
        shares = (shares - self.centre / len(shares)) / self.scale
        return (shares / shares.sum(0).norm(dim=-1, keepdim=True).clamp(min=1e-12)).flatten(1)

    def set_statistics(self, states: Tensor) -> None:
        """Take the centre and the scale from some rows' states, `(rows, depths, dim)`."""
        variance = states.var(0, correction=0)
        self.centre.copy_(states.mean(0))
        self.scale.copy_((variance + VARIANCE_FLOOR * variance.mean(1, keepdim=True)).sqrt().clamp(min=1e-4))
