"""Installs the text cache, and converts frozen weights to the training precision or to int8, during a fit."""

from contextlib import ExitStack

import torch

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.int8 import linear_layers
from mvp_lightning.backbone.precision import DTYPES
from mvp_lightning.backbone.preparing import prepare
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.tasks.task_models import TaskModels
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.text_cache import TextCache


class Speedups:
    """Reported scores use neither the cache nor int8, which round more than a pack does."""

    def __init__(self) -> None:
        self.cache: TextCache | None = None
        self.keeps_cache = False
        """Whether the cache outlasts a fit, so that the next fold finds its rows in memory."""
        self._undo, self._restore = ExitStack(), ExitStack()

    def prepare(self, backbone: Backbone, dtype: torch.dtype, device: torch.device, trains: bool) -> None:
        """Pack or convert the frozen weights. Done on the host, it keeps fp32 copies off the device."""
        self._restore.callback(prepare(backbone, dtype, device, trains=trains))

    def start(
        self, model: TaskModel | TaskModels, precision: str, int8: bool, budgets: CacheOptions, fingerprint: str
    ) -> None:
        self.end_training()
        backbone = model.backbone
        dtype = product_dtype(backbone, precision)
        if int8:
            self._undo.callback(prepare(backbone, dtype, backbone.device, linear_layers(backbone), trains=True))
            fingerprint += "-int8"
        if model.has_frozen_part:
            if not (self.cache and self.keeps_cache):
                self.cache = TextCache(budgets, fingerprint, backbone.device, dtype)
            for member in model.members:
                member.cache = self.cache
                self._undo.callback(setattr, member, "cache", None)
            self._undo.callback(self.cache.disk.flush)
            if not self.keeps_cache:
                self._undo.callback(self.cache.memory.clear)

    def expect(self, batch: Batch) -> None:
        if self.cache:
            self.cache.upcoming = batch.upcoming

    def end_training(self) -> None:
        """Remove the cache and int8. Converted weights stay, since the exact ones might not fit on the device."""
        self._undo.close()

    def restore_weights(self) -> None:
        self._restore.close()

    def stop(self) -> None:
        self.end_training()
        self.restore_weights()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of a module starts with no cache."""
        return Speedups, ()


def product_dtype(backbone: Backbone, precision: str) -> torch.dtype:
    """The format of the matrix products under a trainer's precision."""
    return DTYPES[precision] if precision.endswith("mixed") else backbone.dtype
