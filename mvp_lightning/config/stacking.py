"""Stacks configs and flags far enough to know the method, since the method decides which flags exist."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from mvp_lightning import configs
from mvp_lightning.config.options import AUTO, DataOptions
from mvp_lightning.config.released import upgraded
from mvp_lightning.data.own_file import InMemory, as_source
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import gate_class, method_class

METHOD, NAME, GATE = "model.method", "model.method.name", "model.method.gate"
CHOOSERS = {"benchmark": "", "method": "method/", "budget": "budget/"}
"""Plain keys with which a sweep picks configs, and the folder that each looks in."""
CASE = "case"
"""Holds keys that a sweep varies together, such as a method and its own learning rate."""
Config = str | os.PathLike[str] | Mapping[str, Any]
"""A shipped config's name, a path, or settings under nested or dotted keys."""
RECIPES = {"mvp": "method/fast", "steered": "method/steered"}
"""The configs that `model.method: auto` may stand for, by their method."""
_GROUPS = ("model", "data", "cache", "trainer")
_LENT = ("text", "text_pair", "label", "labels")
_OPTIMIZERS_RATE = ("optimizer.lr", "optimizer.init_args.lr")
"""LightningCLI's spellings of `model.lr`."""


class Stack:
    """Later configs override earlier ones, and flags override both, wherever they stand."""

    def __init__(self, *stacked: Config, flags: Sequence[str] = (), auto_method: str = "mvp") -> None:
        self._auto_method, self.has_auto_method = auto_method, False
        self.beside_recipe: set[str] = set()
        """The keys of all configs and flags, except those of the recipe that `auto` stands for."""
        self.layers: list[dict[str, Any]] = []
        """The configs in order, under dotted keys, without their method settings."""
        self.flags: list[str] = []
        """The command line, without configs and method flags."""
        self._methods: list[dict[str, Any]] = []
        self.unparsed: dict[str, Any] = {}
        """What no flag can hold: rows in memory, and a saved run's notes of what was `auto`."""
        self.explicit: set[str] = set()
        """The keys of the flags and of the configs themselves, but not of those that they pick or extend by name."""
        self.given = [*stacked, *(value for flag, value, _ in _options(flags) if flag in ("--config", "-c"))]
        self.given_flags = [
            word for flag, _, words in _options(flags) if flag not in ("--config", "-c") for word in words
        ]
        for config in self.given:
            self._add_config(config)
        for flag, value, words in _options(self.given_flags):
            key = flag.removeprefix("--").removesuffix("+")
            if _is_method(key):
                self._add({key: _parsed(flag, value)})
            else:
                self.beside_recipe.add(key)
                self.flags += [f"--model.lr={value}"] if key in _OPTIMIZERS_RATE else words
            self.explicit.add("model.lr" if key in _OPTIMIZERS_RATE else key)
        has_flag = any(flag == "--data.train" and value != "null" for flag, value, _ in _options(self.flags))
        if has_flag or "data.train" in self.unparsed or self.merged().get("data.train"):
            self._replace_benchmark()

    def on(self, base: Mapping[str, Any]) -> "Stack":
        return Stack(base, *self.given, flags=self.given_flags)

    def without(self, prefix: str) -> "Stack":
        """The flags that start so."""
        kept = [word for flag, _, words in _options(self.given_flags) if not flag.startswith(prefix) for word in words]
        return self if kept == self.given_flags else Stack(*self.given, flags=kept)

    def with_method(self, name: str) -> "Stack":
        """In place of `auto`."""
        return Stack(*self.given, flags=self.given_flags, auto_method=name)

    def merged(self) -> dict[str, Any]:
        """The configs' settings under dotted keys, unchecked."""
        return {key: value for layer in self.layers for key, value in layer.items()} | self.unparsed

    def method(self) -> dict[str, Any]:
        """The method's settings under dotted keys. This imports the users' classes that they name."""
        method: dict[str, Any] = {NAME: "mvp"}
        for settings in self._methods:
            for group, find in ((METHOD, method_class), (GATE, gate_class)):
                old = str(method.get(f"{group}.name", "attention"))
                new = str(settings.get(f"{group}.name", old))
                # Another class has other options, but a user's subclass keeps those of its parent.
                if new != old and not ("." in new and issubclass(find(new), find(old))):
                    method = {key: value for key, value in method.items() if not key.startswith(f"{group}.")}
            method |= settings
        if "." in str(method[NAME]) and method.get(f"{METHOD}.entry") == AUTO:
            del method[f"{METHOD}.entry"]  # A user's subclass of `Steered` need not take it, and keeps its own default.
        return method

    def _add_config(self, config: Config, explicit: bool = True, within: Sequence[Config] = ()) -> None:
        if config in within:
            raise MVPError(f"The config '{config}' extends itself.")
        layer = upgraded(_read(config))
        layer = _dotted(layer) | _dotted(upgraded(layer.get(CASE, {})))
        layer.pop(CASE, None)
        parents = [("", layer.pop("extends"))] if "extends" in layer else []
        parents += [(folder, layer.pop(key)) for key, folder in CHOOSERS.items() if key in layer]
        for folder, name in parents:
            is_file = str(name).endswith(".yaml")
            self._add_config(str(name) if is_file else f"{folder}{name}", explicit and is_file, [*within, config])
        self.explicit |= set(layer) if explicit else set()
        self._add(layer)

    def _add(self, layer: dict[str, Any]) -> None:
        for key in ("data.train", "data.validation"):
            if key in layer:
                self.unparsed.pop(key, None)
                if isinstance(source := as_source(layer[key]), InMemory):
                    self.unparsed[key], layer[key] = source, None
        if AUTO in layer:
            self.unparsed[AUTO] = layer.pop(AUTO)
        method = {_plain(key): value for key, value in configs.flatten(layer).items() if _is_method(key)}
        if method.get(NAME) == AUTO:
            del method[NAME]
            self._add_recipe()
        self.has_auto_method &= NAME not in method
        self.beside_recipe |= {*method, *(key for key in layer if not _is_method(key))}
        self.layers.append({key: value for key, value in layer.items() if not _is_method(key)})
        self._methods.append(method)

    def _add_recipe(self) -> None:
        if not self.has_auto_method:
            before = set(self.beside_recipe)
            self._add_config(RECIPES[self._auto_method], explicit=False)
            self.beside_recipe, self.has_auto_method = before, True

    def _replace_benchmark(self) -> None:
        """A user's rows replace those of a benchmark, whose columns and labels are then only suggestions."""
        lent: dict[str, Any] = {}
        for layer in self.layers:
            name, hub, folder, dialect, its_hub = (layer.get(f"data.{key}") for key in ("name", *DataOptions.sources))
            if ((name and (hub or folder)) or (dialect and its_hub)) and not layer.get("data.train"):
                lent |= {key: layer.pop(f"data.{key}") for key in _LENT if f"data.{key}" in layer}
                for key in ("name", "splits", *DataOptions.sources):
                    layer.pop(f"data.{key}", None)
        if lent:
            self.layers.append({"data.auto_benchmark": lent})


def _read(config: Config) -> Mapping[str, Any]:
    if isinstance(config, Mapping):
        return config
    if not (name := os.fspath(config)).startswith("{"):
        return configs.read_yaml(configs.find(name))
    try:
        return json.loads(name)
    except ValueError as error:
        raise MVPError(f"A --config that begins with '{{' must be JSON: {error}.") from error


def _dotted(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Down to the flags, whose own values may be mappings."""
    dotted: dict[str, Any] = {}
    for key, value in layer.items():
        if key in _GROUPS and isinstance(value, Mapping):
            dotted |= {f"{key}.{name}": setting for name, setting in value.items()}
        elif key == "optimizer" and isinstance(value, Mapping) and "lr" in (arguments := value.get("init_args") or {}):
            rest = {name: setting for name, setting in arguments.items() if name != "lr"}
            dotted |= {key: {**value, "init_args": rest}, _OPTIMIZERS_RATE[0]: arguments["lr"]}
        else:
            dotted[key] = value
    rates = [dotted.pop(key) for key in _OPTIMIZERS_RATE if key in dotted]
    return dotted | {"model.lr": rates[-1]} if rates else dotted


def _options(args: Iterable[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each flag, its value, and the words that spelt them."""
    words = list(args)
    while words:
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        if equals or not word.startswith("-") or not words or words[0].startswith("--"):
            yield flag, value, [word]
        else:
            yield flag, words[0], [word, words.pop(0)]


def _parsed(flag: str, value: str) -> Any:
    try:
        return yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise MVPError(f"Cannot read the value of {flag}: {value!r}.") from error


def _is_method(key: str) -> bool:
    return key == METHOD or key.startswith(f"{METHOD}.")


def _plain(key: str) -> str:
    """`model.method: lora` is short for `model.method.name: lora`. Lightning's spelling is taken too."""
    key = key.replace(".init_args", "").replace(".class_path", "")
    return f"{key}.name" if key in (METHOD, GATE) else key
