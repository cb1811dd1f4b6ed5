"""A short, silent fit of a recipe, on a backbone and rows that are made here."""

import logging
import random
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mvp_lightning.data.own_file import InMemory
from mvp_lightning.training.from_config import Experiment, from_config
from mvp_lightning.training.interrupts import interruptible

LOSS_SCALE = 256.0
"""The initial scale in fp16. From the usual 65,536, the scaler could spend all the steps on lowering it."""
_FILLER = ["the", "film", "plot", "cast", "story", "was", "is", "quite", "and", "very"]
_MOODS = {"negative": "terrible", "positive": "great"}
TEXTS = [" ".join(["It", *_FILLER, *_MOODS.values()])] * 2
"""A tokenizer that learns from these has a token for each word of the rows."""


@contextmanager
def experiment(
    backbone: Path, recipe: str, settings: dict[str, Any], device: torch.device, precision: str, watcher: Callback
) -> Iterator[Experiment]:
    fixed = {"seed_everything": 0, "model.backbone": str(backbone), "trainer.precision": precision, "cache.disk_gb": 0}
    placement = {"trainer.devices": [device.index] if device.index else 1, "trainer.accelerator": device.type}
    silent = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    with _quiet(), interruptible():
        try:
            plugins = [LightningEnvironment()]  # Under SLURM too, the ranks are ours.
            made = from_config(
                "sst2", recipe, fixed | placement | settings, plugins=plugins, callbacks=[watcher], **silent
            )
            if isinstance(mixed := made.trainer.precision_plugin, MixedPrecision) and mixed.scaler:
                mixed.scaler = torch.amp.GradScaler(device.type, LOSS_SCALE)
            yield made
        except SIGTERMException:  # Lightning would exit with 0, which says that all is well.
            sys.exit(128 + signal.SIGTERM)


def reviews(rows: int, words: range) -> dict[str, InMemory]:
    """The settings that give a run these rows. They are of unequal lengths, so that masks matter."""
    rng = random.Random(0)
    labels = rng.choices(list(_MOODS), k=rows)
    texts = [" ".join([*rng.choices(_FILLER, k=rng.choice(words)), _MOODS[label]]) for label in labels]
    table = InMemory(Dataset.from_dict({"sentence": texts, "label": labels}))
    return {"data.train": table, "data.validation": table}


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence logs and warnings, since the notices of each small run would bury the report."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
