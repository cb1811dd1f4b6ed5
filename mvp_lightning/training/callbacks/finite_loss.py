"""Ends a run whose loss is no longer finite."""

import math
from typing import Any

from lightning import Callback, Trainer

from mvp_lightning.errors import MVPError


class FiniteLoss(Callback):
    """It sees the loss when that is logged, and so never waits for the device."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        require_finite(trainer.progress_bar_metrics.get("train/loss", 0.0), trainer.global_step)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        require_finite(sum(scores.get("loss", 0) for scores in module.results.values()), trainer.global_step)

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_end(trainer, module)


def require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise MVPError(f"The loss is no longer finite at step {step}, so no pack was written. Lower --model.lr.")
