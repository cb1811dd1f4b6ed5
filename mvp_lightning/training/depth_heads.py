"""The arithmetic of `Depths`' head: a ridge regression at each depth, and the weights with which they are added.

States are `(rows, depths, dim)`, and targets are each row's probabilities of the classes, `(rows, classes)`.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LOGITS = 6.0
"""About how many logits a regression's score of 1 stands for, until rows show otherwise."""
CLASS_SCALE_PRECISION = 10.0
"""The penalty on the logarithm of a class's scale. That on a depth's weight and on a class's bias is 1."""
ROWS_FOR_SHARES = 200
"""From so many rows on, the classes' shares are taken as they are."""


class Ridge(NamedTuple):
    """The normal equations of one regression for each depth. A last input, which is always 1, carries the bias."""

    gram: Tensor  # (depths, dim + 1, dim + 1)
    moments: Tensor  # (depths, dim + 1, classes)

    @classmethod
    def around(cls, prior: Tensor, variance: float) -> "Ridge":
        """Start with no rows. The weights are drawn towards `prior`, `(depths, classes, dim)`, which is in logits."""
        penalties = F.pad(torch.full_like(prior[:, 0], LOGITS / variance), (0, 1), value=1e-4)
        return cls(penalties.diag_embed(), penalties[..., None] * F.pad(prior / LOGITS, (0, 1)).mT)

    def with_rows(self, states: Tensor, targets: Tensor, weights: Tensor) -> "Ridge":
        inputs = with_ones(states)
        weighted = inputs.mT * weights
        return Ridge(self.gram + weighted @ inputs, self.moments + weighted @ targets)

    def heads(self) -> Tensor:
        """Return the solutions, `(depths, dim + 1, classes)`."""
        return torch.cholesky_solve(self.moments, torch.linalg.cholesky(self.gram))

    def left_out(self, states: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """For some of its rows, return what heads fitted to all other rows would score: `(depths, rows, classes)`.

        Leaving a row out makes its class rarer, which would count against few rows. So the mean target is kept.
        """
        inputs = with_ones(states)
        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(self.gram), inputs.mT, upper=False)
        leverages = weights * whitened.square().sum(1)
        scores = targets - (targets - inputs @ self.heads()) / (1 - leverages[..., None]).clamp(min=1e-3)
        total, own = self.gram[0, -1, -1], weights[:, None]
        return scores + own * (targets - self.moments[0, -1] / total) / (total - own).clamp(min=1e-3)


class Mix(NamedTuple):
    """Turns the heads' scores into logits. A regression scores rare classes low, so each class has a scale too."""

    weights: Tensor  # (depths, 1, classes), a depth's weight times a class's scale
    bias: Tensor  # (classes,)

    @classmethod
    def fitted(cls, scores: Tensor, targets: Tensor, row_weights: Tensor) -> "Mix":
        """Find the most probable one, given `Ridge.left_out`. With few rows it stays near the plain mean."""
        sizes = (len(scores), targets.shape[1], targets.shape[1])
        depths, classes, bias = (scores.new_zeros(size, requires_grad=True) for size in sizes)
        optimiser = torch.optim.LBFGS([depths, classes, bias], max_iter=40, line_search_fn="strong_wolfe")

        def mix() -> Mix:
            return cls(LOGITS / len(depths) * (depths[:, None, None] + classes).exp(), bias)

        def objective() -> Tensor:
            optimiser.zero_grad()
            apart = (depths - depths.mean()).square().sum() + depths.mean().square()
            penalty = apart + CLASS_SCALE_PRECISION * classes.square().sum() + bias.square().sum()
            (total := mix().loss(scores, targets, row_weights) + penalty / 2).backward()
            return total

        optimiser.step(objective)
        return cls(*(part.detach() for part in mix()))

    def logits(self, scores: Tensor) -> Tensor:
        return (self.weights * scores).sum(0) + self.bias

    def loss(self, scores: Tensor, targets: Tensor, row_weights: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(scores), targets, reduction="none") @ row_weights

    def as_one_head(self, heads: Tensor) -> dict[str, Tensor]:
        """Return the linear layer that gives the same logits from the states end to end."""
        weighted = self.weights * heads
        return {"weight": weighted[:, :-1].flatten(0, 1).T, "bias": weighted[:, -1].sum(0) + self.bias}


def evened(targets: Tensor, weights: Tensor) -> Tensor:
    """Shift the targets of few rows towards even shares of the classes, or chance would favour the commonest."""
    excess = weights @ targets / weights.sum() - 1 / targets.shape[1]
    return targets - max(1 - len(targets) / ROWS_FOR_SHARES, 0) * excess


def with_ones(states: Tensor) -> Tensor:
    """Return the regressions' inputs, `(depths, rows, dim + 1)`."""
    return F.pad(states.transpose(0, 1), (0, 1), value=1.0)
