"""The optimiser and the schedule of the learning rate."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable, instantiate_class

from mvp_lightning.config.options import ModelOptions
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError, first_line

Factory = Callable[..., Any] | dict[str, Any] | None
"""A class, a `functools.partial` of one or any function, or LightningCLI's `class_path` and `init_args`."""
OptimizerFactory = OptimizerCallable | dict[str, Any] | None
SchedulerFactory = LRSchedulerCallable | dict[str, Any] | None
_PLAIN = (bool, int, float, str, type(None))
_GATE, _PROMPTS = "model.method.gate.", "model.method.bank.offsets"


def optimizer_and_schedule(
    module: LightningModule,
    options: ModelOptions,
    optimizer: Factory,
    lr_scheduler: Factory,
    groups: list[dict[str, Any]] | None = None,
) -> dict[str, Any]:
    trainer = module.trainer
    # Under loss scaling, a fused optimiser leaves the gradients scaled, so they could not be clipped.
    usual = partial(torch.optim.AdamW, weight_decay=0, fused=trainer.precision != "16-mixed")
    is_usual = optimizer is None or describe_factory(optimizer) == describe_factory(torch.optim.AdamW)
    made = _made(usual if is_usual else optimizer, groups or parameter_groups(module, options))
    if lr_scheduler:
        scheduler = _made(lr_scheduler, made)
        watched = {"monitor": getattr(scheduler, "monitor", f"{SELECTION}/loss")}
        is_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        if is_plateau and watched["monitor"].startswith(f"{SELECTION}/") and not trainer.enable_validation:
            raise MVPError(f"ReduceLROnPlateau watches {watched['monitor']}, so it needs --data.selection_rows.")
        return {"optimizer": made, "lr_scheduler": {"scheduler": scheduler, **(watched if is_plateau else {})}}
    if math.isinf(steps := trainer.estimated_stepping_batches) or steps < 0:
        raise MVPError("The learning rate decays to the last step, so set max_epochs or max_steps, or an lr_scheduler.")
    factor = partial(linear_schedule, warmup=math.ceil(options.warmup * steps), steps=int(steps))
    scheduler = torch.optim.lr_scheduler.LambdaLR(made, lambda step: factor(step))  # A lambda is not saved.
    return {"optimizer": made, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def linear_schedule(step: int, warmup: int, steps: int) -> float:
    """Share of the peak rate at a step from 0. Neither the first step nor the last is wasted on a rate of zero."""
    return (step + 1) / warmup if step < warmup else max(0, steps - step) / max(1, steps - warmup)


def describe_factory(factory: Factory) -> dict[str, Any] | None:
    """As plain data, for the hyperparameters. A function has no such form, and is left out of them."""
    if factory is None or isinstance(factory, dict):
        return factory
    bound = factory if isinstance(factory, partial) else partial(factory)
    cls, args, options = bound.func, bound.args, dict(bound.keywords)
    if args and isinstance(args[-1], type):  # LightningCLI's, which spells out every default of the class.
        cls, args = args[-1], ()
        if (rate := inspect.signature(cls).parameters.get("lr")) and options.get("lr") == rate.default:
            del options["lr"]
    if "lr" in options:
        raise MVPError("Give the rate to the module, as lr and head_lr, not to its optimizer.")
    values = [item for value in options.values() for item in (value if isinstance(value, tuple | list) else [value])]
    if args or not isinstance(cls, type) or not all(isinstance(value, _PLAIN) for value in values):
        return None
    return {"class_path": f"{cls.__module__}.{cls.__qualname__}", "init_args": options}


def parameter_groups(module: LightningModule, options: ModelOptions) -> list[dict[str, Any]]:
    """The method's matrices, its vectors, any scaled prompts, and the rest, such as head and gate.

    Checkpoints rely on this order.
    """
    decay = {"weight_decay": options.weight_decay} if options.weight_decay else {}
    groups: list[dict[str, Any]] = [
        {"params": [], "lr": options.lr, **decay},
        {"params": [], "lr": options.lr},
        {"params": [], "lr": options.lr if options.head_lr is None else options.head_lr},
    ]
    matrices, vectors, head = groups
    prompts = matrices
    if (scale := float(options.prompt_scale)) != 1:
        as_slowly = {name: value / scale for name, value in decay.items()}  # AdamW multiplies it by the rate.
        groups.insert(2, prompts := {"params": [], "lr": float(options.lr) * scale, **as_slowly})
    for name, weight in module.named_parameters():
        if weight.requires_grad:
            is_method = name.startswith(("model.backbone.", "model.method.")) and not name.startswith(_GATE)
            group = head if not is_method else matrices if weight.ndim > 1 else vectors
            (prompts if name == _PROMPTS else group)["params"].append(weight)
    return groups


def _made(factory: Any, first: Any) -> Any:
    if not isinstance(factory, dict):
        return factory(first)
    try:
        return instantiate_class((first,), factory)
    except (ValueError, TypeError) as error:
        raise MVPError(f"Cannot make {factory['class_path']}: {first_line(error)}") from error
