"""A `TaskModel` whose answers are texts."""

from collections.abc import Sequence
from typing import Any

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.model.generation import generate, has_frozen_encoder, log_likelihoods
from mvp_lightning.model.method import Method
from mvp_lightning.tasks.generation import Target
from mvp_lightning.tasks.task import Task
from mvp_lightning.tasks.task_model import Output, TaskModel, sequences_of


class GenerationModel(TaskModel):
    """`forward` scores the rows' targets, and `generate` writes texts."""

    backbone: LanguageModel

    def __init__(self, backbone: Backbone, method: Method, task: Task, dropout: bool = False) -> None:
        super().__init__(backbone, method, task, dropout)
        plan = method.plan()
        if plan.own_pass or plan.row_prompts or method.has_heads:
            raise MVPError(
                f"{type(method).__name__} has its own pass, its own heads or a prompt for each row, which generation "
                "cannot follow. Use method/steered, method/mvp or method/lora as they are."
            )

    @property
    def has_frozen_part(self) -> bool:
        return has_frozen_encoder(self.backbone, self.method.plan())

    def require_room(self, max_length: int, max_new_tokens: int) -> None:
        """The source, a prompt and the new tokens all take positions, of which an encoder has its own."""
        family, prompt = self.backbone.family, max(self.method.plan().lengths, default=0)
        room = family.positions - prompt
        cause = f"The backbone has {family.positions} positions"
        if prompt:
            cause += f", and a prompt takes {prompt}"
        if max_length >= room + (not family.causal):
            raise MVPError(f"{cause}, which leaves too few for --data.max_length {max_length}. Lower it.")
        if max_new_tokens > (most := room - (max_length if family.causal else 1)):
            cure = f", or train with a --data.max_length below {max_length}" if family.causal else ""
            raise MVPError(f"{cause}, which leaves {most} for new tokens. Lower max_new_tokens{cure}.")

    def forward(self, batch: Sequence[Any]) -> Output:
        targets = [Target(*example.target).ids for example in batch]
        return Output(*log_likelihoods(self.backbone, self.method.plan(), sequences_of(batch), targets, self.cache))

    def generate(self, batch: Sequence[Any], decoding: Decoding) -> Output:
        texts: Any
        texts, branches = generate(self.backbone, self.method.plan(), sequences_of(batch), decoding, self.cache)
        return Output(texts, branches)
