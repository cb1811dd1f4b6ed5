"""Batches for the passes with no gradients that a fit makes over its rows, such as that for the head's fit."""

import math
from collections.abc import Iterator, Sequence

from lightning import Trainer

from mvp_lightning.backbone.attention import is_cpu
from mvp_lightning.data.examples import Example
from mvp_lightning.progress import Progress
from mvp_lightning.training.text_cache import CPU_TOKENS

MIN_GPU_ROWS = 32
"""A pass with no gradients has the memory for more rows than a small training batch."""


def in_batches(examples: Sequence[Example], trainer: Trainer, progress: Progress) -> Iterator[list[Example]]:
    """Yields the examples in order, and counts each batch as done once the next is asked for.

    A CPU's batches are sized by tokens, since larger ones only take more memory. None exceeds `micro_batch_size`.
    """
    options, on_cpu = trainer.datamodule.options, is_cpu(trainer.strategy.root_device)  # type: ignore[attr-defined]
    max_rows = options.micro_batch_size or (math.inf if on_cpu else max(options.batch_size, MIN_GPU_ROWS))
    max_tokens = CPU_TOKENS if on_cpu else math.inf
    batches: list[list[Example]] = []
    tokens = 0
    for example in examples:
        if not batches or len(batches[-1]) == max_rows or tokens + example.length > max_tokens:
            batches.append([])
            tokens = 0
        batches[-1].append(example)
        tokens += example.length
    for batch in batches:
        yield batch
        progress.advance(len(batch))
