"""`mvp fit --help`. It reads signatures and docstrings from the source, since importing the classes takes seconds."""

import ast
import shutil
import textwrap
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import docstring_parser

from mvp_lightning.config.options import TRAINER_DEFAULTS

_OPTIONS, _BASELINES = "mvp_lightning.config.options", "mvp_lightning.model.baselines"
_GROUPS = [
    ("The run", "", f"{_OPTIONS}.RunOptions"),
    ("The model", "model.", f"{_OPTIONS}.ModelOptions"),
    ("The data", "data.", f"{_OPTIONS}.DataOptions"),
    ("The text cache", "cache.", f"{_OPTIONS}.CacheOptions"),
    ("With --model.method mvp, the default", "model.method.", "mvp_lightning.model.mvp.MVP"),
    ("With its default gate", "model.method.gate.", "mvp_lightning.model.gates.AttentionGate"),
    ("With --model.method steered", "model.method.", "mvp_lightning.model.steered.Steered"),
    *(
        (f"With --model.method {name.lower()}", "model.method.", f"{_BASELINES}.{name}")
        for name in ("LoRA", "Adapter", "Prefix", "Prompt")
    ),
]
_TRAINER = "lightning.pytorch.trainer.trainer.Trainer"


class Flag(NamedTuple):
    name: str
    default: str | None
    summary: str


_CHOICES = [
    Flag("config", None, "A shipped config's name, a path, or JSON. Later ones override earlier ones."),
    Flag("print_config", None, "Show every setting, with the options of a method or a gate of your own, and stop."),
    Flag("model.method", "mvp", "One of those below, full, classifier, bitfit, zero_shot, or your module.Class."),
    Flag("optimizer", "AdamW", "As in LightningCLI. `--optimizer.help SGD` lists one's options."),
    Flag("lr_scheduler", None, "As in LightningCLI. Default: linear warm-up and decay."),
]
_OUR_TRAINER = {
    "max_epochs": ("auto", "auto: --auto_epochs, on your own file raised or lowered to take from 40 to 6,000 steps."),
    "precision": (None, "Any of Lightning's. Default: the fastest that the device has, or fp32 with --model.int8."),
}


def fit_help(command: str, summary: str) -> str:
    groups = [("Configs and classes", "", _CHOICES), *((title, key, _flags(name)) for title, key, name in _GROUPS)]
    groups.append(("Lightning's Trainer", "trainer.", list(map(_as_we_set_it, _flags(_TRAINER)))))
    lines = [f"usage: mvp {command} --config NAME [--config NAME ...] [FLAGS]", "", summary]
    width = min(shutil.get_terminal_size().columns, 120)
    for title, prefix, flags in groups:
        lines += ["", f"{title}:"]
        for name, default, text in flags:
            lines.append(f"  --{prefix}{name}" + (f" (default: {default})" if default else ""))
            lines += textwrap.wrap(" ".join(text.split()), width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def _as_we_set_it(flag: Flag) -> Flag:
    default = str(TRAINER_DEFAULTS.get(flag.name, flag.default or ""))
    first_sentence = " ".join(flag.summary.split()).split(". ")[0].replace("``", "")
    return Flag(flag.name, *_OUR_TRAINER.get(flag.name, (default, first_sentence)))


def _flags(name: str) -> list[Flag]:
    package, *modules, class_name = name.split(".")
    file = Path(str(getattr(find_spec(package), "origin", None))).parent.joinpath(*modules).with_suffix(".py")
    tree = ast.parse(file.read_bytes())
    [cls] = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == class_name]
    inits = [node for node in cls.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
    return list(_arguments(cls, *inits) if inits else _fields(cls))


def _fields(cls: ast.ClassDef) -> Iterator[Flag]:
    for field, after in pairwise(cls.body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr) and "ClassVar" not in ast.unparse(field):
            yield Flag(ast.unparse(field.target), _spelt(field.value), ast.literal_eval(after.value))


def _arguments(cls: ast.ClassDef, init: ast.FunctionDef) -> Iterator[Flag]:
    """Those that have a default. The others are not the user's to give."""
    documented = docstring_parser.parse(ast.get_docstring(init) or ast.get_docstring(cls) or "").params
    summaries = {argument.arg_name: argument.description or "" for argument in documented}
    optional = init.args.args[len(init.args.args) - len(init.args.defaults) :] + init.args.kwonlyargs
    for argument, default in zip(optional, [*init.args.defaults, *init.args.kw_defaults], strict=True):
        yield Flag(argument.arg, _spelt(default), summaries.get(argument.arg, ""))


def _spelt(default: ast.expr | None) -> str | None:
    """Where it is a plain value. The summaries say what the others are."""
    if isinstance(default, ast.Tuple):
        return f"[{','.join(map(ast.unparse, default.elts))}]"
    if isinstance(default, ast.Constant) and default.value is not None:
        return str(default.value)
    return "auto" if isinstance(default, ast.Name) and default.id == "AUTO" else None
