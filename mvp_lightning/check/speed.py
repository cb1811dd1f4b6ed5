"""How fast a recipe trains a model of RoBERTa-base's size. A tiny model would only time Python."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from mvp_lightning.backbone.tiny import write_tiny_backbone
from mvp_lightning.check.training import TEXTS, experiment, reviews

LAYERS = 12
SHAPE = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072, "initializer_range": 0.02}
ROWS, SECONDS = 4096, 3.0
WORDS = range(24, 31)
"""Rows have nearly one length, since batches are sorted by length and a slow machine times only one or two."""
CPU_BATCH_ROWS = 4
"""A CPU gets small batches, since a whole one of the paper's recipe can take it half a minute."""


def write_backbone(folder: Path) -> None:
    write_tiny_backbone(folder, TEXTS, LAYERS, **SHAPE)


def measure(backbone: Path, recipe: str, device: torch.device, precision: str) -> tuple[float, int]:
    """Return the rows trained a second in a first epoch, and the batch size."""
    settings: dict[str, Any] = {"model.fit_head": False, "trainer.max_epochs": 1, "trainer.limit_val_batches": 0}
    settings |= reviews(ROWS, WORDS)
    if device.type == "cpu":
        settings["data.batch_size"] = CPU_BATCH_ROWS
    with experiment(backbone, recipe, settings, device, precision, timer := _Timer()) as (module, data, trainer):
        trainer.fit(module, data)
    return timer.rows_per_second, data.options.batch_size


class _Timer(Callback):
    """Times a few seconds of training and then stops it. The first step, which sets the device up, is left out."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:
            outputs["loss"].item()  # Waits for the device.
            self._started, self._rows = time.perf_counter(), 0
            return
        self._rows += len(batch)
        if time.perf_counter() - self._started > SECONDS or trainer.is_last_batch:
            outputs["loss"].item()
            self.rows_per_second, trainer.should_stop = self._rows / (time.perf_counter() - self._started), True
