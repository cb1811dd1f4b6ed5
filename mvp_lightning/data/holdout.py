"""Which rows of a user's file are held out."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from mvp_lightning.data.batching import Indices
from mvp_lightning.files.cells import folded

SHARE = 1 / 8
MAX_ROWS = 2000
MAX_SKEW = 0.25
"""How far the classes' shares among held-out rows may be from those in the file, as a total variation distance."""
Mask = NDArray[np.bool_]


class Learned(NamedTuple):
    """The texts that some packs have learned, as hashes. Such rows are never scored or calibrated on."""

    trained: Indices = np.zeros(0, np.int64)
    held_out: Indices = np.zeros(0, np.int64)
    """The texts that the packs' runs held out of their files."""
    unknown: tuple[str, ...] = ()
    """The packs with no record, which may have learned any row."""

    def __or__(self, other: "Learned") -> "Learned":
        trained, held_out = np.union1d(self.trained, other.trained), np.union1d(self.held_out, other.held_out)
        return Learned(trained, held_out, (*dict.fromkeys(self.unknown + other.unknown),))


def text_hash(texts: Sequence[str]) -> int:
    """A number that is the same for texts that differ only by case and spacing."""
    return xxhash.xxh3_64_intdigest(json.dumps(list(map(folded, texts))).encode()) >> 1


def hold_out(classes: Indices, groups: Indices, seed: int, rows: int | None = None) -> Indices:
    """Each class gives its share and at least one row, but never over half. A group of duplicates stays together.

    `classes` and `groups` have a number for each row. Without `rows`, an eighth is held out, and about `MAX_ROWS` at
    most.
    """
    sizes = np.bincount(classes)
    share = (rows or min(SHARE * len(classes), MAX_ROWS)) / len(classes)
    quota, taken = np.maximum(np.round(sizes * share), 1), np.zeros_like(sizes)
    by_group = np.argsort(groups, kind="stable")
    edges = np.append(np.unique(groups[by_group], return_index=True)[1], len(groups))
    held: list[Indices] = []
    # A large group would overshoot its class's quota, so it is taken only where no small one exists.
    for allowance in (1, np.inf):
        for group in np.random.default_rng(seed).permutation(len(edges) - 1):
            members = by_group[edges[group] : edges[group + 1]]
            first = classes[members[0]]
            if taken[first] >= (quota[first] if allowance == 1 else 1):
                continue
            counts = np.bincount(classes[members], minlength=len(sizes))
            is_within = taken[first] + counts[first] <= quota[first] * allowance
            if is_within and (2 * (taken + counts) <= sizes)[counts > 0].all():
                taken += counts
                held.append(members)
    return np.sort(np.concatenate(held)) if held else np.zeros(0, np.int64)


def hold_out_again(classes: Indices, groups: Indices, seed: int, unlearned: Mask, held_before: Mask) -> Indices:
    """Hold out the rows that an earlier run held out, and the usual share of the new ones, so that most are learned.

    The result is empty if such rows would not stand for the file.
    """
    held = unlearned & np.isin(groups, groups[held_before])
    is_minority = 2 * np.bincount(classes, held) <= np.bincount(classes)
    held &= ~np.isin(groups, groups[~is_minority[classes]])
    new = np.flatnonzero(unlearned & ~held)
    if not is_representative(classes, np.where(held, 1, SHARE * unlearned)):
        return new[:0]
    if len(new):
        held[new[hold_out(classes[new], groups[new], seed)]] = True
    return np.flatnonzero(held)


def is_representative(classes: Indices, weights: NDArray[np.float64] | Mask) -> bool:
    """Whether the classes have about the same shares with these weights on the rows as without them."""
    if not weights.any():
        return False
    gaps = np.bincount(classes, weights) / weights.sum() - np.bincount(classes) / len(classes)
    return bool(np.abs(gaps).sum() / 2 <= MAX_SKEW)


def folds_of(classes: Indices, groups: Indices, seed: int, folds: int) -> Indices:
    """Each row's fold, from 0. The groups of duplicates are dealt out class by class."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    return (order[np.argsort(classes[first[order]], kind="stable")].argsort() % folds)[group_of]
