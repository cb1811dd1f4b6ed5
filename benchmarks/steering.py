"""Two richer forms of the steered recipe, which `sweeps/steered_options.yaml` compares with it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mvp_lightning import MVP, Branches
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import encode_lower
from mvp_lightning.backbone.passes import Pass
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.model.gates import AttentionGate
from mvp_lightning.model.method import Method, layers_from
from mvp_lightning.model.plan import Plan
from mvp_lightning.model.ragged_pass import upper_pass
from mvp_lightning.model.steered import Edits, Steered
from mvp_lightning.tokens import Tokens


class PromptsOnTop(MVP):
    """Deep prompts that start from the mask token and their gate, with every token's state edited."""

    def __init__(self, rank: int = 4, lengths: Sequence[int] = (2, 1)) -> None:
        super().__init__(lengths, "average", normalised=True, entry=0.5, deep=True, start="mask", pooling="first")
        self.rank = rank

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.edits = Edits(backbone, self.bank.layers, self.rank)
        self.gate = AttentionGate(backbone.dim, len(self.lengths), width=2)

    def plan(self) -> Plan:
        return replace(super().plan(), edit=self.edits)


class GatedEdits(Steered):
    """Edits of different ranks, which a gate mixes for each row from its mean state at the entry."""

    def __init__(self, ranks: Sequence[int] = (3, 1)) -> None:
        super().__init__(max(ranks))
        self.ranks = list(ranks)

    def attach(self, backbone: Backbone) -> None:
        self.layers = layers_from(float(self.entry), backbone.depth)
        self.mixed = nn.ModuleList(Edits(backbone, self.layers, rank) for rank in self.ranks)
        self.gate = nn.Linear(backbone.dim, len(self.ranks))

    def initialise(self, backbone: Backbone) -> None:
        for edits in self.mixed:
            edits.initialise(backbone)  # type: ignore[operator]

    def plan(self) -> Plan:
        return replace(Method.plan(self), own_pass=self._gated_pass)

    def _gated_pass(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        states = encode_lower(backbone, batch, self.layers.start)
        rows = Ragged([len(row.ids) for row in batch], backbone.device)
        row_of_token = send(torch.repeat_interleave(rows.lengths), backbone.device)
        weights = len(self.ranks) * self.gate(rows.mean(states)).float().softmax(-1)[row_of_token]

        def edit(layer: int, states: Tensor) -> Tensor:
            changes = torch.stack([edits(layer, states) - states for edits in self.mixed], -1)
            return states + (changes * weights[:, None]).sum(-1)

        plan = replace(Method.plan(self), entry=self.layers.start, edit=edit, pooling=self.pooling)
        return upper_pass(backbone, batch, plan, states)
