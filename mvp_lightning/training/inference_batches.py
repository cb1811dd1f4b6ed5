"""Batches for the passes with no gradients that a fit makes over its rows, such as that for the head's fit."""

import math
from collections.abc import Iterator, Sequence

from lightning import Trainer

from mvp_lightning.backbone.attention import is_cpu
from mvp_lightning.data.examples import Example
from mvp_lightning.progress import Progress
from mvp_lightning.training.text_cache import CPU_TOKENS

MIN_SEQUENCES = 32
"""A pass with no gradients has the memory for more sequences than a small training batch."""


def in_batches(examples: Sequence[Example], trainer: Trainer, progress: Progress) -> Iterator[list[Example]]:
    """Yields the examples in order, and counts each batch as done once the next is asked for.

    A CPU's batches also have a limit in tokens, since larger ones only take more memory. An example is never divided.
    """
    options = trainer.datamodule.options  # type: ignore[attr-defined]
    max_sequences = options.micro_batch_size or max(options.batch_size, MIN_SEQUENCES)
    max_tokens = CPU_TOKENS if is_cpu(trainer.strategy.root_device) else math.inf
    batches: list[list[Example]] = []
    sequences = tokens = 0
    for example in examples:
        sequences, tokens = sequences + len(example.sequences), tokens + example.length
        if not batches or sequences > max_sequences or tokens > max_tokens:
            batches.append([])
            sequences, tokens = len(example.sequences), example.length
        batches[-1].append(example)
    for batch in batches:
        yield batch
        progress.advance(len(batch))
