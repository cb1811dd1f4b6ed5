"""Writes the flags of `mvp fit --help` from the parsers. That imports torch, so `make help` keeps a copy to ship."""

import inspect
import json
import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from jsonargparse import ArgumentParser, set_parsing_settings
from lightning import Trainer

from mvp_lightning.config.checks import REFUSED_TRAINER_FLAGS
from mvp_lightning.config.layers import RECIPE, shipped_methods
from mvp_lightning.config.parser import GROUPS, TRAINER_DEFAULTS, method_options
from mvp_lightning.config.stacking import Stack
from mvp_lightning.model.catalog import METHODS

WIDTH = 100
_TITLES = {"": "The run", "model.": "The model", "data.": "The data", "cache.": "The text cache"}


class Flag(NamedTuple):
    name: str
    default: Any
    summary: str


def flags_text() -> str:
    methods = ", ".join(shipped_methods())
    choices = [
        Flag("config", None, "A shipped config's name, a path, or JSON. Later ones override earlier ones."),
        Flag("model.method", "mvp", f"A name, which brings its recipe: {methods}. Or your own module.Class."),
        Flag("dry_run", None, "With `fit`: print the config.yaml that the run would save, and train nothing."),
        Flag("print_config", None, "With `fit`: print the settings without loading a model, so some are still auto."),
        Flag("optimizer", "AdamW", "As in LightningCLI. `--optimizer.help SGD` lists one's options."),
        Flag("lr_scheduler", None, "As in LightningCLI. Default: linear warm-up and decay."),
    ]
    groups = {"Configs and classes": choices}
    groups |= {_TITLES[prefix]: list(_our_flags(prefix, cls)) for prefix, cls in GROUPS.items()}
    for name in METHODS:
        of_recipe = Stack({RECIPE: name}).stacked().values
        options = [
            Flag(option.dest.removesuffix(".name"), of_recipe.get(option.dest, option.default), option.help or "")
            for option in method_options(name)
        ]
        groups[f"With --model.method {'mvp, fast or staged' if name == 'mvp' else name}"] = options
    groups["Lightning's Trainer, whose manual describes them"] = list(_trainer_flags())
    lines = []
    for title, flags in groups.items():
        lines += ["", f"{title}:"] if flags else []
        for name, default, summary in flags:
            shown = default if isinstance(default, str) else json.dumps(default, separators=(",", ":"))
            lines.append(f"  --{name}" + ("" if default is None else f" (default: {shown})"))
            lines += textwrap.wrap(" ".join(summary.split()), WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines) + "\n"


def _our_flags(prefix: str, cls: Any) -> Iterator[Flag]:
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = ArgumentParser()
    parser.add_class_arguments(cls, fail_untyped=False)
    summaries = {action.dest: action.help for action in parser._actions}
    for option in fields(cls):
        default = option.default if option.default_factory is MISSING else option.default_factory()
        yield Flag(prefix + option.name, default, summaries[option.name] or "")


def _trainer_flags() -> Iterator[Flag]:
    summaries = {
        "max_epochs": (
            "auto: 1 where the head is fitted on depths, as in `custom`. Otherwise 3, but on your own file fewer "
            "where they would pass 6,000 steps, and more to reach 160. Read-only prompts are raised only to 40 steps, "
            "and not at all beside a fitted head, as in `fast`. With --model.init_from, your file starts from 1."
        ),
        "precision": "Default: the fastest that the device has. 32-true also scores in fp32.",
    }
    for name, parameter in inspect.signature(Trainer).parameters.items():
        if name not in REFUSED_TRAINER_FLAGS:
            yield Flag(f"trainer.{name}", TRAINER_DEFAULTS.get(name, parameter.default), summaries.get(name, ""))


if __name__ == "__main__":
    print(flags_text(), end="")
