"""One config or one command line, read into dotted keys. Nothing is checked or merged yet."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mvp_lightning import configs
from mvp_lightning.config.options import Settings
from mvp_lightning.data.own_file import as_source
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.runs import upgrade_config

METHOD, GATE = "model.method", "model.method.gate"
NAME, GATE_NAME = f"{METHOD}.name", f"{GATE}.name"
TASKS = "data.tasks"
RECIPE = "method"
"""The key that names a recipe. `model.method` may name a recipe too, or a class."""
CASE = "case"
"""Holds keys that a sweep varies together, such as a method and its own learning rate."""
CLASS_KEYS = (
    *("optimizer", "lr_scheduler"),
    *(f"trainer.{key}" for key in ("accelerator", "strategy", "logger", "callbacks", "profiler", "plugins")),
)
"""The settings that take classes. LightningCLI's parser merges a later value of these into an earlier one."""
Config = str | os.PathLike[str] | Mapping[str, Any]
"""A shipped config's name, a path, JSON, or settings under nested or dotted keys."""
SWITCHES = ("--dry_run", "--print_config")
"""The flags of `mvp fit` that are no settings."""
_GROUPS = ("model", "data", "cache", "trainer")
_OPTIMIZER_RATE = ("optimizer.lr", "optimizer.init_args.lr")
"""LightningCLI's spellings of `model.lr`."""


class FlagText(str):
    """A value as it was typed on the command line. Its option's type says whether it is text or YAML."""


@dataclass(frozen=True)
class Block:
    """Settings that apply together, under dotted keys."""

    settings: Settings
    is_shipped: bool = False
    condition: str | None = None
    """The fact about a run on which they apply, if they stood under `when`."""

    def only(self, is_kept: Callable[[str], bool]) -> "Block":
        return replace(self, settings={key: value for key, value in self.settings.items() if is_kept(key)})


Layer = list[Block]
"""A config with all that it extends. Later blocks override earlier ones."""


class CommandLine(NamedTuple):
    configs: list[str]
    settings: Settings
    class_flags: list[str]
    """The flags of `CLASS_KEYS`, in their order, each as `--key=value`."""


def read_config(config: Config, within: Sequence[Config] = ()) -> list[Layer]:
    """Return the layers of the benchmark, preset and budget that a config picks, and then its own."""
    if not isinstance(config, Mapping) and config in within:
        raise MVPError(f"The config '{config}' extends itself.")
    content, path = _content(config)
    if path and path in shipped_methods().values() and is_recipe(path.stem):
        return [[Block({RECIPE: path.stem}, is_shipped=any(map(_is_shipped, within)))]]
    if not isinstance(case := content.get(CASE) or {}, Mapping):
        raise MVPError(f"In a config, `{CASE}` holds settings and their values, not {case!r}.")
    settings = dotted(content) | dotted(upgrade_config(case))
    settings = {key: value for key, value in settings.items() if key not in (CASE, "format")}

    layers: list[Layer] = []
    own: Layer = []
    if (parent := settings.pop("extends", None)) is not None:
        if not isinstance(parent, str | os.PathLike | Mapping):
            raise MVPError(f"`extends` names one config, not {parent!r}. To stack several, pass each as --config.")
        *layers, own = read_config(parent, [*within, config])
    if str(settings.get(NAME)) in shipped_methods() and not is_recipe(settings[NAME]):
        settings[RECIPE] = settings.pop(NAME)
    for key, folder in {"benchmark": "", RECIPE: "method/", "budget": "budget/"}.items():
        name = settings.pop(key, None)
        if key == RECIPE and is_recipe(name):
            own = [*own, Block({RECIPE: str(name)})]
        elif name is not None:
            layers += read_config(str(name) if str(name).endswith(".yaml") else f"{folder}{name}", [*within, config])
    return [*layers, own + blocks_of(settings, _is_shipped(config))]


def read_command_line(args: Sequence[str]) -> CommandLine:
    line = CommandLine([], {}, [])
    for key, text in _flags(args):
        if key in ("config", "c"):
            line.configs.append(text)
        elif key in _GROUPS:
            is_file = text.endswith((".yaml", ".json"))
            line.settings.update(dotted({key: configs.read_yaml(configs.find(text)) if is_file else _yaml(key, text)}))
        elif key in (METHOD, GATE):
            if (value := _yaml(key, text)) is None:
                raise MVPError(f"--{key} needs a name, not {text!r}. For the default, leave it out.")
            line.settings.update(dotted({key: value}))
        elif key == "optimizer" and text.startswith("{"):
            settings = dotted({key: _yaml(key, text)})
            line.class_flags.append(f"--{key}={json.dumps(settings.pop(key))}")
            line.settings.update(settings)
        elif key.startswith(CLASS_KEYS) and key not in _OPTIMIZER_RATE:
            line.class_flags.append(f"--{key}={text}")
        else:
            line.settings.update(dotted({key: FlagText(text)}))
    return line


def around(arguments: Settings, settings: Mapping[str, Any]) -> list[Config]:
    """Stack a function's arguments over the configs that its `settings` name, and under its other `settings`."""
    named = {key: value for key, value in settings.items() if key in ("extends", "benchmark", "budget")}
    return [named, arguments, {key: value for key, value in settings.items() if key not in named}]


def blocks_of(settings: Mapping[str, Any], is_shipped: bool) -> Layer:
    """Split dotted settings into those that always apply and those under each condition of `when`."""
    always = {key: value for key, value in settings.items() if key != "when"}
    cases = settings.get("when") or {}
    if not isinstance(cases, Mapping) or not all(isinstance(case, Mapping) for case in cases.values()):
        raise MVPError("In a config, `when` holds settings under each condition, such as `generation`.")
    return [Block(always, is_shipped), *(Block(dotted(case), is_shipped, name) for name, case in cases.items())]


def dotted(settings: Mapping[str, Any]) -> Settings:
    """Give each setting the name of its flag. A flag's own value may still be a mapping."""
    found: Settings = {}
    for key, value in settings.items():
        key = str(key)
        if key in (*_GROUPS, METHOD, GATE, f"{METHOD}.init_args", f"{GATE}.init_args") and isinstance(value, Mapping):
            found |= dotted({f"{key}.{name}": setting for name, setting in value.items()})
        elif key == METHOD or key.startswith(f"{METHOD}."):
            key = key.replace(".init_args", "").removesuffix(".class_path")
            if key == GATE and isinstance(value, Mapping):
                found |= dotted({key: value})
            elif value is not None or _named(key) != GATE_NAME:
                found[_named(key)] = value
        elif key == "optimizer" and _has_rate(value):
            arguments = dict(value["init_args"])
            found |= {"model.lr": arguments.pop("lr"), key: {**value, "init_args": arguments}}
        elif key in ("data.train", "data.validation", "data.unlabelled") and not isinstance(value, str | int):
            found[key] = as_source(value)
        elif key == "model.backbone" and (isinstance(value, tuple) or hasattr(value, "state_dict")):
            raise MVPError("A run names its backbone. Save the model in a folder, or pass it to MVPModule(backbone=).")
        else:
            found["model.lr" if key in _OPTIMIZER_RATE else key] = value
    return found


@cache
def shipped_methods() -> dict[str, Path]:
    """Return the files in `configs/method`, by name."""
    return {path.stem: path for path in sorted((configs.shipped("configs").resolve() / "method").glob("*.yaml"))}


def is_recipe(name: Any) -> bool:
    """Whether a file in `configs/method` names a class. The others are presets, which set a few options of a recipe."""
    return str(name) in _recipes()


@cache
def _recipes() -> set[str]:
    return {name for name, path in shipped_methods().items() if NAME in dotted(configs.read_yaml(path))}


def _has_rate(optimizer: Any) -> bool:
    arguments = optimizer.get("init_args") if isinstance(optimizer, Mapping) else None
    return isinstance(arguments, Mapping) and "lr" in arguments


def _named(key: str) -> str:
    """`model.method: lora` is short for `model.method.name: lora`, and likewise for the gate."""
    return f"{key}.name" if key in (METHOD, GATE) else key


def _path(config: Config) -> Path | None:
    is_file = not isinstance(config, Mapping) and not os.fspath(config).startswith("{")
    return configs.find(os.fspath(config)).resolve() if is_file else None  # type: ignore[arg-type]


def _is_shipped(config: Config) -> bool:
    path = _path(config)
    return path is not None and path.is_relative_to(configs.shipped("configs").resolve())


def _content(config: Config) -> tuple[Mapping[str, Any], Path | None]:
    """Return a config's settings, and its file if it has one."""
    if path := _path(config):
        return upgrade_config(configs.read_yaml(path)), path
    try:
        return upgrade_config(config if isinstance(config, Mapping) else json.loads(str(config))), None
    except json.JSONDecodeError as error:
        raise MVPError(f"A --config that begins with '{{' must be JSON: {error}.") from error


def _yaml(key: str, text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise MVPError(f"Cannot read the value of --{key}: {text!r}.") from error


def _flags(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag's name and value."""
    words = list(args)
    while words:
        word = words.pop(0)
        flag, equals, text = word.partition("=")
        if not word.startswith("-"):
            raise MVPError(f"'{word:.60}' follows no flag. A list is written '[first,second]', or '[only]'.")
        if flag in SWITCHES:
            raise MVPError(f"{flag} is for `mvp fit` alone, and takes no value.")
        if not equals and words and not words[0].startswith("--"):
            text = words.pop(0)
        elif not equals and not flag.endswith(".help"):
            raise MVPError(f"{flag} needs a value. `mvp fit --help` lists the flags.")
        yield flag.lstrip("-"), text
