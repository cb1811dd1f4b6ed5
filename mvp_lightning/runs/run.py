"""One model's training: the module and data module of a request, and a trainer that writes into a run's directory."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar

from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.data.splits import VALIDATION, Split
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.checkpoints import KEY
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.packs.learned import inherited_by
from mvp_lightning.runs.placement import listed, make_trainer
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.training.callbacks.best_epoch import BestEpoch
from mvp_lightning.training.callbacks.finite_loss import FiniteLoss
from mvp_lightning.training.callbacks.last_checkpoint import LastCheckpoint
from mvp_lightning.training.callbacks.progress_log import ProgressLog
from mvp_lightning.training.callbacks.scored_rows import ScoredRows
from mvp_lightning.training.checkpoints import read_checkpoint
from mvp_lightning.training.datamodule import MVPDataModule
from mvp_lightning.training.from_config import modules_of, trainer_arguments
from mvp_lightning.training.interrupts import interruptible
from mvp_lightning.training.module import MVPModule


class Run:
    """The constructor checks the settings, which is quick. `load` reads the data and the backbone."""

    def __init__(
        self,
        request: Request,
        run_dir: RunDir,
        callbacks: Sequence[Callback] = (),
        backbones: BackboneCache | None = None,
    ) -> None:
        self.request, self.run_dir = request, run_dir
        self.module, self.data = self.make_modules()
        self.module.backbones = {} if backbones is None else backbones
        self.module.speedups.keeps_cache = bool(request.data.folds or request.data.refit)
        self.best_epoch, self.scored = BestEpoch(), ScoredRows()
        self.last_checkpoint = LastCheckpoint(run_dir.checkpoint, request.run.checkpoint_steps)
        self.resumed_from_step = 0
        given = trainer_arguments(request)
        self.loggers = listed(given["logger"])
        """The user's own."""
        callbacks = [*listed(given["callbacks"]), *callbacks]
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            if given["enable_progress_bar"] is None:  # In a job's log, a bar would be one endless line.
                given["enable_progress_bar"] = sys.stdout.isatty() or "ipykernel" in sys.modules
            callbacks.append(TQDMProgressBar() if given["enable_progress_bar"] else ProgressLog())
        given["callbacks"] = [*callbacks, FiniteLoss(), self.best_epoch, self.scored, self.last_checkpoint]
        self.trainer = make_trainer(given, request.data, run_dir.path)
        self.module.can_fold = self.trainer.world_size == 1
        if request.data.trains_several_models and not self.module.can_fold:
            raise MVPError("Folds and a refit are trained on one device. Pass --trainer.devices 1.")

    def make_modules(self) -> tuple[MVPModule, MVPDataModule]:
        return modules_of(self.request)

    def add_callback(self, callback: Callback) -> None:
        self.trainer.callbacks.insert(0, callback)  # type: ignore[attr-defined]

    @property
    def parts(self) -> Sequence["Run"]:
        """The run of each task, which has its rows and gets its pack."""
        return [self]

    def each_part(self) -> Iterator["Run"]:
        """Yield `parts` after training, each while the trainer's `datamodule` is its own."""
        yield self

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data.train) / self.data.options.batch_size)

    @property
    def refitted(self) -> Split | None:
        """The held-out rows, if the pack is trained on them once they are scored."""
        is_refitted = self.spec.data.refit and self.module.method.trains and self.trainer.max_epochs != 0
        return self.data.splits.reported.get(VALIDATION) if is_refitted else None

    @property
    def selection(self) -> dict[str, float]:
        """The epoch that was kept and its scores on the selection rows, if there are any."""
        best = self.best_epoch.best
        return {"epoch": best["epoch"], **best["scores"]} if best else {}

    @property
    def spec(self) -> RunSpec:
        """The settings with no `auto` left. They are there after `load`."""
        return self.module.spec.on_rows(self.data.options)

    @property
    def plugins(self) -> set[str]:
        """The users' modules that the pack will need."""
        return self.module.plugins | set(filter(None, [self.request.run.plugin]))

    def load(self, ckpt_path: Path | None = None) -> None:
        """Make the model, or restore it from a checkpoint, and tokenise the rows."""
        saved = self._restore(read_checkpoint(ckpt_path)) if ckpt_path else {}
        self.module.prepare(self.data)
        rows = [part.data.train for part in self.parts]
        digests = {"rows": " ".join(own.digest for own in rows), "tokens": " ".join(own.token_digest for own in rows)}
        if any(saved.get(name, digest) != digest for name, digest in digests.items()):
            raise MVPError(
                "The checkpoint was trained on other rows. Check MVP_DATA_DIR, --data.folder or --data.train, "
                "or to train on these rows, choose a new --run_dir."
            )
        interval = self.request.trainer.get("val_check_interval")
        if isinstance(interval, int) and interval > self.steps_per_epoch * self.trainer.accumulate_grad_batches:
            raise MVPError(f"--trainer.val_check_interval {interval} is longer than an epoch.")
        self.saved_passes = saved.get("passes")
        """The forward passes that a step took in the checkpoint's run."""
        self.last_checkpoint.metadata = {"settings": self.spec.settings(), **digests}

    def train_and_score(self, ckpt_path: Path | None = None) -> None:
        try:
            with interruptible():
                if self.module.method.trains:
                    self.trainer.fit(self.module, self.data, ckpt_path=ckpt_path, weights_only=True)
                self.best_epoch.restore(self.module)
                if any(part.data.reported for part in self.parts):
                    self.trainer.test(self.module, self.data, verbose=False)
        finally:
            self.module.speedups.stop()  # A backbone that other runs share must not stay rounded.

    def score(self, stage: str) -> None:
        """Run the trainer's `validate` or `test` on the best weights."""
        self.best_epoch.restore(self.module)
        with interruptible():
            getattr(self.trainer, stage)(self.module, self.data, verbose=False)

    def scores(self, splits: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return the splits' scores. The loss is one only in generation, whose selection rows have no other."""
        hidden = () if self.module.model.task.generates else ("loss", "layers")
        return {split: {k: v for k, v in self.module.results[split].items() if k not in hidden} for split in splits}

    def _restore(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        self.resumed_from_step = checkpoint["global_step"]
        self.module.on_load_checkpoint(checkpoint)
        self.module.load_state_dict(checkpoint["state_dict"])
        self.best_epoch.best = checkpoint.get("best", {})
        for part in self.parts:
            part.module.learned = inherited_by(part.run_dir.path) or part.module.learned  # The packs may be gone.
        return checkpoint[KEY]
