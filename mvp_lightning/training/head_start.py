"""Starts a classifier's head at a good answer, which a few steps on a few rows would not find."""

import numpy as np
import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from mvp_lightning.data.batching import Indices, sorted_batches
from mvp_lightning.data.labels import spoken
from mvp_lightning.tasks.task_model import TaskModel, sequences_of
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.datamodule import BenchmarkData
from mvp_lightning.training.sources import sample_order

MOST_ROWS, LEAST_ROWS_A_CLASS = 4000, 16
PRIOR_VARIANCE = 10.0
"""Of the weights, for features of length 1: scikit-learn's C."""
NAME_WEIGHT = 10.0
"""The weights' prior mean is this many times the features of each label's name."""


class HeadStart(Callback):
    """Fits a logistic regression to the untrained model's features, before the first step."""

    def __init__(self, model: TaskModel, data: BenchmarkData) -> None:
        self.model, self.data = model, data

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step:
            return
        rows, options, head = self.data.train, self.data.options, self.model.task.head
        chosen, size = _sample(rows.labels), options.micro_batch_size or options.batch_size
        batches = [chosen[batch] for batch in sorted_batches(rows.lengths[chosen], size)]
        self.model.eval()
        with trainer.precision_plugin.forward_context():
            features = torch.cat([self._features(sequences_of(rows.take(batch))) for batch in batches])
            names = self._names()
        self.model.train()
        weight, bias = logistic_regression(features, torch.tensor(rows.labels[np.concatenate(batches)]).long(), names)
        # Ranks must agree to the last bit, and GPUs need not.
        head.load_state_dict(trainer.strategy.broadcast({"weight": weight, "bias": bias}))

    def _names(self) -> Tensor:
        """Nothing where labels are numbers or letters, or describe a pair."""
        labels, encoder = self.data.options.labels, self.data.encoder
        if len(encoder.slots) > 1 or any(sum(map(str.isalpha, label)) < 2 and label.isascii() for label in labels):
            return torch.zeros(len(labels), self.model.backbone.dim)
        return self._features(encoder([(spoken(label),) for label in labels])[0])

    @torch.no_grad()
    def _features(self, batch: list[Tokens]) -> Tensor:
        branches = self.model.method(self.model.backbone, batch)
        return self.model.task.features(self.model.backbone, branches).mean(1).float().cpu()


def logistic_regression(features: Tensor, labels: Tensor, names: Tensor) -> tuple[Tensor, Tensor]:
    """Weight and bias for `features`, `(rows, dim)`. `names`, `(classes, dim)`, are the features of the names."""
    centre = features.mean(0)
    scale = (features - centre).norm(dim=1).mean().clamp(min=1e-6)  # So that the prior suits any backbone.
    rows, prior = (features - centre) / scale, NAME_WEIGHT * (names - names.mean(0)) / scale
    change, bias = torch.zeros_like(prior, requires_grad=True), torch.zeros(len(names), requires_grad=True)
    optimiser = torch.optim.LBFGS([change, bias], max_iter=60, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        fit = F.cross_entropy(rows @ (prior + change).T + bias, labels, reduction="sum")
        (loss := (fit + change.square().sum() / (2 * PRIOR_VARIANCE)) / len(labels)).backward()
        return loss

    optimiser.step(objective)
    weight = (prior + change).detach() / scale
    return weight, bias.detach() - weight @ centre


def _sample(labels: Indices) -> Indices:
    """A random one, in which no class is missing."""
    order = sample_order(len(labels), 0)
    of_each = [order[labels[order] == label][:LEAST_ROWS_A_CLASS] for label in np.unique(labels)]
    return np.unique(np.concatenate([order[:MOST_ROWS], *of_each]))
