"""Installs the text cache, and converts frozen weights to the training precision or to int8, during a fit."""

from contextlib import ExitStack

import torch

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.int8 import linear_layers, to_int8
from mvp_lightning.backbone.precision import DTYPES, lower_frozen_weights
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.tasks.task_models import TaskModels
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.text_cache import TextCache


class Speedups:
    """They round some values, so reported scores use none of them."""

    def __init__(self) -> None:
        self.cache: TextCache | None = None
        self.keeps_cache = False
        """Whether the cache outlasts a fit, so that the next fold finds its rows in memory."""
        self._undo, self._restore = ExitStack(), ExitStack()

    def lower(self, backbone: Backbone, precision: str) -> None:
        """Convert the frozen weights for mixed precision. Done on the host, it keeps fp32 copies off the device."""
        if precision.endswith("mixed"):
            self._restore.callback(lower_frozen_weights(backbone.network, DTYPES[precision]))

    def start(
        self, model: TaskModel | TaskModels, precision: str, int8: bool, budgets: CacheOptions, fingerprint: str
    ) -> None:
        self.end_training()
        _keep_freed_memory()
        backbone = model.backbone
        dtype = DTYPES[precision] if precision.endswith("mixed") else backbone.dtype
        if int8:
            self._undo.callback(to_int8(backbone, linear_layers(backbone)))
            fingerprint += "-int8"
        else:
            self._restore.callback(lower_frozen_weights(backbone.network, dtype))
        if model.has_frozen_part:
            if not (self.cache and self.keeps_cache):
                self.cache = TextCache(budgets, fingerprint, backbone.device, dtype)
            for member in model.members:
                member.cache = self.cache
                self._undo.callback(setattr, member, "cache", None)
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


def _keep_freed_memory() -> None:
    """Or a small step's memory goes back to the system, and the next step waits for every page of it again.

    glibc keeps twice the largest block under 32 MiB that was ever freed (M_MMAP_THRESHOLD in `man mallopt`).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
