"""What a few steps do to the weights of a tiny model, which should be the same on any device."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from mvp_lightning.backbone.tiny import write_tiny_backbone
from mvp_lightning.check.training import TEXTS, experiment, reviews

ROWS, BATCH_ROWS, EPOCHS, LAYERS = 48, 16, 2, 4
"""There are two epochs so that one of them reads the text cache."""
WORDS = range(2, 60)


class StepResults(NamedTuple):
    gradient: Tensor
    """The gradient of all trained weights at the first step."""
    update: Tensor
    """The change in those weights over all the steps, including any fit of the head."""
    outputs: Tensor
    """The probabilities for one batch after training, including those of any exits."""

    def relative_errors(self, reference: "StepResults") -> list[float]:
        """The relative error of each field. It is NaN where both are zero."""
        return [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(self, reference, strict=True)]


def write_backbone(folder: Path) -> None:
    write_tiny_backbone(folder, TEXTS, LAYERS)


def train(backbone: Path, recipe: str, device: torch.device, precision: str, ranks: int = 1) -> StepResults:
    """Train for a few steps, and then score the rows in case that fails. With several `ranks`, each calls this."""
    settings: dict[str, Any] = {"data.batch_size": BATCH_ROWS, "model.dropout": False, "trainer.max_epochs": EPOCHS}
    settings |= reviews(ROWS, WORDS)
    if recipe != "custom":  # A head's fit dwarfs the optimiser's steps, and would hide a fault in them.
        settings["model.fit_head"] = False
    if ranks > 1:
        settings |= {"trainer.devices": ranks, "trainer.strategy": "ddp"}
    with experiment(backbone, recipe, settings, device, precision, recorder := _Recorder()) as (module, data, trainer):
        trainer.fit(module, data)
        trainer.test(module, data, verbose=False)
    return recorder.steps


class _Recorder(Callback):
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """This runs before the head is fitted, after which its gradient is mostly rounding, which Adam scales up."""
        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        self._start = parameters_to_vector(self._weights).detach().cpu()

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        if trainer.global_step == 0:
            self._gradient = torch.cat([weight.grad.flatten() for weight in self._weights]).cpu()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        model, rows = module.model.eval(), trainer.datamodule.train  # type: ignore[attr-defined]
        with torch.no_grad(), trainer.precision_plugin.forward_context():
            mixed, branches = model(rows.take(np.arange(BATCH_ROWS)))
        outputs = [mixed, model.exits.every_output(model.task, branches.exits)] if model.exits else [mixed]
        update = parameters_to_vector(self._weights).detach().cpu() - self._start
        self.steps = StepResults(self._gradient, update, torch.cat([part.flatten() for part in outputs]).exp().cpu())
