"""Mixture of Virtual Prompts. The defaults are the paper's recipe; the fast recipe is a set of its options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.errors import MVPError
from mvp_lightning.model import equations
from mvp_lightning.model.gates import AttentionGate, AverageGate, Gate, gate_factory
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.method import Branches, Method, Penalty, check_exits, exit_layers, layers_from, require_one_of
from mvp_lightning.model.plan import Encoded, Plan
from mvp_lightning.model.prompts import PromptBank, Start
from mvp_lightning.model.text_pass import Pooling


class BranchHeads(nn.Module):
    """A linear head for each branch, whose logits are added to those of the task's head. They start at zero."""

    def __init__(self, count: int, dim: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.zeros(count, outputs, dim)),
            nn.Parameter(torch.zeros(count, outputs)),
        )

    def forward(self, states: Tensor) -> Tensor:
        """Map `(rows, K, dim)` to `(rows, K, outputs)`, in at least fp32."""
        with torch.autocast(states.device.type, enabled=False):
            states, weight, bias = map(at_least_fp32, (states, self.weight, self.bias))
            return torch.einsum("rkd,kod->rko", states, weight) + bias


class MVP(Method):
    """K prompts of different lengths on a frozen encoder, mixed by a gate.

    Args:
        lengths: One length for each prompt. The paper's rule is L, L/2, ... L/K, rounded down.
        gate: Scores each prompt for each row. A class, a `functools.partial` of one, or a name.
        gamma: Weight of the similarity loss, Eq. 11.
        beta: Weight of the importance loss, Eq. 13.
        normalised: Take means in both regularisers, so that neither grows with K or with the batch.
        read_only: The text does not attend to the prompts, so it is encoded once and can be cached.
        entry: Share of the layers that lie below the prompts, from 0 up to but not including 1.
        deep: Add a learned offset to each prompt token before each of its layers.
        start: Prompts start as random common tokens, as Gaussian noise, or from each row's mask token.
        pooling: What a plain head reads of the text: its 'first' token, or its embedding, which is its 'mean', 'cls'
            or 'last' final state plus its mean state at the entry. A prompt's state joins an embedding through a gain
            that starts at 0.
        exits: Shares of the depth at which a row may stop in prediction. They need read-only prompts.
        max_disagreement: With exits, the share of answers that may differ from those at full depth.
        separate_heads: Give each prompt a linear head of its own, beside the one that they share.
    """

    appends_prompts = True
    free_options = ("gamma", "beta", "normalised", "gate.start_norm", "exits", "max_disagreement")

    def __init__(
        self,
        lengths: Sequence[int] = (50, 25),
        gate: Gate = AttentionGate,
        gamma: float = 0.01,
        beta: float = 0.1,
        normalised: bool = False,
        read_only: bool = False,
        entry: float = 0.0,
        deep: bool = False,
        start: Start = "tokens",
        pooling: Pooling = "first",
        exits: Sequence[float] = (),
        max_disagreement: float = 0.01,
        separate_heads: bool = False,
    ) -> None:
        super().__init__()
        PromptBank.check(lengths)
        layers_from(entry, 1)
        check_exits(exits, max_disagreement)
        if gamma < 0 or beta < 0:
            raise MVPError(f"--model.method.gamma and beta cannot be negative: they are {gamma} and {beta}.")
        require_one_of("read_only", read_only, (True, False))
        require_one_of("start", start, get_args(Start))
        require_one_of("pooling", pooling, get_args(Pooling))
        self.lengths = list(lengths)
        self.make_gate = gate_factory(gate)
        self.gamma, self.beta, self.normalised = gamma, beta, normalised
        self.read_only, self.entry, self.deep, self.start = read_only, entry, deep, start
        self.pooling: Pooling = pooling
        self.exits, self.max_disagreement = list(exits), max_disagreement
        self.has_heads = self.has_heads or separate_heads
        self.separate_heads = separate_heads

    @property
    def has_input_prompts(self) -> bool:  # type: ignore[override]
        return not (self.entry or self.deep or self.start == "mask")

    @property
    def needs_mask(self) -> bool:  # type: ignore[override]
        return self.start == "mask" and self.pooling == "first"

    @property
    def needs_random_batches(self) -> bool:  # type: ignore[override]
        """Eq. 13 balances the gate within each batch. Normalised, it is too weak to hold the gate back."""
        return not self.normalised

    def attach(self, backbone: Backbone) -> None:
        if self.read_only and self.overrides(Method, "edit", "contexts"):
            raise MVPError(
                f"{type(self).__name__} changes the text's pass in `edit` or `contexts`, so its prompts cannot be "
                "read-only. Set --model.method.read_only false."
            )
        layers = backbone.in_one_stack(layers_from(self.entry, backbone.depth))
        self.bank = PromptBank(self.lengths, backbone, layers, self.deep, self.start)
        self.gate = (self.make_gate if len(self.lengths) > 1 else AverageGate)(backbone.dim, len(self.lengths))
        self.exit_layers = exit_layers(self.exits, backbone.depth)
        has_gain = self.pooling != "first" and self.reads == "summary"
        self.gain = nn.Parameter(torch.zeros(backbone.dim)) if has_gain else None
        self.heads = BranchHeads(len(self.lengths), backbone.dim, self.outputs) if self.separate_heads else None

    def initialise(self, backbone: Backbone) -> None:
        self.bank.initialise(backbone)

    def plan(self) -> Plan:
        plan = super().plan()
        return replace(
            plan,
            entry=0 if plan.edit or plan.contexts else self.bank.layers.start,  # A subclass's may act on any layer.
            prompts=self.bank,
            read_only=self.read_only,
            pooling=self.pooling,
            exits=self.exit_layers,
        )

    def read(self, encoded: Encoded) -> Branches:
        branches = self.branches(encoded.summary, encoded.prompts, encoded.tokens)
        return replace(branches, logits=self.heads(getattr(branches, self.reads))) if self.heads else branches

    def branches(self, text: Tensor, prompts: Tensor, tokens: Tensor | None = None) -> Branches:
        """Apply Eq. 8 to 10 to the prompts' final states. `text` is the pooled text, `(batch, K or 1, dim)`."""
        pooled = equations.average(prompts.to(self.bank.offsets.dtype), self.lengths)
        summary = text + (pooled if self.gain is None else self.gain * pooled)
        with torch.autocast(pooled.device.type, enabled=False):
            return Branches(summary, pooled, equations.weigh(self.gate, pooled), tokens)

    def penalties(self, branches: Branches, batch: GlobalBatch) -> dict[str, Penalty]:
        if len(self.lengths) == 1:
            return {}
        similarities, weights = equations.similarity(branches.answer, self.normalised), branches.log_weights.exp()
        similarity_loss, importances = equations.over_rows(similarities, weights, batch, self.normalised)
        return {
            "similarity": Penalty(self.gamma, similarity_loss),
            "importance": Penalty(self.beta, equations.importance_loss(importances)),
        }
