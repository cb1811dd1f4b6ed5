"""Sampling with a generator for each row. That of `generate` has one for the batch, so rows would affect each other."""

from collections.abc import Sequence

import torch
import xxhash
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, TopPLogitsWarper

from mvp_lightning.decoding import Decoding
from mvp_lightning.tokens import Tokens


class GumbelNoise(LogitsProcessor):
    """The largest logit after this noise is a draw from their softmax, so a greedy search then samples."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Each branch has a copy of the rows, and all get the same noise."""
        draws = [scores.new_empty(scores.shape[1]).exponential_(generator=own) for own in self.generators]
        return scores - torch.stack(draws).log().repeat(len(scores) // len(draws), 1)


def sampler(decoding: Decoding, batch: Sequence[Tokens], device: torch.device) -> LogitsProcessorList:
    if not (temperature := decoding.temperature):
        return LogitsProcessorList()

    def tempered(input_ids: Tensor, scores: Tensor) -> Tensor:
        """From the largest down, or a temperature near 0 would overflow."""
        return (scores - scores.amax(1, keepdim=True)) / max(temperature, torch.finfo(scores.dtype).tiny)

    seeds = [xxhash.xxh3_64_intdigest(repr((decoding.seed or 0, row.ids)).encode()) for row in batch]
    nucleus = [TopPLogitsWarper(decoding.top_p)] if decoding.top_p else []
    return LogitsProcessorList([tempered, *nucleus, GumbelNoise(seeds, device)])
