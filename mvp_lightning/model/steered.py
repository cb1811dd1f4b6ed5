"""The steered recipe: small learned edits of the text's states, after RED and ReFT (Wu et al. 2024a, b)."""

from dataclasses import replace
from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Branches, Method, layers_from, require_one_of
from mvp_lightning.model.plan import Encoded, Plan
from mvp_lightning.model.prompts import NORMALISED_SIZE, state_scales
from mvp_lightning.model.text_pass import Pooling

MAX_RANK = 1024
DOWN_NORM = 0.3
"""About the norm that each column of A starts with."""
GATE_UNIT = 20.0
"""The gate trains at the head's rate, at which it would otherwise hardly move in a short run."""


class Edits(nn.Module):
    """h + b + (h A) B before each of some layers. They start as the identity.

    A bank of K edits with the weights w is h + sum_k w_k (b_k + K h A_k B_k), which is one edit of K times the rank.
    """

    scales: Tensor | None
    """Where layers do not normalise their outputs, an edit reads a normalised state and takes the state's size."""

    def __init__(self, backbone: Backbone, layers: range, rank: int, count: int = 1) -> None:
        super().__init__()
        self.layers, self.rank, shape = layers, rank, (len(layers), count * rank, backbone.dim)
        self.down = nn.Parameter(torch.randn(shape) * DOWN_NORM / backbone.dim**0.5)  # A, transposed
        self.up = nn.Parameter(torch.zeros(shape))  # B
        self.bias = nn.Parameter(torch.zeros(len(layers), count * backbone.dim))  # b
        self.register_buffer("scales", torch.ones(len(layers)) if backbone.family.has_growing_states else None)

    def initialise(self, backbone: Backbone) -> None:
        if self.scales is not None:
            self.scales.copy_(state_scales(backbone)[self.layers.start : self.layers.stop])

    def forward(self, layer: int, states: Tensor, weights: Tensor | None = None) -> Tensor:
        """A bank of several edits needs their `weights`, `(K,)`."""
        at = layer - self.layers.start
        up, bias = self.up[at], self.bias[at]
        if weights is not None:
            weights = weights.to(up.dtype)[:, None]
            up = (up.unflatten(0, (-1, self.rank)) * len(weights) * weights[..., None]).flatten(0, 1)
            bias = (bias.view(len(weights), -1) * weights).sum(0)
        read = states if self.scales is None else NORMALISED_SIZE * F.layer_norm(states, states.shape[-1:])
        change = F.linear(F.linear(read, self.down[at]), up.T, bias)
        return states + (change if self.scales is None else change * self.scales[at])


class TaskGate(nn.Module):
    """A learned weight for each edit, the same for all rows of a task. They start equal."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(count))

    def forward(self) -> Tensor:
        """Return the logarithms of the weights, `(K,)`."""
        return (GATE_UNIT * at_least_fp32(self.scores)).log_softmax(-1)


class Steered(Method):
    """Edits each token's state before each layer from `entry` up. No weight of the backbone changes.

    The recipe, `method="steered"`, has rank 2 and entry 0. Stored packs of subclasses rely on the defaults here.

    Args:
        rank: Rank of each edit.
        entry: Share of the layers that lie below the first edit, from 0 up to but not including 1.
        pooling: What a plain head reads of the text, as for `MVP`.
        edits: The number of edits in the bank. With several, each task of a run has a gate that weighs them.
    """

    def __init__(self, rank: int = 5, entry: float = 0.5, pooling: Pooling = "first", edits: int = 1) -> None:
        super().__init__()
        if not 1 <= rank <= MAX_RANK:
            raise MVPError(f"--model.method.rank must be from 1 to {MAX_RANK}, not {rank}.")
        if not 1 <= edits <= MAX_RANK // rank:
            raise MVPError(f"--model.method.edits must be from 1 to {MAX_RANK // rank} at this rank, not {edits}.")
        layers_from(entry, 1)
        require_one_of("pooling", pooling, get_args(Pooling))
        self.rank, self.entry, self.edit_count = rank, entry, edits
        self.pooling: Pooling = pooling

    def attach(self, backbone: Backbone) -> None:
        self.edits = Edits(backbone, layers_from(self.entry, backbone.depth), self.rank, self.edit_count)
        if self.edit_count > 1:
            self.gate = TaskGate(self.edit_count)

    def initialise(self, backbone: Backbone) -> None:
        self.edits.initialise(backbone)

    def plan(self) -> Plan:
        may_change_any_layer = self.overrides(Steered, "edit", "contexts", "forward", "steps") or self.alters_backbone
        entry = 0 if may_change_any_layer else self.edits.layers.start
        return replace(super().plan(), entry=entry, pooling=self.pooling)

    def edit(self, layer: int, states: Tensor) -> Tensor:
        if layer not in self.edits.layers:
            return states
        return self.edits(layer, states, self.gate().exp() if self.edit_count > 1 else None)

    def read(self, encoded: Encoded) -> Branches:
        """All K branches are the one that ran, so the gate's weights are reported and change no answer."""
        one = super().read(encoded)
        if self.edit_count == 1:
            return one
        summary, answer = (states.expand(-1, self.edit_count, -1) for states in (one.summary, one.answer))
        tokens = None if one.tokens is None else one.tokens.expand(-1, self.edit_count, -1)
        return Branches(summary, answer, self.gate().detach().expand(summary.shape[0], -1), tokens)
