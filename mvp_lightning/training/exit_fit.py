"""Calibrates a model's exits on held-out rows, after fitting any heads that they add."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from mvp_lightning.data.examples import Example
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.splits import VALIDATION, unseen_rows
from mvp_lightning.progress import Progress
from mvp_lightning.tasks.exits import AddedHeads, Exits
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.head_fit import MAX_ROWS, longest_first, most_probable_head, training_sample
from mvp_lightning.training.inference_batches import in_batches

VARIANCE = 15.0
"""The weights' prior variance. A model's scores are less noisy than labels, so the heads may fit them closely."""


def fit_exits(model: TaskModel, exits: Exits, trainer: Trainer) -> None:
    """Bring the exits into line with the present weights. Without held-out rows, no row stops."""
    if isinstance(exits, AddedHeads):
        _fit_heads(model, exits, trainer)
    if held_out := _held_out(model, trainer):
        features, deepest = _read(model, held_out, trainer, "Calibrating the exits")
        with torch.no_grad():
            exits.calibrate(model.task, exits.logits(model.task, features), deepest, model.task.targets(held_out))
    # Ranks must agree to the bit, and GPUs need not.
    exits.load_state_dict(trainer.strategy.broadcast({name: value.cpu() for name, value in exits.state_dict().items()}))


def _fit_heads(model: TaskModel, exits: AddedHeads, trainer: Trainer) -> None:
    """The heads learn the scores at full depth.

    Fitted to the labels, they would make other mistakes than it does, and each would count as a changed answer.
    """
    features, deepest = _read(model, training_sample(model, trainer), trainer, "Fitting the exits")

    def loss(logits: Tensor) -> Tensor:
        return -(deepest.exp() * model.task.from_logits(logits)).flatten(1).sum(1)

    for at, own in enumerate(features.unbind(1)):
        exits.centre[at], exits.weight[at], exits.bias[at] = standard_head(own, model.task.width(), loss)


def standard_head(
    features: Tensor, width: int, loss: Callable[[Tensor], Tensor], variance: float = VARIANCE
) -> tuple[Tensor, Tensor, Tensor]:
    """A centre, a weight and a bias. The features are standardised for the fit, since a few are far larger."""
    centre, spread = features.mean(0), features.std(0, correction=0)
    spread = spread + 1e-3 * spread.mean() + 1e-12
    standard, start = (features - centre) / spread, features.new_zeros(width, len(centre))
    head = most_probable_head(standard, start, lambda weight, bias: loss(standard @ weight.T + bias), variance)
    return centre, head["weight"] / spread, head["bias"]


def _held_out(model: TaskModel, trainer: Trainer) -> list[Example]:
    """Return the selection rows, or else the held-out rows of a user's file, if stopping will affect their scores.

    If it will not, the run calibrates the exits from those scores, which spares a pass over the rows.
    """
    data: Any = trainer.datamodule  # type: ignore[attr-defined]
    if not (rows := data.selection or (model.stops_early() and data.reported.get(VALIDATION))):
        return []
    usable = np.arange(len(rows)) if data.selection else unseen_rows(data.splits)
    return longest_first(rows, usable[sample_order(len(usable), 0)[:MAX_ROWS]])


@torch.no_grad()
def _read(model: TaskModel, examples: list[Example], trainer: Trainer, phase: str) -> tuple[Tensor, Tensor]:
    """What the exits read of each row, and its outputs at full depth."""
    was_training, outputs = model.training, []
    model.eval()
    with trainer.precision_plugin.forward_context():
        for batch in in_batches(examples, trainer, Progress(phase, len(examples))):
            output = model(batch)
            outputs.append((output.branches.exits.float(), output.mixed.float()))
    model.train(was_training)
    features, deepest = zip(*outputs, strict=True)
    return torch.cat(features), torch.cat(deepest)
