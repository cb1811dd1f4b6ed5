"""Answers from the heads on a text's lower layers, and the rule by which a row stops at one."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.model.text_pass import mean_states
from mvp_lightning.tasks.calibration import best_temperature
from mvp_lightning.tasks.precision import wilson

if TYPE_CHECKING:
    from mvp_lightning.tasks.task import Task

THRESHOLDS = F.logsigmoid(torch.linspace(12, -4, 321))
"""The logarithms of the confidences at which a row may stop, from the most cautious down."""
DEVIATIONS = 1.28
"""The bound on the share of changed answers holds for nine sets of held-out rows in ten."""


class Exits(nn.Module):
    """Answers after some of the lower layers, calibrated on held-out rows. A subclass says which heads give them.

    Their `features` are `(batch, exits, features)`, for all the exits or the first few. A task's outputs must be
    log-probabilities over their last dimension.
    """

    temperatures: Tensor
    bounds: Tensor
    """For each of `THRESHOLDS`, at most what share of answers it changes. Until calibration, no row stops."""

    def __init__(self, layers: Sequence[int], max_disagreement: float) -> None:
        super().__init__()
        self.layers = list(layers)
        self.max_disagreement = max_disagreement
        self.register_buffer("temperatures", torch.ones(len(layers)))
        self.register_buffer("bounds", torch.full([len(THRESHOLDS)], 2.0))

    def logits(self, task: "Task", features: Tensor) -> Tensor:
        """Return each exit's logits before its temperature, `(batch, exits, width)`."""
        with torch.autocast(features.device.type, enabled=False):
            return self._logits(task, at_least_fp32(features))

    def _logits(self, task: "Task", features: Tensor) -> Tensor:
        raise NotImplementedError

    def embeddings(self, features: Tensor) -> Tensor:
        """Return the part of the features that describes the whole text."""
        return features

    def every_output(self, task: "Task", features: Tensor) -> Tensor:
        """Return each exit's calibrated outputs, `(batch, exits, ...)`."""
        return task.from_logits(self.logits(task, features) / self.temperatures[: features.shape[1], None])

    def threshold(self, max_disagreement: float | None = None) -> float:
        """The boldest one that keeps within that share. Default: the share that the pack was trained with."""
        allowed = int((self.bounds <= (self.max_disagreement if max_disagreement is None else max_disagreement)).sum())
        return float(THRESHOLDS[allowed - 1]) if allowed else math.inf

    def calibrate(self, task: "Task", logits: Tensor, deepest: Tensor, targets: Tensor) -> None:
        """Set the temperatures and the bounds, from the exits' logits and the final outputs for held-out rows."""
        for at, own in enumerate(logits.unbind(1)):
            self.temperatures[at] = best_temperature(task.from_logits(own), targets)
        self.set_bounds(task.from_logits(logits / self.temperatures[:, None].to(logits)), deepest)

    def set_bounds(self, early: Tensor, deepest: Tensor) -> None:
        """Set `bounds` from the outputs for held-out rows. It needs no labels."""
        depths = torch.cat([early, deepest[:, None]], 1).cpu()
        differs = (depths.argmax(-1) != depths[:, -1:].argmax(-1)).view(*depths.shape[:2], -1).any(-1)
        sure = confidence(depths[:, :-1].flatten(0, 1)).view(len(depths), -1)
        changed = torch.stack([differs.gather(1, first_sure(sure, t)[:, None]).sum() for t in THRESHOLDS.tolist()])
        self.bounds.copy_(upper_bound(changed, len(depths)).cummax(0).values)


class SummedHeads(Exits):
    """For a model with a head at each of several depths: an exit answers with the sum of the heads so far."""

    def _logits(self, task: "Task", features: Tensor) -> Tensor:
        """The sum is scaled up by the share of the weights that it has, so that it stands to the bias as the whole."""
        heads, count = at_least_fp32(task.head.weight).unflatten(1, (-1, features.shape[2])), features.shape[1]
        sums = torch.einsum("red,oed->reo", features, heads[:, :count]).cumsum(1)
        sizes = torch.linalg.vector_norm(heads, dim=(0, 2)).clamp(min=1e-12).cumsum(0)
        return sums * (sizes[-1] / sizes[:count, None]) + task.head.bias


class AddedHeads(Exits):
    """For a model whose only head is at the top, such as prompts: `training/exit_fit.py` fits one at each exit."""

    centre: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, layers: Sequence[int], max_disagreement: float, features: int, width: int) -> None:
        super().__init__(layers, max_disagreement)
        self.register_buffer("centre", torch.zeros(len(layers), features))
        self.register_buffer("weight", torch.zeros(len(layers), width, features))
        self.register_buffer("bias", torch.zeros(len(layers), width))

    def _logits(self, task: "Task", features: Tensor) -> Tensor:
        centre, weight, bias = (
            at_least_fp32(own[: features.shape[1]]) for own in (self.centre, self.weight, self.bias)
        )
        return torch.einsum("red,eod->reo", features - centre, weight) + bias

    def embeddings(self, features: Tensor) -> Tensor:
        return mean_states(features)


def confidence(outputs: Tensor) -> Tensor:
    """For each row, the log-probability that its whole answer is right."""
    return outputs.amax(-1).view(len(outputs), -1).sum(1)


def first_sure(confidences: Tensor, threshold: float) -> Tensor:
    """From `(batch, exits)`: the exit at which each row stops, or else the number of exits."""
    return ((confidences >= threshold).cumsum(1) == 0).sum(1)


def for_decoding(task: "Task", outputs: Tensor) -> Tensor:
    """Decoding divides by the temperature of the full depth, which does not apply to an exit."""
    return (outputs * task.temperature).log_softmax(-1)


def upper_bound(count: Tensor, rows: int) -> Tensor:
    """Wilson's, on a share. It is never 0, and grows as the rows get fewer."""
    return wilson(count, rows, DEVIATIONS)[1]
