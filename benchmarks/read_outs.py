"""Two other readings of Eq. 5, which `sweeps/silent_choices.yaml` compares with ours."""

from dataclasses import replace

import torch
from torch import Tensor

from mvp_lightning import MVP, Branches


class PromptAlone(MVP):
    """The classifier reads the mean of the prompt's states."""

    def branches(self, text: Tensor, prompts: Tensor, tokens: Tensor | None = None) -> Branches:
        return super().branches(torch.zeros_like(text), prompts, tokens)


class FirstTokenAlone(MVP):
    """The classifier reads the first token's state."""

    def branches(self, text: Tensor, prompts: Tensor, tokens: Tensor | None = None) -> Branches:
        return replace(super().branches(text, prompts, tokens), summary=text)
