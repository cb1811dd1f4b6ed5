"""Fits a merged pack's gate, and its temperature, on a few labelled rows. The members stay as they are."""

import logging
import random
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from mvp_lightning.data.examples import Example
from mvp_lightning.model.scheduler import run_jobs
from mvp_lightning.packs.mixture import BIAS_UNIT, WEIGHT_UNIT, Mixture
from mvp_lightning.progress import Progress
from mvp_lightning.tasks.calibration import best_temperature

log = logging.getLogger(__name__)
MAX_ROWS, BATCH_SIZE = 2000, 32
WEIGHT_VARIANCE, BIAS_VARIANCE = 10.0, 1.0
"""The variances of the priors on the gate's changes. That of the weights assumes states with a spread of 1."""
Item = TypeVar("Item")


def sample(rows: list[Item]) -> list[Item]:
    if len(rows) <= MAX_ROWS:
        return rows
    log.info("The gate is fitted on a sample of %d of the %d rows.", MAX_ROWS, len(rows))
    return random.Random(0).sample(rows, MAX_ROWS)


def fit_gate(model: Mixture, examples: Sequence[Example]) -> None:
    task, examples = model.task, sorted(examples, key=lambda example: -example.length)
    batches = [examples[at : at + BATCH_SIZE] for at in range(0, len(examples), BATCH_SIZE)]
    outputs, states = _members_answers(model, batches)
    centre, start = states.mean(0), model.gate(states).detach()
    spread = (states - centre).norm(dim=-1).mean(0).clamp(min=1e-3)[:, None]
    standard = (states - centre) / spread
    weight, bias = (torch.zeros_like(own, requires_grad=True) for own in (model.gate.weight, model.gate.bias))
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def mixed() -> list[Tensor]:
        shares = (start + (standard * weight).sum(-1) + bias).log_softmax(-1)
        return list(map(model.task_outputs, outputs, shares.split(BATCH_SIZE)))

    def objective() -> Tensor:
        optimiser.zero_grad()
        prior = weight.square().sum() / (2 * WEIGHT_VARIANCE) + bias.square().sum() / (2 * BIAS_VARIANCE)
        (total := torch.cat(list(map(task.loss, mixed(), batches))).sum() + prior).backward()
        return total

    with torch.enable_grad():
        optimiser.step(objective)
    with torch.no_grad():
        model.gate.weight.add_(weight / spread / WEIGHT_UNIT)
        model.gate.bias.add_((bias - (weight / spread * centre).sum(-1)) / BIAS_UNIT)
        if task.single_label:
            task.temperature = best_temperature(torch.cat(mixed()), task.targets(examples))


@torch.no_grad()
def _members_answers(model: Mixture, batches: Sequence[Sequence[Example]]) -> tuple[list[Tensor], Tensor]:
    """Each batch's outputs, and all rows' states for the gate."""
    outputs, states, progress = [], [], Progress("Encoding rows for the gate's fit", sum(map(len, batches)))
    for batch in batches:
        branches = run_jobs(model.backbone, model.jobs(batch))
        each = [member.mix(own, batch) for member, own in zip(model.members, branches, strict=True)]
        outputs.append(model.comparable([output.mixed for output in each]))
        states.append(model.states([output.branches for output in each]))
        progress.advance(len(batch))
    return outputs, torch.cat(states)
