"""Keeps the frozen embeddings of a classifier's training rows."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from mvp_lightning.progress import Progress
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.head_fit import training_sample
from mvp_lightning.training.inference_batches import in_batches


class TextEmbeddings(Callback):
    """They are read as training ends, while the text cache still holds the rows."""

    def __init__(self) -> None:
        self._found: tuple[Tensor, Tensor] | None = None

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            self.of(module.model, trainer)

    @torch.no_grad()
    def of(self, model: TaskModel, trainer: Trainer) -> tuple[Tensor, Tensor] | None:
        """`(rows, exits + 1, dim)` and the labels, for a sample of distinct rows. `None` if the model has none."""
        if self._found or not (model.task.single_label and model.has_embedding):
            return self._found
        rows = {tuple(tokens.key for tokens in row.sequences): row for row in training_sample(model, trainer)}
        examples, parts = list(rows.values()), []
        progress = Progress("Reading the training rows' embeddings", len(examples))
        for batch in in_batches(examples, trainer, progress):
            with trainer.precision_plugin.forward_context():
                parts.append(model.embeddings(batch).cpu())
        self._found = torch.cat(parts), torch.tensor([row.target for row in examples])
        return self._found
