"""Equations 4 to 14 of the paper, in order. `mvp.MVP` and the task kinds put them together."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.errors import MVPError
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.method import Penalty

Layer = Callable[[Tensor, Tensor], Tensor]
"""A stock layer: from states, `(1, tokens, dim)`, and a mask to add to its attention scores, to new states."""


def encode(layers: Sequence[Layer], text: Tensor, prompts: Sequence[Tensor], read_only: bool = False) -> list[Tensor]:
    """Eq. 4: [H; V_i] through the frozen layers, for each prompt. H is one row's `(tokens, dim)`.

    A prompt is `(1, length, dim)`. A deep one has more entries, each of which is added before a later layer.
    This is the definition. `ragged_pass.py` computes it for a batch, and is tested against it.
    """
    branches, n = [], len(text)
    for prompt in prompts:
        states = torch.cat([text, prompt[0]])
        mask = states.new_zeros(1, 1, len(states), len(states))
        if read_only:
            mask[..., :n, n:] = -torch.inf
        for depth, layer in enumerate(layers):
            if 0 < depth < len(prompt):
                states = torch.cat([states[:n], states[n:] + prompt[depth]])
            states = layer(states[None], mask)[0]
        branches.append(states)
    return branches


def classify(logits: Tensor) -> Tensor:
    """Eq. 5: each branch's log-probabilities, from the classifier's logits for it, `(batch, K, classes)`."""
    return logits.log_softmax(-1)


def mix(log_probabilities: Tensor, log_weights: Tensor) -> Tensor:
    """Eq. 6: the gate's weighted sum of the branches' probabilities, in logarithms, from `(batch, K, ...)`."""
    return (log_probabilities.movedim((0, 1), (-2, -1)) + log_weights).logsumexp(-1).movedim(-1, 0)


def supervised_loss(mixed: Tensor, labels: Tensor) -> Tensor:
    """Eq. 7, for each row."""
    return F.nll_loss(mixed, labels, reduction="none")


def average(prompts: Tensor, lengths: list[int]) -> Tensor:
    """Eq. 8: each prompt's mean state v_i, `(batch, K, dim)`."""
    return torch.stack([prompt.mean(1) for prompt in prompts.split(lengths, 1)], 1)


def score(pooled: Tensor, project: nn.Linear, query: Tensor) -> Tensor:
    """Eq. 9, u_i = tanh(W_V v_i + b_V), and the exponents of Eq. 10, u_i . u_g."""
    return torch.tanh(project(pooled)) @ query


def weigh(gate: nn.Module, pooled: Tensor) -> Tensor:
    """Eq. 10: the logarithm of each prompt's weight, `(batch, K)`."""
    scores = gate(pooled)
    if scores.shape != pooled.shape[:2]:
        raise MVPError(f"A gate must return (batch, K) = {tuple(pooled.shape[:2])} scores, not {tuple(scores.shape)}.")
    return at_least_fp32(scores).log_softmax(-1)


def similarity(pooled: Tensor, normalised: bool) -> Tensor:
    """Eq. 11, for each row: the cosines of all pairs i != j, summed, or averaged if `normalised`."""
    unit, k = F.normalize(at_least_fp32(pooled), dim=-1), pooled.shape[1]
    return (unit @ unit.mT).triu(1).sum((1, 2)) * (2 / (k * (k - 1)) if normalised else 2)


def over_rows(similarities: Tensor, weights: Tensor, batch: GlobalBatch, normalised: bool) -> tuple[Tensor, Tensor]:
    """Eq. 11's mean over the rows, and Eq. 12: each prompt's weight summed, or averaged if `normalised`, over the rows.

    They are computed together so that DDP needs one all-reduce for both.
    """
    means = batch.mean(torch.cat([similarities[:, None], weights], 1))
    similarity_loss, importances = means.split([1, weights.shape[1]])
    return similarity_loss.squeeze(0), importances if normalised else importances * batch.everywhere


def importance_loss(importances: Tensor) -> Tensor:
    """Eq. 13: the population variance over prompts."""
    return importances.var(correction=0)


def objective(supervised: Tensor, penalties: Iterable[Penalty]) -> Tensor:
    """Eq. 14: L + gamma L_c + beta L_v."""
    return sum((weight * value for weight, value in penalties), supervised)
