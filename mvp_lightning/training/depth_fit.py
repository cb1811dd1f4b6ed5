"""Fits the head of `Depths` to a classifier's rows. `depth_heads.py` has the arithmetic."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning import Trainer
from torch import Tensor

from mvp_lightning.config.options import ModelOptions
from mvp_lightning.data.examples import Example
from mvp_lightning.data.names import PHRASES
from mvp_lightning.data.own_file import LABEL_NAMES
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.template import Encoder
from mvp_lightning.model.depths import Depths
from mvp_lightning.model.method import Branches
from mvp_lightning.model.plan import Encoded
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.progress import Progress
from mvp_lightning.tasks.task_model import TaskModel, sequences_of
from mvp_lightning.training.depth_heads import Mix, Ridge, evened, with_ones
from mvp_lightning.training.head_fit import MAX_ROWS, label_phrases, longest_first, name_prior, sample_of
from mvp_lightning.training.inference_batches import in_batches
from mvp_lightning.training.self_training import are_like, is_lopsided, self_trained, trust_in

log = logging.getLogger(__name__)
MAX_FITTED_ROWS = 100_000
"""Every rank encodes all of these. Any further rows are learned from in the epoch that follows."""
MAX_ROWS_A_CLASS = 32
"""With more labelled rows than this for each class, unlabelled ones gain nothing."""


@torch.no_grad()
def fit_depths(model: TaskModel, method: Depths, encoder: Encoder, trainer: Trainer, options: ModelOptions) -> None:
    """Set the method's statistics and the task's head. Only a sample of the rows is in memory at once."""
    data: Any = trainer.datamodule  # type: ignore[attr-defined]
    task, sample, from_names = model.task, sample_of(data.train.labels), data.options.train == LABEL_NAMES
    order = sample_order(len(data.train), 0)[:MAX_FITTED_ROWS]
    others, examples = order[~np.isin(order, sample)], longest_first(data.train, sample)
    count, names = len(sample) + len(others), [Example([phrase]) for phrase in label_phrases(model, encoder)]
    log.info("Fitting the heads on %d rows.", count)
    unlabelled = sorted((Example(row.sequences[:1]) for row in data.unlabelled), key=lambda row: -row.length)
    if unlabelled and count > MAX_ROWS_A_CLASS * task.width():
        log.info("The unlabelled rows are not used: they gain nothing beyond %d labelled a class.", MAX_ROWS_A_CLASS)
        unlabelled = []
    progress = Progress("Encoding rows for the heads' fit", count + len(unlabelled) + len(names))

    def read(rows: Sequence[Example]) -> Tensor:
        return _states(model, rows, trainer, progress)

    def standardised(rows: Sequence[Example], raw: Tensor) -> Tensor:
        """Return what the head reads of each row, which may have several windows."""
        return model.row_mean(rows)(method.standardised(raw))

    def labels(rows: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Return the rows' targets and their weights."""
        targets = F.one_hot(task.targets(rows), task.width()).float()
        return targets, targets.sum(1) if task.class_weights is None else targets @ task.class_weights.float()

    raw = read(examples)
    further = read(unlabelled) if unlabelled else raw[:0]
    method.set_statistics(raw)
    if unlabelled and not from_names:
        further = further[are_like(raw, further)]
    elif unlabelled:
        cosines = method.standardised(further).flatten(1) @ standardised(examples, raw).flatten(1).T
        further = further[:0] if is_lopsided(cosines @ labels(examples)[0]) else further
        # Phrases with the labels' names say nothing of what the texts are like.
        method.set_statistics(torch.cat([raw, further]))
    states, (targets, weights) = standardised(examples, raw), labels(examples)

    prior = states.new_zeros(states.shape[1], task.width(), states.shape[2])
    if names:
        named = method.standardised(read(names)).unflatten(0, (-1, len(PHRASES))).mean(1)
        pairs = zip(named.unbind(1), states.unbind(1), strict=True)
        prior = torch.stack([name_prior(*pair, options.name_norm) for pair in pairs])
    fitted = (states, evened(targets, weights), weights)
    ridge = Ridge.around(prior, options.head_variance).with_rows(*fitted)
    for start in range(0, len(others), MAX_ROWS):
        rows = longest_first(data.train, others[start : start + MAX_ROWS])
        ridge = ridge.with_rows(standardised(rows, read(rows)), *labels(rows))
    heads, left_out = ridge.heads(), ridge.left_out(*fitted)
    mix, further, trust = Mix.fitted(left_out, targets, weights), method.standardised(further), 0.0

    if len(further):
        trust = 1.0 if from_names else trust_in(mix.logits(with_ones(further) @ heads), mix.logits(left_out))
    if trust:
        # Where many rows are unlike the labelled ones, the rest are suspect too.
        heads = heads.lerp(self_trained(ridge, mix, further, count), trust * len(further) / len(unlabelled))
        log.info("%d of the %d unlabelled rows are used.", len(further), len(unlabelled))
    elif unlabelled:
        log.info("The unlabelled rows are not used: they are unlike the labelled ones, or of too few of the classes.")
    for module, state in ((task.head, mix.as_one_head(heads)), (method, method.state_dict())):
        # Ranks must agree to the bit, and GPUs need not.
        module.load_state_dict(trainer.strategy.broadcast({name: tensor.cpu() for name, tensor in state.items()}))


def _states(model: TaskModel, examples: Sequence[Example], trainer: Trainer, progress: Progress) -> Tensor:
    """Return each sequence's states before they are standardised, `(sequences, depths, dim)`."""

    def as_they_are(encoded: Encoded) -> Branches:
        assert encoded.depths is not None
        return Branches(encoded.depths, encoded.depths, encoded.depths[..., 0])

    plan, parts = replace(model.method.plan(), read=as_they_are), []
    model.eval()
    with trainer.precision_plugin.forward_context():
        for batch in in_batches(examples, trainer, progress):
            [branches] = run_jobs(model.backbone, [Job(plan, sequences_of(batch))], model.cache)
            parts.append(branches.summary.float())
    return torch.cat(parts)
