"""The keyword arguments of the module and the data module, as flags, as hyperparameters and as a request."""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import fields, replace
from typing import Any, NotRequired, TypedDict, Unpack, get_type_hints

from mvp_lightning.config.backbones import read_base
from mvp_lightning.config.layers import METHOD, RECIPE, Config
from mvp_lightning.config.options import ModelOptions, Settings, values_of
from mvp_lightning.config.parser import parse_options
from mvp_lightning.config.reading import read_method, read_requests, start_on_disk
from mvp_lightning.config.recipes import recipe_of_class
from mvp_lightning.config.resolve import draft_method
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.config.stacking import Stack
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError, nearest
from mvp_lightning.model.catalog import describe
from mvp_lightning.model.gates import describe_gate
from mvp_lightning.model.method import Method

FIXED_DATA = (
    *("task", "labels", "template", "text_prefix", "label_words", "max_length", "windows", "metrics"),
    *("max_new_tokens", "chat_template"),
)
"""The data settings that a model keeps, whatever rows it is given later."""


class ModuleArguments:
    """What `MVPModule` was given, as a config. The method's recipe supplies the rest once the rows are known."""

    def __init__(self, method: Method | str | Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self.instance = method.fresh() if isinstance(method, Method) else None
        """A copy of the method, if it came as an object. Its class may then have no name to import it by."""
        if isinstance(method, Method):
            named: Settings = {RECIPE: recipe_of_class(type(method)) or "mvp"}
        elif isinstance(method, Mapping) and method.get("gate") is not None:
            named = {METHOD: {**method, "gate": describe_gate(method["gate"])}}
        else:
            named = {METHOD: method}
        self.config = named | {f"model.{name}": value for name, value in options.items()}
        if options["backbone"] == AUTO:
            raise MVPError("A module is made before its rows are known. Name a backbone, or use `from_config`.")
        if options["backbone"] is None:
            self.config["model.backbone"] = ModelOptions.backbone
            if base := read_base(parse_options(ModelOptions, Stack(self.config).stacked().values)):
                self.config["model.backbone"] = base.backbone
        stacked = Stack(self.config).stacked()
        self.options = parse_options(ModelOptions, stacked.values)
        self.method = describe(self.instance) if self.instance else read_method(stacked)
        """With `options`, the settings before anything is known of the rows."""
        self.draft = self.instance or draft_method(self.method)

    def method_for(self, request: Request) -> Method:
        """Return the method to attach, or, if one of its options is still `auto`, to ask about its properties."""
        return self.instance.fresh() if self.instance else draft_method(request.method)

    def request(self, rows: Iterable[Config], changes: Settings, trained: RunSpec | None = None) -> Request:
        """Stack the recipe, the data module's configs and these arguments.

        Args:
            rows: The data module's configs.
            changes: Model options that were changed since, as `Tuner` does.
            trained: The settings of the module's model, if it has one. Other rows must agree with them.
        """
        configs = [*rows, self.config | {f"model.{name}": value for name, value in changes.items()}]
        if trained:
            configs.append({"data": _agreed(Stack(*rows), trained.data)})
        find_start = (lambda run, model: None) if trained else start_on_disk
        request, *others = read_requests(Stack(*configs), find_start, with_trainer=False)
        if others:
            raise MVPError("A module learns one label column. Make one for each, or use mvp_lightning.fit.")
        if trained or self.instance:
            return replace(request, method=trained.method if trained else self.method)
        return request


def require_same_task(saved: DataOptions, trained: DataOptions) -> None:
    """Refuse a checkpoint whose model reads its rows otherwise than the module's does."""
    for name in FIXED_DATA:
        if getattr(saved, name) not in (getattr(trained, name), AUTO):
            raise _made_with(name, getattr(trained, name), getattr(saved, name))


def _agreed(rows: Stack, trained: DataOptions) -> Settings:
    """Return the model's `FIXED_DATA`. New rows may leave those settings open, but not give them other values."""
    fixed = {name: value for name, value in values_of(trained).items() if name in FIXED_DATA}
    for name, value in fixed.items():
        if (given := rows.unconditional.get(f"data.{name}")) not in (value, None, AUTO, [], ""):
            raise _made_with(name, value, given)
    return fixed


def _made_with(name: str, value: Any, other: Any) -> MVPError:
    return MVPError(f"The module was made with {name}={json.dumps(value)}, not {json.dumps(other, default=str)}.")


def keywords_of(options: Any) -> Any:
    """Return the annotation of a `**options` that takes a dataclass's fields. `LightningCLI` makes flags from it."""
    typed_dict: Any = TypedDict
    hints = {name: NotRequired[hint] for name, hint in get_type_hints(options).items()}
    return Unpack[typed_dict(options.__name__, hints)]


def require_known(owner: Any, given: Iterable[str], options: Any, group: str) -> None:
    known = [field.name for field in fields(options)]
    for name in given:
        if name not in known:
            cure = f"Did you mean '{near}'?" if (near := nearest(name, known)) else f"They are the --{group}.* flags."
            raise TypeError(f"{type(owner).__name__} has no option '{name}'. {cure}")


def set_hyperparameters(owner: Any, settings: dict[str, Any]) -> None:
    """Do as `save_hyperparameters` does, without its comparison with the arguments, which a DataFrame breaks."""
    owner._set_hparams(settings)
    owner._log_hyperparams, owner._hparams_initial = True, deepcopy(owner.hparams)
