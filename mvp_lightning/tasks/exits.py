"""Heads on the text's lower layers, and the rule by which a row stops at one."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.tasks.precision import wilson

if TYPE_CHECKING:
    from mvp_lightning.tasks.task import Task

THRESHOLDS = F.logsigmoid(torch.linspace(12, -4, 321))
"""The logarithms of the confidences at which a row may stop, from the most cautious down."""
DEVIATIONS = 1.28
"""The bound on the share of changed answers holds for nine sets of held-out rows in ten."""


class Exits(nn.Module):
    """They are fitted, not trained. A task's outputs must be log-probabilities over their last dimension."""

    centre: Tensor
    weight: Tensor
    bias: Tensor
    temperatures: Tensor
    bounds: Tensor
    """For each of `THRESHOLDS`, at most what share of answers it changes. Until calibration, no row stops."""

    def __init__(self, layers: Sequence[int], features: int, width: int, max_disagreement: float) -> None:
        super().__init__()
        self.layers = list(layers)
        self.max_disagreement = max_disagreement
        self.register_buffer("centre", torch.zeros(len(layers), features))
        self.register_buffer("weight", torch.zeros(len(layers), width, features))
        self.register_buffer("bias", torch.zeros(len(layers), width))
        self.register_buffer("temperatures", torch.ones(len(layers)))
        self.register_buffer("bounds", torch.full([len(THRESHOLDS)], 2.0))

    def logits(self, at: int, features: Tensor) -> Tensor:
        """Of one exit, before its temperature."""
        with torch.autocast(features.device.type, enabled=False):
            features, centre, weight, bias = map(at_least_fp32, (features, self.centre, self.weight, self.bias))
            return F.linear(features - centre[at], weight[at], bias[at])

    def outputs(self, task: "Task", at: int, features: Tensor) -> Tensor:
        """Calibrated, `(batch, ...)`."""
        return task.from_logits(self.logits(at, features) / self.temperatures[at])

    def every_output(self, task: "Task", features: Tensor) -> Tensor:
        """`(batch, exits, ...)`, from `(batch, exits, features)`."""
        return torch.stack([self.outputs(task, at, own) for at, own in enumerate(features.unbind(1))], 1)

    def threshold(self, max_disagreement: float | None = None) -> float:
        """The boldest one that keeps within that share. Default: the share that the pack was trained with."""
        allowed = int((self.bounds <= (self.max_disagreement if max_disagreement is None else max_disagreement)).sum())
        return float(THRESHOLDS[allowed - 1]) if allowed else math.inf

    def calibrate(self, early: Tensor, deepest: Tensor) -> None:
        """Set `bounds` from the outputs for held-out rows. It needs no labels."""
        depths = torch.cat([early, deepest[:, None]], 1).cpu()
        differs = (depths.argmax(-1) != depths[:, -1:].argmax(-1)).view(*depths.shape[:2], -1).any(-1)
        sure = confidence(depths[:, :-1].flatten(0, 1)).view(len(depths), -1)
        changed = torch.stack([differs.gather(1, first_sure(sure, t)[:, None]).sum() for t in THRESHOLDS.tolist()])
        self.bounds.copy_(upper_bound(changed, len(depths)).cummax(0).values)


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
