"""Checks stacked values against the options' types: pydantic for ours, and jsonargparse for those of classes."""

import inspect
import json
import os
import re
from argparse import Action
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from functools import cache
from typing import Any, NoReturn, TypeVar, get_type_hints

import yaml
from jsonargparse import ArgumentParser
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LRSchedulerTypeTuple
from pydantic import TypeAdapter, ValidationError
from torch.optim import Optimizer

from mvp_lightning.config.layers import CLASS_KEYS, GATE, GATE_NAME, METHOD, FlagText
from mvp_lightning.config.options import CacheOptions, ModelOptions, RunOptions, Settings
from mvp_lightning.configs import AUTO, Auto
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError, nearest
from mvp_lightning.model.catalog import METHODS, gate_class, method_class

Options = TypeVar("Options")
GROUPS: dict[str, Any] = {"": RunOptions, "model.": ModelOptions, "data.": DataOptions, "cache.": CacheOptions}
"""Our own options, by the prefix of their flags."""
TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "gradient_clip_val": None,
    "log_every_n_steps": 10,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
ADAMW = "torch.optim.AdamW"
_LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_LIST_CURE = "A list is written '[first,second]', or '[only]'"
_QUOTE_CURE = "Put quotes round words such as 'Yes' and '1'"
_HELP_CURE = "`mvp fit --help` lists the flags"


def parse_options(cls: type[Options], values: Mapping[str, Any]) -> Options:
    """Make one of `GROUPS` from those of the dotted `values` that belong to it."""
    prefix = next(prefix for prefix, group in GROUPS.items() if group is cls)
    types = _types(GROUPS[prefix])
    given = {name: values[prefix + name] for name in types if prefix + name in values}
    return cls(**{name: _typed(prefix + name, types[name], value) for name, value in given.items()})


def parse_method(name: str, values: Mapping[str, Any]) -> Settings:
    """Return a method's name and all its options, from the dotted `values`. Only `pooling` may be `auto`."""
    options = {key: value for key, value in values.items() if key.startswith(f"{METHOD}.")}
    left_open = {"pooling": options.pop(f"{METHOD}.pooling")} if options.get(f"{METHOD}.pooling") == AUTO else {}
    parser = _method_parser(name, str(options.get(GATE_NAME) or "attention"))
    return {"name": name, **_parse(parser, [options], []).get("model", {}).get("method", {}), **left_open}


def parse_lightning(
    values: Mapping[str, Any], class_configs: Sequence[Settings], class_flags: Sequence[str]
) -> Settings:
    """Return the `optimizer`, `lr_scheduler` and `trainer` settings."""
    plain = {
        key: value for key, value in values.items() if key.startswith("trainer.") and not key.startswith(CLASS_KEYS)
    }
    flags = [f"--{key}={value}" for key, value in plain.items() if isinstance(value, FlagText)]
    config = {key: value for key, value in plain.items() if not isinstance(value, FlagText)}
    # Only as flags do the options of a class, such as `optimizer.momentum`, find the class that was named before.
    of_configs = [
        f"--{key}={own[key] if isinstance(own[key], str) else json.dumps(own[key], default=_jsonable)}"
        for own in class_configs
        for key in sorted(own, key=lambda key: (key not in CLASS_KEYS, not key.endswith(".class_path")))
    ]
    flags = [*_with_our_defaults([*of_configs, *class_flags]), *flags]
    return json.loads(_parse_lightning(json.dumps(config, default=str), tuple(flags)))


def without_defaults(trainer: Mapping[str, Any]) -> Settings:
    """Leave out the arguments of `Trainer` that have Lightning's own default, unless we set another."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(Trainer).parameters.items()}
    kept = {name: value for name, value in trainer.items() if name in TRAINER_DEFAULTS or value != defaults.get(name)}
    return TRAINER_DEFAULTS | kept


def trainer_arguments(trainer: Mapping[str, Any]) -> Settings:
    """Return every argument of `Trainer`, with a user's callbacks, loggers and plugins as objects."""
    parser = _trainer_parser()
    try:
        return dict(parser.instantiate(parser.parse_object({"trainer": deepcopy(dict(trainer))})).trainer.items())
    except MVPError:
        raise
    except ValueError as error:
        raise MVPError(f"Cannot make a class that the --trainer flags name: {_causes(str(error))}.") from error


def method_options(name: str, gate: str = "attention") -> list[Action]:
    """Return the parser's entry for each option of a method and of its gate."""
    actions = _method_parser(name, gate)._actions
    return [action for action in actions if action.dest.startswith(f"{METHOD}.") and action.dest != GATE]


def require_known(keys: Iterable[str], of_method: Sequence[str], method: str) -> None:
    """Refuse a key that is no setting, with the nearest one that is."""
    ours = [prefix + option.name for prefix, cls in GROUPS.items() for option in fields(cls)]
    trainer = [f"trainer.{name}" for name in inspect.signature(Trainer).parameters]
    known = [*ours, *of_method, *trainer]
    for key in keys:
        if key in known or key.startswith(CLASS_KEYS):
            continue
        suggestion = nearest(key, [*known, "config", "dry_run", "optimizer", "lr_scheduler", METHOD, GATE])
        cure = f"Did you mean --{suggestion}?" if suggestion else f"{_HELP_CURE}."
        if key in ("model", "data", "cache", "trainer"):
            raise MVPError(f"`{key}` holds settings and their values. {_HELP_CURE}.")
        if not key.startswith(f"{METHOD}."):
            raise MVPError(f"There is no flag --{key}. {cure}")
        if key.startswith(f"{GATE}.") and GATE_NAME in of_method:
            is_near = suggestion in of_method and suggestion != GATE_NAME
            raise MVPError(f"This run's gate has no flag --{key}. {cure if is_near else f'{_HELP_CURE}.'}")
        is_mistyped = suggestion in of_method and (str(suggestion).startswith(key) or not _has_owner(key))
        if not is_mistyped:
            cure = f"Name the method that has it with --{METHOD}. {_HELP_CURE}."
        raise MVPError(f"The method '{method}' has no flag --{key.removesuffix('.name')}. {cure}")


def _has_owner(key: str) -> bool:
    """Whether some shipped method has this option."""
    return any(option.dest == key for name in METHODS for option in method_options(name))


@cache
def _types(cls: Any) -> dict[str, TypeAdapter]:
    return {name: TypeAdapter(hint) for name, hint in get_type_hints(cls, include_extras=True).items()}


def _typed(key: str, adapter: TypeAdapter, value: Any) -> Any:
    """A flag's text is read as YAML if that fits the option's type, or else as a list of words, or else as text."""
    readings = _readings(value) if isinstance(value, FlagText) else [value]
    errors = []
    for reading in readings:
        try:
            typed = adapter.validate_python(_plain(reading))
        except ValidationError as error:
            errors.append(error)
            continue
        if isinstance(reading, bool) and not isinstance(typed, bool):
            raise MVPError(f"--{key} takes a number, not {json.dumps(reading)}.")
        return typed
    raise MVPError(_complaint(key, readings[0], errors[0]))


def _readings(text: FlagText) -> list[Any]:
    if text.strip() == "null":
        return [None]
    with suppress(yaml.YAMLError):
        if not isinstance(value := yaml.safe_load(text), str | None):
            return (
                [value, yaml.load(text, yaml.BaseLoader), str(text)] if isinstance(value, list) else [value, str(text)]
            )
    return [str(text)]


def _plain(value: Any) -> Any:
    """Turn paths into text, and a mapping's keys too, as a saved config would have them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return {str(key): part for key, part in value.items()} if isinstance(value, Mapping) else value


def _complaint(key: str, value: Any, error: ValidationError) -> str:
    faults = error.errors()
    for fault in faults:
        for limit, words in _LIMITS.items():
            if limit in fault.get("ctx", {}):
                return f"--{key} must be {words} {fault['ctx'][limit]:,}, not {fault['input']}.".replace(".0,", ",")
    expected = dict.fromkeys(
        re.sub(r"^Input should be (a valid )?|, (unable|got) .*", "", fault["msg"]) for fault in faults
    )
    cure = _HELP_CURE
    if isinstance(value, list) and any(fault["type"] == "string_type" and len(fault["loc"]) for fault in faults):
        cure = _QUOTE_CURE
    elif any(fault["type"] == "list_type" for fault in faults):
        cure = _LIST_CURE
    shown = json.dumps(value, default=str, ensure_ascii=False)
    return f"--{key} cannot be {shown:.80} (it takes: {'; '.join(expected)}). {cure}."


class _Parser(LightningArgumentParser):
    """Reports a bad value in one line, like all other bad input."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(inner := ex and ex.__cause__, MVPError):  # A value inside a config is reported twice.
            raise inner
        key = re.match(r'Parser key "(.+?)":', message)
        causes = _causes(message.removeprefix(key[0]) if key else message)
        is_list = re.search(r"Expected a <class '(list|.*Sequence)'>", causes)
        raise MVPError(f"{f'--{key[1]}: ' if key else ''}{causes}. {_LIST_CURE if is_list else _HELP_CURE}.") from ex


def _causes(message: str) -> str:
    """Shorten jsonargparse's message, which lists every type that an option allows and why each was ruled out."""
    listed = re.findall(
        r"^\s*- (?!Expected a (?:<class|path)|Does not validate|Import path .* ReduceLR)(.+)", message, re.M
    )
    causes = listed or [re.sub(r"\s+", " ", message)]
    return "; ".join(dict.fromkeys(cause.replace(_HELP_CURE, "").strip(". ") for cause in causes))


def _with_our_defaults(flags: list[str]) -> Iterator[str]:
    """Add the optimiser whose options are set without its name, and the metric that `ReduceLROnPlateau` watches."""
    optimizer = "null"
    for flag in flags:
        key, _, value = flag.removeprefix("--").partition("=")
        if key in ("optimizer", "optimizer.class_path"):
            optimizer = value
        elif key.startswith("optimizer.") and optimizer == "null":
            optimizer = ADAMW
            yield f"--optimizer={ADAMW}"
        yield flag
        if key == "lr_scheduler" and re.search(r"(?<!scheduler\.)ReduceLROnPlateau", value) and "monitor" not in value:
            yield f"--lr_scheduler.monitor={SELECTION}/loss"


def _parse(parser: _Parser, configs: Sequence[Mapping[str, Any]], flags: Sequence[str]) -> Settings:
    """Flags override configs. `FlagText` in a config is a flag."""
    parsed = None
    for config in configs:
        flags = [*(f"--{key}={value}" for key, value in config.items() if isinstance(value, FlagText)), *flags]
        values = {key: value for key, value in config.items() if not isinstance(value, FlagText)}
        parsed = parser.parse_object(json.loads(json.dumps(values, default=_jsonable)), parsed, defaults=False)
    parsed = parser.parse_args(list(flags), parsed) if flags else parser.parse_object({}, parsed)
    return json.loads(parser.dump(parsed, "json", skip_unset=False, skip_validation=True))


def _jsonable(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _parse_lightning(config: str, flags: tuple[str, ...]) -> str:
    """It takes and returns JSON, so that a sweep's hundreds of trials share a few slow parses."""
    parsed = _parse(_lightning_parser(), [json.loads(config)], flags)
    optimizer = parsed.get("optimizer")
    if optimizer and optimizer["class_path"] == ADAMW:
        if "weight_decay" not in " ".join(
            flag for flag in flags if flag.startswith("--optimizer")
        ):  # torch's default is 0.01, and ours is none.
            optimizer["init_args"]["weight_decay"] = 0.0
        usual = _parse(_lightning_parser(), [], [f"--optimizer={ADAMW}", "--optimizer.weight_decay=0"])["optimizer"]
        optimizer = None if optimizer == usual else optimizer
    trainer = without_defaults(parsed["trainer"])
    return json.dumps({"optimizer": optimizer, "lr_scheduler": parsed.get("lr_scheduler"), "trainer": trainer})


_PLAIN: dict[str, Any] = {"instantiate": False, "fail_untyped": False}


@cache
def _lightning_parser() -> _Parser:
    parser = _Parser(prog="mvp fit", allow_abbrev=False)
    parser.add_subclass_arguments((Optimizer,), "optimizer", skip={"params", "lr"}, **_PLAIN)
    parser.add_subclass_arguments(LRSchedulerTypeTuple, "lr_scheduler", skip={"optimizer"}, **_PLAIN)
    parser.add_class_arguments(Trainer, "trainer", skip={"max_epochs"}, sub_configs=True, **_PLAIN)
    parser.add_argument("--trainer.max_epochs", type=int | Auto | None)
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    return parser


@cache
def _trainer_parser() -> _Parser:
    parser = _Parser(prog="mvp fit")
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser


def _method_parser(method: str, gate: str) -> _Parser:
    return _class_parser(method_class(method), gate_class(gate))  # type: ignore[arg-type]


@cache
def _class_parser(method: type, gate: type) -> _Parser:
    parser = _Parser(prog="mvp fit", allow_abbrev=False)
    parser.add_class_arguments(method, METHOD, skip={"gate"}, **_PLAIN)
    if "gate" in ArgumentParser().add_class_arguments(method, **_PLAIN):
        summary = "The gate: attention, average, or your own module.Class."
        parser.add_argument(f"--{GATE_NAME}", type=str, default="attention", help=summary)
        parser.add_class_arguments(gate, GATE, skip=set(list(inspect.signature(gate).parameters)[:2]), **_PLAIN)
    return parser
