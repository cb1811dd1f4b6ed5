"""Whether a text is unlike the training rows, from its distance to the mean embeddings of small groups of them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FLAGGED_SHARE = 0.05
"""Of texts that are like the training rows."""
GROUP_ROWS = 3
"""A class has many topics, so its own mean would lie as near to a new topic as to one of those."""
LEAST_ROWS, LEAST_ROWS_A_CLASS = 8, 2
"""The mean of a class of one row would be that row's embedding, which a pack must not hold."""


class Familiarity(NamedTuple):
    """It has an entry for each depth at which a row may be answered."""

    means: Tensor
    """`(depths, groups, dim)`, each of length 1."""
    least: Tensor
    """`(depths,)`, the cosine that a familiar text has with some group."""

    @classmethod
    def of(cls, embeddings: Tensor, labels: Tensor) -> "Familiarity | None":
        """From `(rows, depths, dim)`, for distinct rows. Each is compared with means that leave it out."""
        kept = labels.bincount()[labels] >= LEAST_ROWS_A_CLASS
        if kept.sum() < LEAST_ROWS:
            return None
        units = F.normalize(embeddings[kept], dim=-1).transpose(0, 1)
        groups = groups_of(units[-1], labels[kept])
        sums = F.one_hot(groups).T.to(units.dtype) @ units
        means, without_own = F.normalize(sums, dim=-1), F.normalize(sums[:, groups] - units, dim=-1)
        cosines = units @ means.mT
        cosines[:, torch.arange(len(groups)), groups] = (units * without_own).sum(-1)
        rank = max(int(FLAGGED_SHARE * (len(groups) + 1)), 1)
        return cls(means.half(), cosines.amax(-1).kthvalue(rank, 1).values)

    def likeness(self, embeddings: Tensor, depths: list[int]) -> Tensor:
        """For `(batch, dim)`: each row's cosine with the nearest group, less the least that counts as familiar."""
        used, places = torch.tensor(depths).unique(return_inverse=True)
        cosines = F.normalize(embeddings.float().cpu(), dim=-1) @ self.means[used].float().mT
        return (cosines.amax(-1) - self.least[used, None])[places, torch.arange(len(depths))]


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
