"""The points of the training curves, and the time spent on training."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from mvp_lightning.tasks.task import Task
from mvp_lightning.tasks.task_model import Output
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.scores import Scores

MAX_PENDING = 100
GATE_BINS = 50


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    """Whether the optimiser steps after this batch."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


class Curves:
    """A point is the mean over the rows since the last one. There is one every `log_every_n_steps`, and at each
    epoch's end. Outputs are only kept in between, so a step neither waits for the device nor talks to other ranks.
    """

    _gate: Any
    """For each prompt, the sum of its weights, that of their squares, and their count in each bin from 0 to 1."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """Without validation."""
        self.histograms = "gate"
        """What the names of the gate's histograms begin with."""
        self._since = 0.0

    def start(self, task: Task, device: torch.device) -> None:
        self._task, self._device, self._has_point, self.is_due = task, device, False, False
        self._start_window()
        self.skip_time()

    def add(self, batch: Batch, output: Output, terms: dict[str, Tensor]) -> None:
        detached = {name: value.detach() for name, value in terms.items()}
        self._pending.append((batch, output.mixed.detach(), output.branches.log_weights.detach(), detached))
        self._rows += batch.global_batch.everywhere
        if len(self._pending) >= MAX_PENDING:
            self._fold()

    def before_step(self, trainer: Trainer, batch_idx: int) -> dict[str, float]:
        """The point that is due. A fit's first step has one too, so that callbacks find the curve that they watch."""
        every, step = trainer.log_every_n_steps, trainer.global_step + 1  # type: ignore[attr-defined]
        self.is_due = bool(every) and ends_step(trainer, batch_idx) and step % every == 0
        return self._point(trainer, step) if self.is_due or (every and not self._has_point) else {}

    def after_step(self) -> dict[str, float]:
        """The speed, once the step of a point is done."""
        self.seconds += time.perf_counter() - self._since
        self.skip_time()
        return self._speed() if self.is_due else {}

    def rest_of_epoch(self, trainer: Trainer) -> dict[str, float]:
        return self._point(trainer, trainer.global_step) | self._speed() if self._rows else {}

    def skip_time(self) -> None:
        self._since = time.perf_counter()

    def _point(self, trainer: Trainer, step: int) -> dict[str, float]:
        """All ranks call this together."""
        self._fold()
        self._has_point = True
        sums = torch.cat([torch.stack(list(self._terms.values())) / trainer.world_size, self._gate.flatten()])
        means = (trainer.strategy.reduce(sums, reduce_op="sum") / self._rows).tolist()
        scores = {name: value for name, value in self._scores.compute().items() if name not in ("loss", "rows")}
        point = {f"train/{name}": value for name, value in (*zip(self._terms, means, strict=False), *scores.items())}
        gate = np.reshape(means[len(self._terms) :], self._gate.shape)
        for prompt, (mean, square) in enumerate(gate[:, :2].tolist()):
            point[f"gate/mean_{prompt}"] = mean + 1 / len(gate)
            point[f"gate/std_{prompt}"] = max(square - mean**2, 0) ** 0.5
        if len(gate) > 1:
            _log_histograms(trainer, self.histograms, np.rint(gate[:, 2:] * self._rows).astype(int), step - 1)
        groups = trainer.optimizers[0].param_groups
        progress = step / trainer.estimated_stepping_batches
        return point | {"lr": float(groups[0]["lr"]), "head_lr": float(groups[-1]["lr"]), "progress": progress}

    @torch.no_grad()
    def _fold(self) -> None:
        for batch, outputs, _, terms in self._pending:
            self._scores.update(outputs, batch)
            for name, value in terms.items():
                self._terms[name] += value.float() * batch.global_batch.everywhere
        if self._pending:
            weights = torch.cat([gate[: len(batch)] for batch, _, gate, _ in self._pending]).float().exp()[..., None]
            # About equal weights, so that fp32 keeps the deviation of a gate that hardly varies.
            centred = weights - 1 / weights.shape[1]
            bins = (weights * GATE_BINS).floor().clamp(max=GATE_BINS - 1)
            is_in_bin = bins == torch.arange(GATE_BINS, device=weights.device)
            self._gate = self._gate + torch.cat([centred, centred**2, is_in_bin], -1).sum(0)
        self._pending.clear()

    def _speed(self) -> dict[str, float]:
        speed = self._rows / (self.seconds - self._window_began)
        self._start_window()
        return {"train/rows_per_second": speed}

    def _start_window(self) -> None:
        self._rows, self._window_began = 0, self.seconds
        self._pending: list[tuple[Batch, Tensor, Tensor, dict[str, Tensor]]] = []
        self._scores = Scores(self._task).to(self._device)
        self._terms: dict[str, Any] = defaultdict(float)
        self._gate = 0.0


def _log_histograms(trainer: Trainer, prefix: str, counts: np.ndarray, step: int) -> None:
    """Log each prompt's gate weights, `(prompts, bins)`, to any W&B logger. `self.log` takes only numbers."""
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and trainer.is_global_zero:
            from wandb import Histogram

            edges = np.linspace(0, 1, GATE_BINS + 1)
            histograms = {f"{prefix}/weights_{k}": Histogram(np_histogram=(own, edges)) for k, own in enumerate(counts)}
            logger.log_metrics(histograms, step)  # type: ignore[arg-type]
