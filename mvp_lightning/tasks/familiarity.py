"""Whether a text is unlike the training rows, from its distance to the mean embeddings of small groups of them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FLAGGED_SHARE = 0.05
"""Of texts that are like the training rows."""
GROUP_ROWS = 3
"""A class has many topics, so its own mean would lie as near to a new topic as to one of those."""
NEIGHBOURS = 8
MIN_ROWS, MIN_ROWS_A_CLASS = 8, 2
"""The mean of a class of one row would be that row's embedding, which a pack must not hold."""


class Familiarity(NamedTuple):
    """It has an entry for each depth at which a row may be answered."""

    means: Tensor
    """`(depths, groups, dim)`, each of length 1."""
    least: Tensor
    """`(depths,)`, the closeness that a familiar text has."""
    centre: Tensor | None = None
    """`(depths, dim)`, the mean of `means`. A pack without it goes by the nearest group alone."""

    @classmethod
    def of(cls, embeddings: Tensor, labels: Tensor) -> "Familiarity | None":
        """From `(rows, depths, dim)`, for distinct rows. Each is compared with means that leave it out."""
        kept = labels.bincount()[labels] >= MIN_ROWS_A_CLASS
        if kept.sum() < MIN_ROWS:
            return None
        units = F.normalize(embeddings[kept], dim=-1).transpose(0, 1)
        groups = groups_of(units[-1], labels[kept])
        sums = F.one_hot(groups).T.to(units.dtype) @ units
        means, without_own = F.normalize(sums, dim=-1), F.normalize(sums[:, groups] - units, dim=-1)
        centre, rank = means.mean(1), max(int(FLAGGED_SHARE * (len(groups) + 1)), 1)
        # A row is shown the other groups, its own without it, and the centre of those.
        centres = centre[:, None] + (without_own - means[:, groups]) / means.shape[1]
        shown = torch.cat([~F.one_hot(groups).bool(), torch.eye(len(groups), dtype=torch.bool)], 1)
        depths = zip(units, torch.cat([means, without_own], 1), centres, strict=True)
        least = [closeness(*depth, shown).kthvalue(rank).values for depth in depths]
        return cls(means.half(), torch.stack(least), centre)

    @torch.autocast("cpu", enabled=False)
    def likeness(self, embeddings: Tensor, depths: list[int]) -> Tensor:
        """For `(batch, dim)`: each row's closeness, less the least that counts as familiar."""
        units, found = F.normalize(embeddings.float().cpu(), dim=-1), torch.empty(len(depths))
        for depth in set(depths):
            rows, centre = torch.tensor(depths) == depth, None if self.centre is None else self.centre[depth]
            found[rows] = closeness(units[rows], self.means[depth].float(), centre) - self.least[depth]
        return found


def closeness(units: Tensor, means: Tensor, centre: Tensor | None, shown: Tensor | None = None) -> Tensor:
    """A row's cosine with the nearest mean, plus how much of the row a ridge fit on the nearest means explains.

    The first tells another kind of text. The second, without the `centre` that all rows share, tells another topic.
    There is one centre, or one for each row. `shown`, `(rows, means)`, says which means count for a row.
    """
    shown = torch.ones(1, len(means), dtype=torch.bool) if shown is None else shown
    nearest = (units @ means.T).masked_fill(~shown, -2).amax(1)
    if centre is None:
        return nearest
    units, centres = F.normalize(units - centre, dim=-1), torch.atleast_2d(centre)
    along = units @ means.T - (units * centres).sum(1, keepdim=True)
    every_cosine = (along / torch.cdist(centres, means).clamp(min=1e-6)).masked_fill(~shown, -torch.inf)
    chosen = every_cosine.topk(min(NEIGHBOURS, int(shown[0].sum()))).indices
    near = F.normalize(means[chosen] - centres[:, None], dim=-1)
    cosines, gram = near @ units[..., None], near @ near.mT + torch.eye(chosen.shape[1])
    return nearest + (cosines * torch.linalg.solve(gram, cosines)).sum((1, 2)).sqrt()


def groups_of(units: Tensor, labels: Tensor) -> Tensor:
    """Each row's group, of near rows in its class. The closest rows choose first, and those left over join a group."""
    cosines = (units @ units.T).masked_fill(labels[:, None] != labels, -2)
    groups, count = torch.full_like(labels, -1), 0
    for row in cosines.topk(GROUP_ROWS).values.sum(1).argsort(descending=True, stable=True).tolist():
        if groups[row] >= 0:
            continue
        own_class = labels == labels[row]
        free, taken = (own_class & (groups < 0)).nonzero()[:, 0], (own_class & (groups >= 0)).nonzero()[:, 0]
        if len(free) < GROUP_ROWS and len(taken):
            groups[row] = groups[taken[cosines[row, taken].argmax()]]
        else:
            others = free[free != row]
            nearest = others[cosines[row, others].argsort(descending=True, stable=True)[: GROUP_ROWS - 1]]
            groups[row] = groups[nearest] = count
            count += 1
    return groups
