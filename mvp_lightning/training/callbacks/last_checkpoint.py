"""When `last.ckpt` is written, and what SIGTERM does."""

import os
import signal
import threading
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from mvp_lightning.formats.checkpoints import KEY
from mvp_lightning.training.callbacks.finite_loss import require_finite
from mvp_lightning.training.curves import ends_step

AGREE_STEPS = 10
"""Ranks on GPUs ask each other about SIGTERM this seldom, since the answer makes the host wait for the device."""


class Interrupted(BaseException):
    """SIGTERM arrived, and the checkpoint is written."""


class LastCheckpoint(Checkpoint):
    """Saves every `steps` steps, after each epoch, and after any rank gets SIGTERM."""

    def __init__(self, path: Path, steps: int) -> None:
        self.path, self.steps = path, steps
        self.metadata: dict[str, Any] = {}
        """What a run must share with the checkpoint that it continues."""
        self._terminating = False

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = {"passes": trainer.accumulate_grad_batches, **self.metadata}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # Lightning's handler starts a collective inside the signal, which can hang.
        _on_sigterm(lambda *_: setattr(self, "_terminating", True))
        # Its loop would still ask about that handler at every step, with a broadcast and a read from the device.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        # The last checkpoint is on disk, so there is nothing to wait for.
        _on_sigterm(signal.SIG_DFL)
        if self._terminating:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        # A run resumed from an epoch's last step would skip its validation, so that save waits for the epoch's end.
        if ends_step(trainer, batch_idx) and not (trainer.is_last_batch or trainer.should_stop):
            self._save(trainer, module, due=trainer.global_step % self.steps == 0)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer, module, due=True)

    def _save(self, trainer: Trainer, module: Any, due: bool) -> None:
        is_cheap = trainer.world_size == 1 or module.device.type == "cpu"
        asks = due or is_cheap or trainer.global_step % AGREE_STEPS == 0
        terminating = asks and trainer.strategy.reduce_boolean_decision(self._terminating, all=False)
        if (due or terminating) and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            require_finite(
                float(sum(weight.sum() for weight in module.model.trained_state().values())), trainer.global_step
            )
            trainer.save_checkpoint(self.path, weights_only=False)
        if terminating:
            raise Interrupted


def _on_sigterm(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
