"""How the heads of `Depths` learn from unlabelled rows, and how far to trust those. Shapes are as in `depth_heads`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.training.depth_heads import Mix, Ridge, with_ones

ROUNDS, SHARPNESS = 2, 2.0
MAX_WEIGHT = 16.0
"""Together, the unlabelled rows weigh at most so many times as much as the labelled ones."""
UNLIKE_SHARE = 0.05
"""About this share of the texts that come from the labelled rows' own source are taken to be unlike them."""
MAX_TRUST = 0.8
"""Heads part of the way from the labelled rows' to the self-trained ones gain nearly as much, and lose less."""
MAX_EXCESS = 0.35
"""How far from an even share to all the answers one class may be: of two classes, it may have 67.5%."""
MIN_SPREAD = 0.75
"""A fair sample's logits vary at least this much, relative to those of labelled rows that the heads have not seen."""


def self_trained(labelled: Ridge, mix: Mix, states: Tensor, labelled_rows: int) -> Tensor:
    """Return the heads after they have also learned their own sharpened answers to unlabelled rows.

    Nothing says how common each class is among those rows, so they must not decide where a boundary lies. Their states
    are centred, which leaves the biases to the labelled rows, and each class keeps the share that it first had.
    """
    inputs, heads = with_ones(states), labelled.heads()
    shares = mix.logits(inputs @ heads).softmax(1).mean(0)
    centred = inputs - inputs.mean(1, keepdim=True)
    weighted = centred.mT * min(MAX_WEIGHT * labelled_rows / len(states), 1)
    factor = torch.linalg.cholesky(labelled.gram + weighted @ centred)
    for _ in range(ROUNDS):
        targets = with_shares(SHARPNESS * mix.logits(inputs @ heads), shares)
        heads = torch.cholesky_solve(labelled.moments + weighted @ targets, factor)
    return heads


def trust_in(logits: Tensor, left_out: Tensor) -> float:
    """Return how far to move towards the self-trained heads, given the unlabelled and the labelled rows' logits.

    Rows that lack some classes would teach differences within a class as if they were between classes. Their logits
    vary less, and their answers are uneven. Trust starts where the effective number of classes among the answers
    (inverse Simpson) is a third of the way from one to all.
    """
    if len(logits) < 2 or is_lopsided(logits) or _spread(logits) < MIN_SPREAD * _spread(left_out):
        return 0.0
    classes = len(logits) ** 2 / float(logits.argmax(1).bincount().square().sum())
    evenness = (classes - 1) / max(logits.shape[1] - 1, 1)
    return min(max(1.5 * evenness - 0.5, 0.0), MAX_TRUST)


def are_like(labelled: Tensor, others: Tensor) -> Tensor:
    """Return whether each of `others` has a labelled row as near to it as most labelled rows have. Both are raw."""
    ours, theirs = (F.normalize(states, dim=-1).flatten(1) for states in (labelled, others))
    least = (ours @ ours.T).fill_diagonal_(-ours.shape[1]).amax(1).quantile(UNLIKE_SHARE)
    return (theirs @ ours.T).amax(1) >= least


def is_lopsided(scores: Tensor) -> bool:
    """Return whether one class has far more than its share of the answers, given each row's scores of the classes."""
    even = 1 / scores.shape[1]
    return int(scores.argmax(1).bincount().max()) / len(scores) > even + MAX_EXCESS * (1 - even)


def with_shares(logits: Tensor, shares: Tensor) -> Tensor:
    """Return each row's probabilities, after the shift of each class's logits that gives it its share (Sinkhorn)."""
    for _ in range(30):
        logits = logits + shares.clamp(min=1e-9).log() - logits.softmax(1).mean(0).clamp(min=1e-9).log()
    return logits.softmax(1)


def _spread(logits: Tensor) -> Tensor:
    return (logits - logits.mean(1, keepdim=True)).var(0).sum().sqrt()
