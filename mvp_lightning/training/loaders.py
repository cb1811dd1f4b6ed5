"""Batches for one rank. Rows are tokenised already and are never padded, so worker processes would gain nothing."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from mvp_lightning.data.batching import BATCHINGS, Indices, Share, passes_per_step, shares, sorted_batches
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.tokenised import Rows
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.tokens import Tokens

BATCHES_AHEAD = 256


class Batch:
    """One rank's rows for one forward pass. It stays on the host: Lightning neither moves nor casts a plain object."""

    def __init__(
        self,
        split: str,
        rows: Rows,
        share: Share,
        step_rows: int,
        passes: int,
        later: Sequence[tuple[Rows, Indices]] = (),
    ) -> None:
        self.split = split
        self.task = ""
        """In a run on several tasks, the name of the one that the rows belong to."""
        self.indices = share.rows
        """Each row's place in its split. A rank left without rows has none, and one example that counts for nothing."""
        self.examples = rows.take(share.rows if len(share.rows) else np.zeros(1, np.int64))
        self.global_batch = GlobalBatch(len(share.rows), share.pass_rows)
        self.weight = passes * share.pass_rows / step_rows
        """Lightning weighs the passes of a step equally. With this factor they count by their rows."""
        self._later = later

    def upcoming(self) -> Iterator[Tokens]:
        """The sequences of this rank's next batches."""
        return (sequence for rows, at in self._later if len(at) for row in rows.take(at) for sequence in row.sequences)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[torch.Tensor]:
        """`self.log` weighs a value by the batch's size, which it takes from the first tensor that it finds here."""
        yield torch.from_numpy(self.indices)


class Loader:
    """Yields each row once over all ranks, and equally many batches on every rank.

    It is no `DataLoader`, so Lightning adds no `DistributedSampler`, which would repeat rows to fill the last batch.
    """

    def __init__(self, splits: Mapping[str, Rows], options: DataOptions, trainer: Trainer | None) -> None:
        self.splits, self.batch_size, self.trainer = splits, options.batch_size, trainer
        self.batching, self.ahead = options.batching, 0 if options.micro_batch_size else BATCHES_AHEAD
        self.rank, self.ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        self.passes = passes_per_step(options.batch_size, options.micro_batch_size, self.ranks)

    def __len__(self) -> int:
        return sum(math.ceil(len(rows) / self.batch_size) for rows in self.splits.values()) * self.passes

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning makes the iterator before it has settled where a resumed run stands.
        plan = [
            (name, rows, share, len(step))
            for name, rows in self.splits.items()
            for step in self.steps(rows)
            for share in shares(step, self.passes, self.rank, self.ranks)
        ][self.done() :]
        places = [(rows, share.rows) for _, rows, share, _ in plan if self.ahead]
        for at, entry in enumerate(plan, 1):
            yield Batch(*entry, self.passes, places[at : at + self.ahead])

    def steps(self, rows: Rows) -> list[Indices]:
        return sorted_batches(rows.lengths, self.batch_size)

    def done(self) -> int:
        """Batches to skip."""
        return 0


class PredictionLoader(Loader):
    """In the rows' own order."""

    def steps(self, rows: Rows) -> list[Indices]:
        return np.split(np.arange(len(rows)), range(self.batch_size, len(rows), self.batch_size))


class TrainingLoader(Loader):
    """The order follows from seed and epoch, and the place in it from the trainer, so a resumed run needs no more."""

    def __init__(self, *arguments: Any, seed: Callable[[], int]) -> None:
        super().__init__(*arguments)
        self.seed = seed
        self.dataset = self.splits.get("train")
        """`Tuner.scale_batch_size` stops at its length."""

    def steps(self, rows: Rows) -> list[Indices]:
        return BATCHINGS[self.batching](rows.lengths, self.batch_size, self.seed(), self.epoch())

    def epoch(self) -> int:
        loop: Any = self.trainer and self.trainer.fit_loop
        return loop.epoch_progress.current.processed if loop and not loop.trainer.overfit_batches else 0

    def done(self) -> int:
        is_training = self.trainer and self.trainer.training
        return self.trainer.fit_loop.epoch_loop.batch_progress.current.ready if self.trainer and is_training else 0

    def state_dict(self) -> dict[str, Any]:
        """Lightning asks for these two before it believes that a loader can resume."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
