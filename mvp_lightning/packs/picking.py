"""The rows most worth labelling: those that a pack is unsure of, and that are unlike each other."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.packs.batches import BatchResult, inferring

CANDIDATES = 10
"""So many times as many of the least sure rows are kept, to pick from."""


class _Candidate(NamedTuple):
    doubt: float
    place: int
    features: Tensor


def pick(results: Iterable[BatchResult], count: int) -> list[int]:
    """Return the keys of the best rows, the best first. Keys are the rows' places, and results are at full depth.

    A text that occurs twice is picked once, at its first place.
    """
    candidates: dict[Hashable, _Candidate] = {}
    for pack, requests, examples, _, output, *_ in results:
        assert output
        with inferring(pack.model.backbone, pack.dtype):
            features = (
                pack.model.task.features(pack.model.backbone, replace(output.branches, depths=None))
                .mean(1)
                .float()
                .cpu()
            )
        first, second = output.mixed.exp().topk(2).values.unbind(-1)
        doubts = (1 - (first - second).view(len(requests), -1).amin(1)).clamp(min=1e-9).tolist()
        for request, example, doubt, own in zip(requests, examples, doubts, features, strict=True):
            text = tuple(sequence.key for sequence in example.sequences)
            candidates.setdefault(text, _Candidate(doubt, request.key, own.clone()))
        if len(candidates) > 2 * CANDIDATES * count:
            candidates = _least_sure(candidates, CANDIDATES * count)
    candidates = _least_sure(candidates, CANDIDATES * count)
    if not candidates:
        return []
    doubt_of, place_of, features_of = zip(*candidates.values(), strict=True)
    return [place_of[at] for at in spread_out(torch.tensor(doubt_of), torch.stack(features_of), count)]


def _least_sure(candidates: dict[Hashable, _Candidate], count: int) -> dict[Hashable, _Candidate]:
    return dict(sorted(candidates.items(), key=lambda item: -item[1].doubt)[:count])


def spread_out(doubts: Tensor, features: Tensor, count: int) -> list[int]:
    """Each next row has the largest product of its doubt and its distance to the nearest row that is picked."""
    units, distances, picked = F.normalize(features - features.mean(0)), torch.full_like(doubts, 2), list[int]()
    for _ in range(min(count, len(doubts))):
        picked.append(at := int((doubts * distances).argmax()))
        distances = distances.minimum((1 - units @ units[at]).clamp(min=0))
        distances[at] = -1
    return picked
