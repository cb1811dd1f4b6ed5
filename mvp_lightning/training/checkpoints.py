"""When and how `last.ckpt` is written, and what a run must share with the checkpoint that it continues."""

import io
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mvp_lightning.atomic import staged
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.training.curves import Curves, ends_step
from mvp_lightning.training.module import require_finite

FORMAT = 2
"""Format 1 is this one with fewer settings."""
KEY = "mvp_lightning"


class Interrupted(BaseException):
    """SIGTERM arrived, and the checkpoint is written."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write passes through the temporary folder, which may be on another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with staged(Path(path)) as draft:
            draft.write_bytes(content.getbuffer())


class LastCheckpoint(Checkpoint):
    """Saves every `steps` steps, after each epoch, and after the step in which any rank gets SIGTERM."""

    def __init__(self, path: Path, steps: int, curves: Curves, about: Mapping[str, Any]) -> None:
        self.path, self.steps, self.curves, self.about = path, steps, curves, about
        self._terminating = False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = {"format": FORMAT, "passes": trainer.accumulate_grad_batches, **self.about}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's handler starts a collective inside the signal, which can hang.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminating", True))

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The last checkpoint is on disk, so there is nothing to wait for.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._terminating:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A run resumed from an epoch's last step would skip its validation, so that save waits for the epoch's end.
        if ends_step(trainer, batch_idx) and not (trainer.is_last_batch or trainer.should_stop):
            self._save(trainer, due=trainer.global_step % self.steps == 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, due=True)

    def _save(self, trainer: Trainer, due: bool) -> None:
        terminating = trainer.strategy.reduce_boolean_decision(self._terminating, all=False)
        if due or terminating:
            self.curves.flush(trainer)
            weights = self.curves.module.model.trained_state().values()
            require_finite(float(sum(tensor.sum() for tensor in weights)), trainer.global_step)
            trainer.save_checkpoint(self.path, weights_only=False)
        if terminating:
            raise Interrupted


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise MVPError(f"There is no checkpoint {path}. A run keeps it in checkpoints/last.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = checkpoint[KEY]["format"]
    except Exception as error:  # The unpickler raises whatever it meets.
        raise MVPError(f"{path} is damaged, or not a checkpoint of `mvp fit` ({first_line(error):.100}).") from error
    if version > FORMAT:
        raise MVPError(f"{path} has format {version}, newer than this release's {FORMAT}. Upgrade mvp-lightning.")
    return checkpoint
