"""A backbone, a method and a task kind, put together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.method import Branches, Method
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tokens import Tokens


class Output(NamedTuple):
    mixed: Tensor
    branches: Branches


class TaskModel(nn.Module):
    def __init__(self, backbone: Backbone, method: Method, task: Classification, dropout: bool = False) -> None:
        super().__init__()
        method.attach(backbone)
        self.backbone, self.method, self.task, self.dropout = backbone, method, task, dropout

    def initialise(self) -> Self:
        self.method.initialise(self.backbone)
        self.task.initialise(self.backbone)
        return self

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.dropout)
        return self

    def forward(self, batch: Sequence[Tokens]) -> Output:
        branches = self.method(self.backbone, batch)
        with torch.autocast(self.backbone.device.type, enabled=False):  # bf16 is too coarse for logits.
            return Output(self.task(self.backbone, branches), branches)

    def trained_state(self) -> dict[str, Tensor]:
        """All that training can change: the method, the head, and what the method unfroze in the backbone."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not name.startswith("backbone.")
        }

    def load_trained_state(self, state: Mapping[str, Tensor]) -> None:
        """Strict: raises `RuntimeError` if a trained tensor is missing, unknown or of another shape."""
        trained = self.trained_state()
        frozen = {name: tensor for name, tensor in self.state_dict().items() if name not in trained}
        self.load_state_dict({**frozen, **state})
