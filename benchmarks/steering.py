"""Two richer forms of the steered recipe, which `sweeps/steered_options.yaml` compares with it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mvp_lightning import MVP, Branches
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.model.gates import AttentionGate
from mvp_lightning.model.method import layers_from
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

    def steps(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        steps = super().steps(backbone, batch)
        try:
            step = next(steps)
            while True:
                states = self.edits(step.layer, step.states) if step.layer in self.bank.layers else step.states
                step = steps.send((yield step._replace(states=states)))
        except StopIteration as end:
            return end.value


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

    @property
    def frozen_layers(self) -> int:
        return self.layers.start

    def upper_steps(self, backbone: Backbone, batch: Sequence[Tokens], states: Tensor) -> Pass[Branches]:
        rows = Ragged([len(row.ids) for row in batch], backbone.device)
        row_of_token = send(torch.repeat_interleave(rows.lengths), backbone.device)
        self.weights = len(self.ranks) * self.gate(rows.mean(states)).float().softmax(-1)[row_of_token]
        return super().upper_steps(backbone, batch, states)

    def edit(self, layer: int, states: Tensor) -> Tensor:
        changes = torch.stack([edits(layer, states) - states for edits in self.mixed], -1)
        return states + (changes * self.weights[:, None]).sum(-1)
