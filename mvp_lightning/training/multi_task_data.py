"""The LightningDataModule of several tasks. Each batch holds the rows of one."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from lightning import LightningDataModule

from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.layers import Config, dotted
from mvp_lightning.config.options import values_of
from mvp_lightning.data.batching import BATCHINGS, Indices
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.tokenised import Rows, tokenise
from mvp_lightning.errors import MVPError
from mvp_lightning.training.arguments import require_known
from mvp_lightning.training.datamodule import DataKeywords, MVPDataModule
from mvp_lightning.training.loaders import Batch, Loader, TrainingLoader

log = logging.getLogger(__name__)


def steps_per_epoch(batches: Sequence[int], exponent: float) -> list[int]:
    """Return each task's steps in an epoch, from the batches that its rows make. The largest goes through its once."""
    largest = max(batches)
    return [round(largest * (count / largest) ** exponent) if count else 0 for count in batches]


class MultiTaskDataModule(LightningDataModule):
    """The rows of several tasks, for a `MultiTaskModule`.

    Args:
        tasks: Benchmarks' names, configs and files. Or a mapping from each task's name to one of those, a DataFrame,
            a `Dataset`, or settings of its own.
        options: Any other `--data.*` flag of `mvp fit`. It holds for every task.
    """

    def __init__(self, tasks: Sequence[str] | Mapping[str, Any], **options: DataKeywords) -> None:
        super().__init__()
        require_known(self, options, DataOptions, "data")
        self.configs: list[Config] = [dotted({"data": {"tasks": tasks, **options}})]
        self.tasks: dict[str, MVPDataModule] = {}
        """Each task's own data module, once the module has read the settings."""

    def adopt(self, request: JointRequest) -> None:
        """Make the data module of each task."""
        self.tasks = {task.name: MVPDataModule(**values_of(task.data)) for task in request.tasks}

    def keep_apart(self, encoders: Mapping[str, Encoder]) -> None:
        """Take the texts that any other task is scored on out of each task's training rows."""
        scored = {
            name: [split.hashes for split in (data.splits.selection, *data.splits.reported.values()) if split]
            for name, data in self.tasks.items()
        }
        for name, data in self.tasks.items():
            others = [hashes for other, splits in scored.items() if other != name for hashes in splits]
            train = data.splits.train.without(np.concatenate([np.zeros(0, np.int64), *others]))
            if not len(train.table):
                raise MVPError(f"Another task is scored on all the training texts of '{name}'. Leave one of them out.")
            if count := len(data.splits.train.table) - len(train.table):
                log.warning("%d rows of %s are not trained on: another task is scored on their texts.", count, name)
                data.splits = data.splits._replace(train=train)
                data.train = tokenise("train", train, encoders[name], data.options.label_names)

    @property
    def steps(self) -> dict[str, int]:
        """The optimiser's steps on each task in an epoch."""
        options = self._first.options
        batches = [math.ceil(len(data.train) / options.batch_size) for data in self.tasks.values()]
        return dict(zip(self.tasks, steps_per_epoch(batches, options.task_sampling), strict=True))

    def setup(self, stage: str) -> None:
        module: Any = self.trainer and self.trainer.lightning_module
        if self.trainer is None or not hasattr(module, "tasks"):
            raise MVPError("A MultiTaskDataModule goes with a MultiTaskModule. Pass both to a Trainer.")
        module.seed = self.trainer.strategy.broadcast(module.seed)  # The ranks must shuffle alike.
        module.prepare(self)
        for data in self.tasks.values():
            data.trainer = self.trainer
        if stage == "fit" and not any(data.selection for data in self.tasks.values()):
            self._first.set_on_trainer("limit_val_batches", 0)  # Or Lightning warns of an empty loader.

    def teardown(self, stage: str) -> None:
        for data in reversed(self.tasks.values()):
            data.teardown(stage)

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("")

    def train_dataloader(self) -> "MixedLoader":
        steps = self.steps
        return MixedLoader({name: _RepeatingLoader(data, steps[name]) for name, data in self.tasks.items()})

    def val_dataloader(self) -> list["ChainedLoader"]:
        """The tasks' selection rows."""
        loaders = [(name, loader) for name, data in self.tasks.items() for loader in data.val_dataloader()]
        return [ChainedLoader(dict(loaders))] if loaders else []

    def test_dataloader(self) -> "ChainedLoader":
        """The tasks' reported splits."""
        return ChainedLoader({name: data.test_dataloader() for name, data in self.tasks.items()})

    def predict_dataloader(self) -> list["ChainedLoader"]:
        """One for each reported split of each task."""
        loaders = [(name, loader) for name, data in self.tasks.items() for loader in data.predict_dataloader()]
        return [ChainedLoader({name: loader}) for name, loader in loaders]

    @property
    def _first(self) -> MVPDataModule:
        return next(iter(self.tasks.values()))


class ChainedLoader:
    """Yields the batches of one task after those of another."""

    def __init__(self, loaders: Mapping[str, Loader]) -> None:
        self.loaders = loaders

    def __len__(self) -> int:
        return sum(map(len, self.loaders.values()))

    def __iter__(self) -> Iterator[Batch]:
        return (_of_task(name, batch) for name, loader in self.loaders.items() for batch in loader)


class _RepeatingLoader(TrainingLoader):
    """Gives `count` steps an epoch. An epoch goes on where the last one stopped, so no row is seen much more often."""

    def __init__(self, data: MVPDataModule, count: int) -> None:
        usual: Any = data.train_dataloader()
        super().__init__(usual.splits, data.options, data.trainer, seed=usual.seed)
        self.count, self.skipped = count if usual.splits else 0, 0

    def __len__(self) -> int:
        return self.count * self.passes

    def steps(self, rows: Rows) -> list[Indices]:
        rounds, start = divmod(self.epoch() * self.count, math.ceil(len(rows) / self.batch_size))
        steps: list[Indices] = []
        while len(steps) < start + self.count:
            steps += BATCHINGS[self.batching](rows.lengths, self.batch_size, self.seed(), rounds)
            rounds += 1
        return steps[start : start + self.count]

    def done(self) -> int:
        return self.skipped


class MixedLoader:
    """Yields the tasks' steps in a random order, which follows from the seed and the epoch."""

    def __init__(self, loaders: Mapping[str, _RepeatingLoader]) -> None:
        self.loaders = loaders

    def __len__(self) -> int:
        return sum(map(len, self.loaders.values()))

    def __iter__(self) -> Iterator[Batch]:
        first = next(iter(self.loaders.values()))
        steps = [name for name, loader in self.loaders.items() for _ in range(loader.count)]
        shuffled = np.random.default_rng([first.seed(), first.epoch(), len(steps)]).permutation(len(steps))
        order = [steps[at] for at in shuffled for _ in range(first.passes)]
        done = TrainingLoader.done(first)
        for name, loader in self.loaders.items():
            loader.skipped = order[:done].count(name)
        batches = {name: iter(loader) for name, loader in self.loaders.items()}
        for name in order[done:]:
            yield _of_task(name, next(batches[name]))

    state_dict, load_state_dict = TrainingLoader.state_dict, TrainingLoader.load_state_dict


def _of_task(name: str, batch: Batch) -> Batch:
    batch.task = name
    return batch
