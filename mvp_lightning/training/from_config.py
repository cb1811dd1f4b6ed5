"""From configs to a module, a data module and a trainer."""

import os
from typing import Any, NamedTuple

import torch
from lightning import Trainer

from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.config import parser
from mvp_lightning.config.checks import check_request
from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.layers import Config
from mvp_lightning.config.options import values_of
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.resolve import epochs
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack
from mvp_lightning.errors import MVPError
from mvp_lightning.training.datamodule import MVPDataModule
from mvp_lightning.training.module import MVPModule
from mvp_lightning.training.multi_task import MultiTaskModule
from mvp_lightning.training.multi_task_data import MultiTaskDataModule


class Experiment(NamedTuple):
    """With `data.tasks`, the first two are a `MultiTaskModule` and a `MultiTaskDataModule`."""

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
    request, *others = read_requests(Stack(seed, *configs))
    if others:
        raise MVPError("A module learns one label column. Make one for each, or use mvp_lightning.fit.")
    make: Any = joint_modules_of if isinstance(request, JointRequest) else modules_of
    model, data = make(request)
    return Experiment(model, data, Trainer(**trainer_arguments(request, **trainer)))


def modules_of(request: Request) -> tuple[MVPModule, MVPDataModule]:
    """Make the module and the data module of a request. Nothing is loaded yet."""
    check_request(request)
    module = MVPModule(
        method=request.method,
        optimizer=request.optimizer,
        lr_scheduler=request.lr_scheduler,
        cache=values_of(request.cache),
        **values_of(request.model),
    )
    module.seed, module.request = request.run.seed_everything, request
    return module, MVPDataModule(**values_of(request.data))


def joint_modules_of(request: JointRequest) -> tuple[MultiTaskModule, MultiTaskDataModule]:
    """Make the module and the data module of a run on several tasks. Nothing is loaded yet."""
    check_request(request)
    lightning: dict[str, Any] = {"optimizer": request.optimizer, "lr_scheduler": request.lr_scheduler}
    module = MultiTaskModule(cache=values_of(request.cache), **lightning, **request.settings()["model"])
    module.seed, data = request.run.seed_everything, MultiTaskDataModule(**request.settings()["data"])
    module.adopt(request)
    data.adopt(request)
    return module, data


def trainer_arguments(request: Request, **given: Any) -> dict[str, Any]:
    """Return the arguments of a request's `Trainer`. The accelerator and precision default to the machine's best."""
    arguments = parser.trainer_arguments(request.trainer | {"max_epochs": epochs(request)}) | given
    on_cuda = arguments["accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    return arguments | {
        "accelerator": "cpu" if arguments["accelerator"] == "auto" and not on_cuda else arguments["accelerator"],
        "precision": arguments["precision"] or best_precision("cuda" if on_cuda else "cpu"),
    }
