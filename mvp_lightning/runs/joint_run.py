"""A run on several tasks. One trainer fits them all, and each then has a folder like that of a run on one task."""

from collections.abc import Iterator, Sequence
from typing import Any

from lightning import Callback, Trainer

from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.training.callbacks.scored_rows import ScoredRows
from mvp_lightning.training.from_config import joint_modules_of
from mvp_lightning.training.loaders import Batch


def make_run(request: Request, run_dir: RunDir, backbones: BackboneCache | None = None) -> Run:
    return (JointRun if isinstance(request, JointRequest) else Run)(request, run_dir, backbones=backbones)


class JointRun(Run):
    """Its folder has the checkpoint and the curves. Its `parts` have the packs."""

    module: Any
    data: Any
    request: JointRequest

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.trainer.callbacks.remove(self.scored)  # type: ignore[attr-defined]
        self._parts = [TaskRun(self, task) for task in self.request.tasks]

    def make_modules(self) -> Any:
        return joint_modules_of(self.request)

    @property
    def parts(self) -> Sequence[Run]:
        return self._parts

    def each_part(self) -> Iterator[Run]:
        for part in self.parts:
            with self.module.as_task(part.request.name):
                yield part

    @property
    def spec(self) -> Any:
        return self.module.spec

    @property
    def steps_per_epoch(self) -> int:
        return sum(self.data.steps.values())

    def scores(self, splits: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return the scores of those tasks that have these splits, under `SPLIT/TASK`."""
        return {
            f"{split}/{part.request.name}": scores
            for part in self.parts
            for split, scores in part.scores([split for split in splits if split in part.module.results]).items()
        }


class TaskRun(Run):
    """One task of a `JointRun`, for writing its results. It is not trained by itself."""

    def __init__(self, whole: JointRun, request: Request) -> None:
        self._whole, self.request, self.trainer = whole, request, whole.trainer
        self.module, self.data = whole.module.tasks[request.name], whole.data.tasks[request.name]
        self.run_dir, self.scored = RunDir(whole.run_dir.path / request.name), ScoredRows()
        self.add_callback(self.scored)

    def add_callback(self, callback: Callback) -> None:
        super().add_callback(_OfTask(self.request.name, callback))

    @property
    def spec(self) -> RunSpec:
        return self._whole.spec.listed[self.request.name]

    @property
    def steps_per_epoch(self) -> int:
        return self._whole.data.steps[self.request.name]

    @property
    def resumed_from_step(self) -> int:  # type: ignore[override]
        return self._whole.resumed_from_step

    @property
    def selection(self) -> dict[str, float]:
        whole, prefix = self._whole.selection, f"{self.request.name}/"
        own = {name.removeprefix(prefix): score for name, score in whole.items() if name.startswith(prefix)}
        return {"epoch": whole["epoch"], **own} if own else {}


class _OfTask(Callback):
    """Shows a callback that keeps rows the end of training, and the scoring of one task, as if that were alone."""

    def __init__(self, task: str, callback: Callback) -> None:
        self.task, self.callback = task, callback

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        with module.as_task(self.task) as own:
            self.callback.on_train_end(trainer, own)

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        with module.as_task(self.task) as own:
            self.callback.on_test_start(trainer, own)

    def on_test_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if batch.task == self.task:
            with module.as_task(self.task) as own:
                self.callback.on_test_batch_end(trainer, own, outputs, batch, batch_idx, dataloader_idx)

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        with module.as_task(self.task) as own:
            self.callback.on_test_end(trainer, own)
