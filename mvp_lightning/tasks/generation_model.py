"""A `TaskModel` whose answers are texts."""

from collections.abc import Sequence
from typing import Any

from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.model.generation import generate, has_frozen_encoder, log_likelihoods
from mvp_lightning.tasks.generation import Target
from mvp_lightning.tasks.task_model import Output, TaskModel, sequences_of


class GenerationModel(TaskModel):
    """`forward` scores the rows' targets, and `generate` writes texts."""

    backbone: LanguageModel

    @property
    def has_frozen_part(self) -> bool:
        return has_frozen_encoder(self.backbone, self.method)

    def require_room(self, max_length: int, max_new_tokens: int) -> None:
        """The source, a prompt and the new tokens all take positions, of which an encoder has its own."""
        backbone, prompt = self.backbone, max(getattr(self.method, "lengths", [0]))
        taken = max_length + max_new_tokens if backbone.family.causal else max(max_length, max_new_tokens + 1)
        if (excess := taken + prompt - backbone.family.positions) > 0:
            raise MVPError(
                f"A source of up to {max_length} tokens{f', a prompt of {prompt}' * bool(prompt)} and {max_new_tokens} "
                f"new tokens need {excess} more positions than the backbone's {backbone.family.positions}. "
                "Lower max_new_tokens, or train with a lower --data.max_length."
            )

    def forward(self, batch: Sequence[Any]) -> Output:
        targets = [Target(*example.target).ids for example in batch]
        return Output(*log_likelihoods(self.backbone, self.method, sequences_of(batch), targets))

    def generate(self, batch: Sequence[Any], decoding: Decoding) -> Output:
        texts: Any
        texts, branches = generate(self.backbone, self.method, sequences_of(batch), decoding)
        return Output(texts, branches)
