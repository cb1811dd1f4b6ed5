"""Rows for any number of packs, in shared batches."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import torch

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example
from mvp_lightning.errors import MVPError
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tasks.task_model import Output

CHUNK_ROWS = 2048
"""Rows that are tokenised and sorted by length at once."""


class Question(NamedTuple):
    pack: Pack
    example: Example


class Answered(NamedTuple):
    """One pack's outputs for its rows of one batch."""

    pack: Pack
    places: list[int]
    """Each row's index among the questions."""
    examples: list[Example]
    output: Output


def answer(questions: Sequence[Question], batch_size: int, dtype: torch.dtype = torch.float32) -> Iterator[Answered]:
    """The packs must be on one backbone."""
    if batch_size < 1:
        raise MVPError(f"The batch size must be at least 1, not {batch_size}.")
    for batch in _batches(questions, batch_size):
        shares = by_pack(questions, batch)
        examples = {pack: [questions[place].example for place in places] for pack, places in shares.items()}
        backbone = next(iter(shares)).model.backbone
        with inferring(backbone, dtype):
            branches = iter(run_jobs(backbone, jobs_of(examples)))
            outputs = [
                pack.model.output(islice(branches, len(pack.model.members)), own) for pack, own in examples.items()
            ]
        for (pack, places), output in zip(shares.items(), outputs, strict=True):
            yield Answered(pack, places, examples[pack], output)


def jobs_of(examples: Mapping[Pack, Sequence[Example]]) -> list[Job]:
    """One for each member of each pack."""
    return [job for pack, own in examples.items() for job in pack.model.jobs(own)]


@contextmanager
def inferring(backbone: Backbone, dtype: torch.dtype) -> Iterator[None]:
    with torch.inference_mode(), torch.autocast(backbone.device.type, dtype, dtype != torch.float32):
        yield


def by_pack(questions: Sequence[Question], places: Iterable[int]) -> dict[Pack, list[int]]:
    shares: dict[Pack, list[int]] = defaultdict(list)
    for place in places:
        shares[questions[place].pack].append(place)
    return shares


def by_text(questions: Sequence[Question], places: Iterable[int]) -> list[list[int]]:
    """The questions that share a pass over their text, longest text first."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    copies: dict[Hashable, int] = defaultdict(int)
    for place in places:
        pack, example = questions[place]
        text = tuple(sequence.key for sequence in example.sequences)
        copies[pack, text] += 1  # A thousand copies of one text must not become one row.
        shares_text = pack.shares_text
        groups[(text, copies[pack, text]) if shares_text else place].append(place)
    return sorted(groups.values(), key=lambda group: -questions[group[0]].example.length)


def _batches(questions: Sequence[Question], batch_size: int) -> Iterator[list[int]]:
    """Questions that share a pass count as one row."""
    batch, size = list[int](), 0
    for group in by_text(questions, range(len(questions))):
        sequences = len(questions[group[0]].example.sequences)
        if batch and size + sequences > batch_size:
            yield batch
            batch, size = [], 0
        batch, size = batch + group, size + sequences
    if batch:
        yield batch
