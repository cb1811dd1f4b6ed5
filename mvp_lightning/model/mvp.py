"""Mixture of Virtual Prompts. The defaults are the paper's recipe; the fast recipe is a set of its options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass
from mvp_lightning.backbone.prompted import prompted_pass
from mvp_lightning.backbone.ragged import Ragged
from mvp_lightning.errors import MVPError
from mvp_lightning.model import equations
from mvp_lightning.model.gates import AttentionGate, AverageGate, Gate, gate_factory
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.method import Branches, Method, Penalty, layers_from, require_one_of
from mvp_lightning.model.prompts import PromptBank, Start
from mvp_lightning.model.read_only import PromptGroup, prompt_pass
from mvp_lightning.model.text_pass import Pooling, TextEncoding, TextView, blend, mean_states, text_pass
from mvp_lightning.tokens import Tokens

MOST_PROMPT_TOKENS = 4096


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
    ) -> None:
        super().__init__()
        if not lengths or min(lengths) < 1 or sum(lengths) > MOST_PROMPT_TOKENS:
            raise MVPError(
                f"Prompt lengths must each be at least 1, and at most {MOST_PROMPT_TOKENS} in all, not {list(lengths)}."
            )
        layers_from(entry, 1)
        if not all(0 < share < 1 for share in exits):
            raise MVPError(f"--model.method.exits are shares of the depth, above 0 and below 1, not {exits}.")
        if not 0 <= max_disagreement <= 1:
            raise MVPError(f"--model.method.max_disagreement is a share from 0 to 1, not {max_disagreement}.")
        if gamma < 0 or beta < 0:
            raise MVPError(f"--model.method.gamma and beta cannot be negative: they are {gamma} and {beta}.")
        require_one_of("read_only", read_only, (True, False))
        require_one_of("start", start, get_args(Start))
        require_one_of("pooling", pooling, get_args(Pooling))
        self.lengths = list(lengths)
        self.make_gate = gate_factory(gate)
        self.gamma, self.beta, self.normalised = gamma, beta, normalised
        self.read_only, self.entry, self.deep, self.start = read_only, entry, deep, start
        self.pooling = pooling
        self.exits, self.max_disagreement = list(exits), max_disagreement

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

    @property
    def has_own_pass(self) -> bool:
        return self.overrides(MVP, "steps", "forward")

    @property
    def frozen_text(self) -> bool:
        """Nothing is known of a subclass's own pass."""
        return self.read_only and not (self.has_own_pass or self.alters_backbone or self.replaces_backbone)

    def attach(self, backbone: Backbone) -> None:
        layers = backbone.in_one_stack(layers_from(self.entry, backbone.depth))
        self.bank = PromptBank(self.lengths, backbone, layers, self.deep, self.start)
        self.gate = (self.make_gate if len(self.lengths) > 1 else AverageGate)(backbone.dim, len(self.lengths))
        below = {layers_from(share, backbone.depth).start for share in self.exits}
        self.exit_layers = tuple(sorted(below - {0}))
        has_gain = self.view.embeds and self.summarises
        self.gain = nn.Parameter(torch.zeros(backbone.dim)) if has_gain else None

    def initialise(self, backbone: Backbone) -> None:
        self.bank.initialise(backbone)

    @property
    def view(self) -> TextView:
        return TextView(self.bank.layers.start, self.pooling, self.exit_layers)

    def steps(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        if self.read_only:
            encoding = yield from self._text_alone(backbone, batch)
            return (yield from self.reading_steps(backbone, batch, encoding))
        every_token = self.per_token or self.view.embeds
        pooled, _, prompts, text, entering = yield from prompted_pass(backbone, batch, self.bank, every_token)
        if text is not None and self.view.embeds:
            rows = Ragged([len(row.ids) for row in batch], backbone.device)
            pooled = blend(rows.pool(text, self.pooling), rows.mean(entering)[:, None])
        return self.branches(pooled, prompts, text)

    def reading_steps(self, backbone: Backbone, batch: Sequence[Tokens], encoding: TextEncoding) -> Pass[Branches]:
        """The pass of read-only prompts over texts that are encoded."""
        group = PromptGroup(self.bank, torch.arange(len(batch)))
        [prompts] = yield from prompt_pass(backbone, batch, encoding, [group])
        return replace(self.branches(encoding.text_states[:, None], prompts), exits=encoding.exits)

    def embeddings(self, backbone: Backbone, batch: Sequence[Tokens]) -> Tensor:
        encoding = self.encode_text(backbone, batch, self.view)
        depths = [] if encoding.exits is None else mean_states(encoding.exits).unbind(1)
        return torch.stack([states.float() for states in (*depths, encoding.text_states)], 1)

    def _text_alone(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[TextEncoding]:
        """The weights are checked too: a subclass that unfroze some unannounced would fill the cache for all runs."""
        if self.alters_backbone or backbone.is_trained:
            return (yield from text_pass(backbone, batch, self.view))
        return self.encode_text(backbone, batch, self.view)

    def branches(self, text: Tensor, prompts: Tensor, tokens: Tensor | None = None) -> Branches:
        """From the text's pooled final state, `(batch, K or 1, dim)`, and the prompts' final states."""
        pooled = equations.average(prompts.to(self.bank.offsets.dtype), self.lengths)
        summary = text + (pooled if self.gain is None else self.gain * pooled)
        embedding = text[:, 0] if self.read_only and self.view.embeds else None
        with torch.autocast(pooled.device.type, enabled=False):
            return Branches(summary, pooled, equations.weigh(self.gate, pooled), tokens, embedding=embedding)

    def penalties(self, branches: Branches, batch: GlobalBatch) -> dict[str, Penalty]:
        if len(self.lengths) == 1:
            return {}
        similarities, weights = equations.similarity(branches.answer, self.normalised), branches.log_weights.exp()
        similarity_loss, importances = equations.over_rows(similarities, weights, batch, self.normalised)
        return {
            "similarity": Penalty(self.gamma, similarity_loss),
            "importance": Penalty(self.beta, equations.importance_loss(importances)),
        }
