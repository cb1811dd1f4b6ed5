"""The steered recipe: small learned edits of the text's states, after RED and ReFT (Wu et al. 2024a, b)."""

from dataclasses import replace
from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Method, layers_from, require_one_of
from mvp_lightning.model.plan import Plan
from mvp_lightning.model.prompts import NORMALISED_SIZE, state_scales
from mvp_lightning.model.text_pass import Pooling

MAX_RANK = 1024
DOWN_NORM = 0.3
"""About the norm that each column of A starts with."""


class Edits(nn.Module):
    """h + b + (h A) B before each of some layers. They start as the identity."""

    scales: Tensor | None
    """Where layers do not normalise their outputs, an edit reads a normalised state and takes the state's size."""

    def __init__(self, backbone: Backbone, layers: range, rank: int) -> None:
        super().__init__()
        self.layers, shape = layers, (len(layers), rank, backbone.dim)
        self.down = nn.Parameter(torch.randn(shape) * DOWN_NORM / backbone.dim**0.5)  # A, transposed
        self.up = nn.Parameter(torch.zeros(shape))  # B
        self.bias = nn.Parameter(torch.zeros(len(layers), backbone.dim))  # b
        self.register_buffer("scales", torch.ones(len(layers)) if backbone.family.has_growing_states else None)

    def initialise(self, backbone: Backbone) -> None:
        if self.scales is not None:
            self.scales.copy_(state_scales(backbone)[self.layers.start : self.layers.stop])

    def forward(self, layer: int, states: Tensor) -> Tensor:
        at = layer - self.layers.start
        read = states if self.scales is None else NORMALISED_SIZE * F.layer_norm(states, states.shape[-1:])
        change = F.linear(F.linear(read, self.down[at]), self.up[at].T, self.bias[at])
        return states + (change if self.scales is None else change * self.scales[at])


class Steered(Method):
    """Edits each token's state before each layer from `entry` up. No weight of the backbone changes.

    The recipe, `method="steered"`, has rank 2 and entry 0. Stored packs of subclasses rely on the defaults here.

    Args:
        rank: Rank of each edit.
        entry: Share of the layers that lie below the first edit, from 0 up to but not including 1.
        pooling: What a plain head reads of the text, as for `MVP`.
    """

    def __init__(self, rank: int = 5, entry: float = 0.5, pooling: Pooling = "first") -> None:
        super().__init__()
        if not 1 <= rank <= MAX_RANK:
            raise MVPError(f"--model.method.rank must be from 1 to {MAX_RANK}, not {rank}.")
        layers_from(entry, 1)
        require_one_of("pooling", pooling, get_args(Pooling))
        self.rank, self.entry = rank, entry
        self.pooling: Pooling = pooling

    def attach(self, backbone: Backbone) -> None:
        self.edits = Edits(backbone, layers_from(self.entry, backbone.depth), self.rank)

    def initialise(self, backbone: Backbone) -> None:
        self.edits.initialise(backbone)

    def plan(self) -> Plan:
        may_change_any_layer = self.overrides(Steered, "edit", "contexts", "forward", "steps") or self.alters_backbone
        entry = 0 if may_change_any_layer else self.edits.layers.start
        return replace(super().plan(), entry=entry, pooling=self.pooling)

    def edit(self, layer: int, states: Tensor) -> Tensor:
        return self.edits(layer, states) if layer in self.edits.layers else states
