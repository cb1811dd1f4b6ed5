"""From configs to a module, a data module and a trainer."""

import os
from typing import Any, NamedTuple

import torch
from lightning import Trainer

from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.config import parser
from mvp_lightning.config.auto import resolve
from mvp_lightning.config.checks import check
from mvp_lightning.config.options import Settings
from mvp_lightning.config.recipes import settings_of
from mvp_lightning.config.stacking import Config, Stack
from mvp_lightning.errors import MVPError
from mvp_lightning.training.datamodule import MVPDataModule
from mvp_lightning.training.module import MVPModule


class Experiment(NamedTuple):
    model: MVPModule
    data: MVPDataModule
    trainer: Trainer


def from_config(*configs: Config, **trainer: Any) -> Experiment:
    """The objects that `mvp fit` would train with these configs, and a stock `Trainer` with their `trainer` settings.

    Args:
        configs: Names such as "mnli" and "method/fast", paths, or mappings such as `{"model.lr": 1e-3}`.
            Later ones override earlier ones.
        trainer: Further arguments of `Trainer`, such as `callbacks` or `logger`.
    """
    seed = {"seed_everything": int(os.environ.get("PL_GLOBAL_SEED", 0))}
    settings, *others = resolve(settings_of(Stack(seed, *configs)))
    if others:
        raise MVPError("A module learns one label column. Make one for each, or use mvp_lightning.fit.")
    return Experiment(*modules_of(settings), Trainer(**trainer_arguments(settings, **trainer)))


def modules_of(settings: Settings) -> tuple[MVPModule, MVPDataModule]:
    check(settings)
    module = MVPModule(**settings["model"], **{key: settings[key] for key in ("optimizer", "lr_scheduler", "cache")})
    module.seed = settings["seed_everything"]
    return module, MVPDataModule(**settings["data"])


def trainer_arguments(settings: Settings, **given: Any) -> dict[str, Any]:
    """With the accelerator and the precision taken from the machine, where they are left open."""
    arguments = parser.trainer_arguments(settings["trainer"]) | given
    on_cuda = arguments["accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    # In bf16, int8 would convert the states twice at every product.
    fastest = "32-true" if settings["model"].get("int8") else best_precision("cuda" if on_cuda else "cpu")
    return arguments | {
        "accelerator": "cpu" if arguments["accelerator"] == "auto" and not on_cuda else arguments["accelerator"],
        "precision": arguments["precision"] or fastest,
    }
