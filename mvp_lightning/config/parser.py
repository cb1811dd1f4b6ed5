"""From a stack of configs and flags to checked settings, with LightningCLI's parser."""

import inspect
import json
import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LRSchedulerTypeTuple
from torch.optim import Optimizer

from mvp_lightning.config.options import (
    AUTO,
    TRAINER_DEFAULTS,
    Auto,
    CacheOptions,
    DataOptions,
    ModelOptions,
    RunOptions,
    Settings,
)
from mvp_lightning.config.stacking import GATE, METHOD, Stack
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import gate_class, import_plugins, method_class

_CLASS_FLAGS = (
    *("optimizer", "lr_scheduler"),
    *(f"trainer.{key}" for key in ("accelerator", "strategy", "logger", "callbacks", "profiler", "plugins")),
)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(inner := ex and ex.__cause__, MVPError):  # A value inside a config is reported twice.
            raise inner
        one_line = re.sub(r"\s+", " ", message.split("Subtype errors")[0]).strip()
        cure = f"`{self.prog} --help` lists the flags"
        if re.search(r"<class 'str'>\.?\s+Got value: (True|False|\d)", message):
            cure = "Put quotes round words such as 'Yes' and '1'"
        elif re.search(r"Expected a <class '(list|.*Sequence)'>|[Uu]nrecognized arguments: \w", message):
            cure = f"A list is written '[first,second]', or '[only]'. {cure}"
        raise MVPError(f"{one_line.rstrip('.')}. {cure}.") from ex


def parse(stack: Stack, command: str = "fit") -> Settings:
    """Every setting, as plain data. `auto` is still `auto`."""
    chosen = stack.method()
    method, gate = (str(chosen.get(f"{group}.name") or "attention") for group in (METHOD, GATE))
    classes: list[Any] = [method_class(method), gate_class(gate)]
    parser = _parser(command, *classes)
    _require_options(parser, chosen, method)
    left_open = {key: chosen.pop(key) for key in list(chosen) if chosen[key] == AUTO}
    config = None
    for layer in _few_layers([*stack.layers, chosen]):
        config = parser.parse_object(json.loads(json.dumps(layer, default=str)), config, defaults=False)
    config = parser.parse_args(stack.flags, config) if stack.flags else parser.parse_object({}, config)
    settings = json.loads(parser.dump(config, "json", skip_unset=False, skip_validation=True))
    settings["model"]["method"] |= {key.removeprefix(f"{METHOD}."): AUTO for key in left_open}
    if not 0 <= settings["seed_everything"] < 2**32:
        raise MVPError(f"A seed must be from 0 to {2**32 - 1}, not {settings['seed_everything']}.")
    import_plugins(filter(None, [settings["plugin"]]))
    in_memory = {key.removeprefix("data."): rows for key, rows in stack.unparsed.items() if key != AUTO}
    return settings | {"data": settings["data"] | in_memory, AUTO: dict(stack.unparsed.get(AUTO, {}))}


def trainer_arguments(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The `trainer` settings, with a user's callbacks, loggers and plugins as objects."""
    parser = _trainer_parser()
    return dict(parser.instantiate(parser.parse_object({"trainer": deepcopy(dict(trainer))})).trainer.items())


@cache
def _trainer_parser() -> _Parser:
    parser = _Parser(prog="mvp fit")
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser


@cache
def _parser(command: str, method: type, gate: type) -> _Parser:
    """Making one takes far longer than using it, and a sweep parses hundreds of stacks."""
    parser = _Parser(prog=f"mvp {command}", allow_abbrev=False)
    parser.add_argument("-c", "--config", action="config")
    parser.add_class_arguments(RunOptions, instantiate=False)
    parser.add_class_arguments(ModelOptions, "model", instantiate=False)
    plain: dict[str, Any] = {"instantiate": False, "fail_untyped": False}
    parser.add_class_arguments(method, METHOD, skip={"gate"}, **plain)
    parser.add_argument(f"--{METHOD}.name", type=str)
    if "gate" in ArgumentParser().add_class_arguments(method, **plain):
        parser.add_class_arguments(gate, GATE, skip=set(list(inspect.signature(gate).parameters)[:2]), **plain)
        parser.add_argument(f"--{GATE}.name", type=str, default="attention")
    parser.add_class_arguments(DataOptions, "data", instantiate=False)
    parser.add_class_arguments(CacheOptions, "cache", instantiate=False)
    parser.add_subclass_arguments((Optimizer,), "optimizer", skip={"params", "lr"}, **plain)
    parser.add_subclass_arguments(LRSchedulerTypeTuple, "lr_scheduler", skip={"optimizer"}, **plain)
    parser.add_class_arguments(Trainer, "trainer", skip={"max_epochs"}, sub_configs=True, **plain)
    parser.add_argument("--trainer.max_epochs", type=int | Auto | None, default=AUTO)
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    return parser


def _few_layers(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each takes long to parse. Only for the flags that take classes is a later value merged into an earlier one."""
    of_classes = [{key: value for key, value in layer.items() if key.startswith(_CLASS_FLAGS)} for layer in layers]
    plain = {key: value for layer in layers for key, value in layer.items() if not key.startswith(_CLASS_FLAGS)}
    return [*filter(None, of_classes), plain]


def _require_options(parser: _Parser, chosen: Mapping[str, Any], method: str) -> None:
    """A subclass that does not take its parent's options would train another recipe than the one named."""
    taken = {action.dest for action in parser._actions}
    if "." in method and (lacking := [key for key in chosen if key not in taken and not key.startswith(GATE)]):
        raise MVPError(
            f"The method '{method}' does not take {lacking[0]}. To keep its parent's options, give its constructor "
            "`**options`, and pass them to `super().__init__`."
        )
