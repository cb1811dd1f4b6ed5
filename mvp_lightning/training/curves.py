"""The training curves, and the clock."""

import time
from collections import defaultdict
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.module import MVPModule, require_finite


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0


class Curves(Callback):
    """Logs means over the last `steps` steps, and times training without its validation.

    Sums stay on the device in between, so a step never waits for it.
    """

    _gate: Any
    """Sums of the gate weights and of their squares, `(2, K)`."""

    def __init__(self, module: MVPModule, steps: int) -> None:
        self.module, self.steps = module, max(steps, 1)
        self.seconds = 0.0
        self._since = 0.0
        self._start_window()

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]
        self._start_window()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        rows, gate = batch.pool.everywhere, outputs["gate"]
        self._rows += rows
        for name, value in outputs["terms"].items():
            self._terms[name] += value * rows
        self._gate = self._gate + torch.stack([gate, gate**2]).double().sum(1)
        if not ends_step(trainer, batch_idx):
            return
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning then validates, so that the last weights can be chosen.
        if trainer.is_last_batch or trainer.should_stop or trainer.global_step % self.steps == 0:
            self.flush(trainer)

    def flush(self, trainer: Trainer) -> None:
        """Log the window, and end the run if its loss was not finite. All ranks call this together."""
        if not self._rows:
            return
        values = {f"train/{name}": float(total) / self._rows for name, total in self._terms.items()}
        require_finite(values["train/loss"], trainer.global_step)
        values |= {
            f"train/{name}": value for name, value in self.module.model.task.scores(self.module.train_metrics).items()
        }
        mean, square = trainer.strategy.reduce(self._gate, reduce_op="sum") / self._rows
        for prompt, (weight, variance) in enumerate(zip(mean.tolist(), (square - mean**2).tolist(), strict=True)):
            values |= {f"gate/mean_{prompt}": weight, f"gate/std_{prompt}": max(variance, 0) ** 0.5}
        groups = trainer.optimizers[0].param_groups
        values |= {"lr": groups[0]["lr"], "head_lr": groups[-1]["lr"], "epoch": trainer.current_epoch}
        values["progress"] = trainer.global_step / trainer.estimated_stepping_batches

        now = time.perf_counter()
        values["train/rows_per_second"] = self._rows / (now - self._since)
        self.seconds += now - self._since
        self._since = now
        for logger in trainer.loggers:
            logger.log_metrics(values, trainer.global_step)
        trainer.progress_bar_metrics["loss"] = values["train/loss"]
        self._start_window()

    def _start_window(self) -> None:
        self.module.train_metrics.reset()
        self._rows = 0
        self._terms: dict[str, Tensor | float] = defaultdict(float)
        self._gate = 0.0
