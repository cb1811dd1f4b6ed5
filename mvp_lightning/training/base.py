"""What the LightningModules of one task and of several have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from torch import nn
from torch.optim import Optimizer

from mvp_lightning.config.options import CacheOptions, ModelOptions, Settings, values_of
from mvp_lightning.config.parser import parse_options
from mvp_lightning.formats.checkpoints import KEY
from mvp_lightning.model.method import Method
from mvp_lightning.packs.backbones import BackboneCache, BackboneSource
from mvp_lightning.training import checkpoints
from mvp_lightning.training.arguments import ModuleArguments, require_known, set_hyperparameters
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.optimizers import OptimizerFactory, SchedulerFactory, describe_factory
from mvp_lightning.training.seeding import seed_from_environment
from mvp_lightning.training.speedups import Speedups


class BaseModule(LightningModule, ABC):
    """Checks the arguments of `MVPModule`, and implements the hooks that do not depend on the number of tasks."""

    def __init__(
        self,
        backbone: str | Path | Any,
        method: Method | str | dict[str, Any],
        optimizer: OptimizerFactory,
        lr_scheduler: SchedulerFactory,
        cache: dict[str, Any] | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        require_known(self, options, ModelOptions, "model")
        self._loaded = None if isinstance(backbone, str | PathLike | None) else BackboneSource(backbone)
        """The user's loaded model, until the backbone is made from it. The settings hold only its name."""
        backbone = self._loaded.name if self._loaded else backbone
        self._arguments = ModuleArguments(method, {"backbone": backbone, **options})
        self._optimizer, self._lr_scheduler = optimizer, lr_scheduler
        budgets = parse_options(CacheOptions, {f"cache.{name}": gb for name, gb in (cache or {}).items()})
        require_known(self, cache or {}, CacheOptions, "cache")
        self._plain_arguments: Settings = {
            **{"optimizer": describe_factory(optimizer), "lr_scheduler": describe_factory(lr_scheduler)},
            **{"backbone": self._arguments.options.backbone, "cache": values_of(budgets)},
        }
        settings = values_of(self._arguments.options) | {"method": self._arguments.method}
        set_hyperparameters(self, settings | self._plain_arguments)
        self.backbones: BackboneCache | None = None
        """Where a backbone is shared with other modules."""
        self.seed = seed_from_environment()
        """Decides the starting weights, the order of the rows, and dropout."""
        self.results: dict[str, dict[str, float]] = {}
        """The newest scores of each split. With several tasks, the keys are `SPLIT/TASK` and `selection`."""
        self.speedups = Speedups()

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning's own refuses a fused optimiser in bf16, although nothing is scaled there."""
        if gradient_clip_val:
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip([weight for group in optimizer.param_groups for weight in group["params"]], gradient_clip_val)

    def teardown(self, stage: str) -> None:
        self.train(self.training)  # A fit that had no step to take has left the backbone as `setup` set it.

    def cpu(self) -> Self:
        """Lightning calls this when it leaves the device, also after an error. The exact weights return then."""
        super().cpu()
        self.speedups.restore_weights()
        return self

    def on_validation_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.speedups.expect(batch)

    def _log_step(self, values: Mapping[str, float]) -> None:
        """Log values on the host, since the progress bar reads its values again at every step."""
        for name, value in values.items():
            self.log(name, torch.tensor(value, dtype=torch.float32), prog_bar=name == "train/loss")

    def _log_epoch(self, values: Mapping[str, float]) -> None:
        """Log values that are the same on every rank already."""
        for name, value in values.items():
            tensor = torch.tensor(value, dtype=torch.float32, device=self.device)
            self.log(name, tensor, prog_bar=name == "train/loss", sync_dist=True, reduce_fx="max")

    # Checkpoints

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Load a checkpoint of this release or an earlier one. Pass `backbone` if that has moved."""
        return super().load_from_checkpoint(checkpoints.for_lightning(checkpoint_path, kwargs), *args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """With ddp_spawn and ddp_notebook, this is all that returns to the main process, which has no model yet."""
        is_spawned = self._trainer and isinstance(self._trainer.strategy.launcher, _MultiProcessingLauncher)
        state = super().state_dict(*args, **kwargs)
        if is_spawned:
            state[KEY] = self._checkpoint_metadata()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if metadata := (state := dict(state_dict)).pop(KEY, None):
            self._restore(metadata)
        return super().load_state_dict(state, *args, **kwargs)

    @abstractmethod
    def _checkpoint_metadata(self) -> dict[str, Any]:
        """Return what `_restore` needs to make the model again, without its weights."""

    @abstractmethod
    def _restore(self, metadata: Mapping[str, Any]) -> None:
        """Make the model that a checkpoint describes, or check that the one already made is that model."""
