"""Starts a head at a good answer, which a few steps on a few rows would not find."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor
from torch.func import functional_call

from mvp_lightning.config.options import ModelOptions
from mvp_lightning.data.batching import Indices
from mvp_lightning.data.examples import Example
from mvp_lightning.data.names import PHRASES, are_words, differ_in_words, phrases
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.tokenised import Rows
from mvp_lightning.model.method import Branches
from mvp_lightning.progress import Progress
from mvp_lightning.tasks.task_model import TaskModel, sequences_of
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.inference_batches import in_batches

log = logging.getLogger(__name__)
MAX_ROWS, MIN_ROWS_A_CLASS = 4000, 16
MAX_EVIDENCE = 1000.0
"""The limit on the product of the weights' prior variance and the number of rows.

A head that fitted many rows closely would leave the prompts nothing to learn from.
"""
NAME_WEIGHT = 10.0
"""By default, the weights' prior mean is this many times the features of each label's name, in a few sentences."""


def fit_head(
    model: TaskModel, encoder: Encoder, trainer: Trainer, carried: Sequence[bool], options: ModelOptions
) -> None:
    """Fit the head alone to the untrained model's features, on a sample of the training rows.

    If some of its rows were `carried` over from a pack, it is drawn towards its present weights.
    """
    examples = training_sample(model, trainer)
    names = [Example([phrase]) for phrase in label_phrases(model, encoder)]
    log.info("Fitting the head on %d rows.", len(examples))
    model.eval()
    with trainer.precision_plugin.forward_context():
        branches = _branches(model, examples, trainer, "Encoding rows for the head's fit")
        named = _branches(model, names, trainer, "Encoding the labels' names") if names else None
    model.train()
    if model.task.pools_windows and len(branches.summary) > len(examples):
        mean = model.row_mean(examples)
        depths = None if branches.depths is None else mean(branches.depths)
        branches = replace(Branches.single(mean(branches.summary[:, 0]), mean(branches.answer[:, 0])), depths=depths)
    head = _fitted(model, examples, branches, named, carried, options)
    model.task.head.load_state_dict(trainer.strategy.broadcast(head))  # Ranks must agree to the bit, and GPUs need not.


def training_sample(model: TaskModel, trainer: Trainer) -> list[Example]:
    rows = trainer.datamodule.train  # type: ignore[attr-defined]
    return longest_first(rows, sample_of(rows.labels if model.task.single_label else np.zeros_like(rows.labels)))


def longest_first(rows: Rows, chosen: Indices) -> list[Example]:
    return rows.take(chosen[np.argsort(-rows.lengths[chosen], kind="stable")])


def label_phrases(model: TaskModel, encoder: Encoder) -> list[Tokens]:
    """There are none where labels are, or differ only in, numbers or letters, or describe a pair."""
    labels = model.task.labels
    if not (model.task.has_labels and are_words(labels) and differ_in_words(labels) and len(encoder.slots) == 1):
        return []
    return encoder([(row["text"],) for row in phrases(labels)])[0]


@torch.no_grad()
def _branches(model: TaskModel, examples: Sequence[Example], trainer: Trainer, phase: str) -> Branches:
    """Return one branch for each sequence: the mean of the model's branches."""
    batches = in_batches(examples, trainer, Progress(phase, len(examples)))
    parts = [model.own_branches(sequences_of(batch)) for batch in batches]
    means = ([getattr(part, name).float().mean(1) for part in parts] for name in ("summary", "answer"))
    depths = [part.depths for part in parts if part.depths is not None]
    return replace(Branches.single(*map(torch.cat, means)), depths=torch.cat(depths) if depths else None)


def _fitted(
    model: TaskModel,
    examples: list[Example],
    branches: Branches,
    named: Branches | None,
    carried: Sequence[bool],
    options: ModelOptions,
) -> dict[str, Tensor]:
    task, backbone = model.task, model.backbone
    features, names = task.features(backbone, branches)[:, 0].float(), torch.zeros_like(task.head.weight).float()
    if named:
        names = task.features(backbone, named).float().view(len(names), len(PHRASES), -1).mean(1)
        names = name_prior(names, features, options.name_norm)

    # A head reads `depths` as they are, so the optimiser's steps do not compute the features again.
    arguments = (backbone, replace(branches, depths=features[:, None]), features.new_zeros(len(examples), 1), examples)

    def loss(weight: Tensor, bias: Tensor) -> Tensor:
        return task.loss(functional_call(task, {"head.weight": weight, "head.bias": bias}, arguments), examples)

    start = None
    if any(carried):
        is_new = ~task.send(torch.tensor(carried))[:, None]
        start, names = task.head.weight.detach().float(), names * is_new
    variance = min(options.head_variance, MAX_EVIDENCE / len(examples))
    return {name: tensor.cpu() for name, tensor in most_probable_head(features, names, loss, variance, start).items()}


def name_prior(names: Tensor, features: Tensor, norm: float | None) -> Tensor:
    """The head that the names' features suggest, for `features` whose spread is taken as 1.

    Opposites such as "positive" and "negative" lie close together, so without a `norm` they count for less than topics.
    """
    apart = names - names.mean(0)
    return NAME_WEIGHT * apart / _spread(features) if norm is None else norm * apart / _spread(names)


def most_probable_head(
    features: Tensor,
    names: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor],
    variance: float,
    start: Tensor | None = None,
) -> dict[str, Tensor]:
    """`features` are `(rows, dim)` and `names` `(outputs, dim)`, from `name_prior`. `loss` is each row's, for a head.

    `start` is added to the weights' prior mean.
    """
    centre, scale = features.mean(0), _spread(features)  # So that the prior suits any backbone.
    prior = names - names.mean(0) + (0 if start is None else start * scale)
    change, bias = torch.zeros_like(prior, requires_grad=True), torch.zeros_like(prior[:, 0], requires_grad=True)
    optimiser = torch.optim.LBFGS([change, bias], max_iter=60, line_search_fn="strong_wolfe")

    def head() -> dict[str, Tensor]:
        weight = (prior + change) / scale
        return {"weight": weight, "bias": bias - weight @ centre}

    def objective() -> Tensor:
        optimiser.zero_grad()
        losses = loss(*head().values())
        (total := losses.mean() + change.square().sum() / (2 * variance * len(losses))).backward()
        return total

    optimiser.step(objective)
    return {name: tensor.detach() for name, tensor in head().items()}


def _spread(rows: Tensor) -> Tensor:
    return (rows - rows.mean(0)).norm(dim=1).mean().clamp(min=1e-6)


def sample_of(labels: Indices) -> Indices:
    """Draw a random sample of rows, in which no class is missing."""
    order = sample_order(len(labels), 0)
    of_each = [order[labels[order] == label][:MIN_ROWS_A_CLASS] for label in np.unique(labels)]
    return np.unique(np.concatenate([order[:MAX_ROWS], *of_each]))
