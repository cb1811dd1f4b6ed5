"""Sparse prompts, after SMoP (Choi et al. 2023): a router picks one of K prompts for each row.

It uses public names only, as a method in your own module would. docs/extending.md has a shorter form.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mvp_lightning import Branches, Encoded, Method, MVPError, Plan, PromptBank


class Sparse(Method):
    """K prompts, of which a router on the input picks one for each row. So a row takes one pass, not K.

    Args:
        lengths: One length for each prompt.
        noise: In training, the router's scores are multiplied by Gaussian noise of mean 1 and this standard deviation,
            so that every prompt is tried.
    """

    appends_prompts = has_input_prompts = True
    free_options = ("noise",)

    def __init__(self, lengths: Sequence[int] = (50, 25), noise: float = 1.0) -> None:
        super().__init__()
        PromptBank.check(lengths)
        if not noise >= 0:
            raise MVPError(f"--model.method.noise must be at least 0, not {noise}.")
        self.lengths, self.noise = list(lengths), noise

    def attach(self, backbone: Any) -> None:
        self.bank = PromptBank(self.lengths, backbone)
        self.gate = nn.Linear(backbone.dim, len(self.lengths), bias=False)

    def initialise(self, backbone: Any) -> None:
        self.bank.initialise(backbone)
        nn.init.orthogonal_(self.gate.weight)

    def plan(self) -> Plan:
        return replace(super().plan(), row_prompts=self.choose)

    def scores(self, texts: Sequence[Tensor]) -> Tensor:
        """Return the router's scores, `(batch, K)`, from each row's input embeddings, `(tokens, dim)`."""
        with torch.autocast(texts[0].device.type, enabled=False):
            return self.gate(torch.stack([text.mean(0) for text in texts])).float()

    def choose(self, texts: Sequence[Tensor]) -> list[Tensor]:
        """Return each row's best prompt. It is scaled by its weight, through which the router gets a gradient."""
        scores = self.scores(texts)
        if self.training:
            scores = scores * (1 + self.noise * torch.randn_like(scores))
        weights, chosen = scores.softmax(-1).max(-1)
        prompts = self.bank.prompts()
        return [weight * prompts[at] for weight, at in zip(weights, chosen.tolist(), strict=True)]

    def read(self, encoded: Encoded) -> Branches:
        """All K branches are the one that ran, so the router's weights are reported and change no answer."""
        count, prompt = len(self.lengths), encoded.prompts
        summary, answer = (states.expand(-1, count, -1) for states in (encoded.summary + prompt, prompt))
        tokens = None if encoded.tokens is None else encoded.tokens.expand(-1, count, -1)
        return Branches(summary, answer, self.scores(encoded.texts).detach().log_softmax(-1), tokens)
