"""Fits a staged model's exits to its answers on the training rows, and calibrates them on held-out rows."""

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
from mvp_lightning.tasks.calibration import best_temperature
from mvp_lightning.tasks.exits import Exits
from mvp_lightning.tasks.task import Task
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.head_fit import MAX_ROWS, longest_first, most_probable_head, rows_at_once, training_sample

VARIANCE = 15.0
"""The weights' prior variance. A model's scores are less noisy than labels, so the heads may fit them closely."""


def fit_exits(model: TaskModel, exits: Exits, trainer: Trainer) -> None:
    """To the present weights. Without held-out rows they are not calibrated, so no row stops.

    The heads learn the scores at full depth. Fitted to the labels, they would make other mistakes than it does, and
    each would count as a changed answer.
    """
    task = model.task
    features, deepest = _read(model, training_sample(model, trainer), trainer, "Fitting the exits")

    def loss(logits: Tensor) -> Tensor:
        return -(deepest.exp() * task.from_logits(logits)).flatten(1).sum(1)

    for at, own in enumerate(features.unbind(1)):
        exits.centre[at], exits.weight[at], exits.bias[at] = standard_head(own, task.width(), loss)
    if held_out := _held_out(trainer):
        _calibrate(exits, task, *_read(model, held_out, trainer, "Calibrating the exits"), task.targets(held_out))
    # Ranks must agree to the bit, and GPUs need not.
    exits.load_state_dict(trainer.strategy.broadcast({name: value.cpu() for name, value in exits.state_dict().items()}))


def standard_head(
    features: Tensor, width: int, loss: Callable[[Tensor], Tensor], variance: float = VARIANCE
) -> tuple[Tensor, Tensor, Tensor]:
    """A centre, a weight and a bias. The features are standardised for the fit, since a few are far larger."""
    centre, spread = features.mean(0), features.std(0, correction=0)
    spread = spread + 1e-3 * spread.mean() + 1e-12
    standard, start = (features - centre) / spread, features.new_zeros(width, len(centre))
    head = most_probable_head(standard, start, lambda weight, bias: loss(standard @ weight.T + bias), variance)
    return centre, head["weight"] / spread, head["bias"]


def _calibrate(exits: Exits, task: Task, features: Tensor, deepest: Tensor, targets: Tensor) -> None:
    for at, own in enumerate(features.unbind(1)):
        exits.temperatures[at] = best_temperature(task.from_logits(exits.logits(at, own)), targets)
    exits.calibrate(exits.every_output(task, features), deepest)


def _held_out(trainer: Trainer) -> list[Example]:
    """The selection rows, or else the held-out rows of a user's file."""
    data: Any = trainer.datamodule  # type: ignore[attr-defined]
    if not (rows := data.selection or data.reported.get(VALIDATION)):
        return []
    usable = np.arange(len(rows)) if data.selection else unseen_rows(data.splits)
    return longest_first(rows, usable[sample_order(len(usable), 0)[:MAX_ROWS]])


@torch.no_grad()
def _read(model: TaskModel, examples: list[Example], trainer: Trainer, phase: str) -> tuple[Tensor, Tensor]:
    """What the exits read of each row, and its outputs at full depth."""
    size, progress, was_training, outputs = rows_at_once(trainer), Progress(phase, len(examples)), model.training, []
    model.eval()
    with trainer.precision_plugin.forward_context():
        for at in range(0, len(examples), size):
            output = model(examples[at : at + size])
            outputs.append((output.branches.exits.float(), output.mixed.float()))
            progress.advance(size)
    model.train(was_training)
    features, deepest = zip(*outputs, strict=True)
    return torch.cat(features), torch.cat(deepest)
