"""Stacks a method's recipe, then the configs in their order, and then the flags. Each overrides those before it."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from mvp_lightning.config import recipes
from mvp_lightning.config.joint import is_shared
from mvp_lightning.config.layers import (
    CLASS_KEYS,
    GATE,
    GATE_NAME,
    METHOD,
    NAME,
    RECIPE,
    TASKS,
    Block,
    Config,
    Layer,
    dotted,
    is_recipe,
    read_command_line,
    read_config,
    shipped_methods,
)
from mvp_lightning.config.options import Settings
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import SOURCES
from mvp_lightning.errors import MVPError, nearest
from mvp_lightning.kinds import KINDS
from mvp_lightning.model.catalog import METHODS, gate_class, method_class
from mvp_lightning.model.descriptions import split_name

CONDITIONS = (*KINDS, "per_token", "pairs", "template", "label_names", "no_family", "init_from", "tasks")
"""The facts about a run that may stand under `when` in a config."""
_COLUMNS = [f"data.{key}" for key in ("text", "text_pair", "label", "labels")]
_LOCATION = [f"data.{key}" for key in ("name", "splits", *SOURCES)]
_TEMPLATES = ("template", "label_words", "auto_template", "auto_decoder_template", "auto_label_words")
_BENCHMARK = {*_COLUMNS, *_LOCATION, *(f"data.{key}" for key in ("task", "metrics", "dialect_columns", *_TEMPLATES))}
_IDENTIFYING = ("data.name", "data.dialect", "protocol", "model.backbone", f"{METHOD}.")
"""Naming a shipped config states these of its settings. The others are its defaults, which a release may change."""


@dataclass(frozen=True)
class Stacked:
    """The settings that apply to one run. Their values are not checked yet."""

    recipe: str | None
    class_name: str
    is_named: bool
    """Whether the user named the method, and did not leave it to a default or to a shipped config."""
    blocks: list[Block]
    class_flags: list[str]
    dropped_recipe: str | None
    """A recipe that was named before a user's class, and does not apply since the class is not of its method."""

    @property
    def values(self) -> Settings:
        """Every setting's last value, by dotted key."""
        return _merged(self.blocks)

    @property
    def stated(self) -> Settings:
        """The settings that the user has asked for, as opposed to defaults."""
        own = [
            block.only(lambda key: key.startswith(_IDENTIFYING)) if block.is_shipped else block
            for block in self.blocks[1:]
        ]
        return {key: value for key, value in _merged(own).items() if not _is_auto(value)}

    @property
    def class_configs(self) -> list[Settings]:
        """The settings that take classes, from each config in turn."""
        blocks = (block.only(lambda key: key.startswith(CLASS_KEYS)) for block in self.blocks)
        return [block.settings for block in blocks if block.settings]


class _Choice(NamedTuple):
    """A method that a layer names."""

    layer: int
    recipe: str | None
    class_name: str
    is_named: bool


class Stack:
    """Configs and flags in their order. A later benchmark, budget or method replaces an earlier one."""

    def __init__(self, *configs: Config, flags: Sequence[str] = ()) -> None:
        line = read_command_line(flags)
        self.class_flags = line.class_flags
        self._layers: list[Layer] = []
        for config in (*configs, *line.configs, line.settings):
            for layer in read_config(config):
                self._add(layer)
        self.benchmark: Settings = {}
        """The columns and labels of a benchmark whose rows `data.train` replaces. They are only suggestions then."""
        self.joint_conditions: Collection[str] = ()
        """For one of several tasks, the conditions that hold for any of them. They decide the shared settings."""
        self._set_benchmark_aside()

    def of_task(self, config: Config) -> "Stack":
        """Return the stack of one of `data.tasks`. Its benchmark comes first, and its settings where it is named."""
        *benchmark, own = read_config(config)
        stack, last = copy(self), len(self._layers) - 1
        named_at = max((at for at, layer in enumerate(self._layers) if TASKS in _merged(layer)), default=last)
        stack._layers, stack.benchmark, stack.joint_conditions = benchmark, {}, {"tasks"}
        for at, layer in enumerate(self._layers):
            others = [block.only(lambda key: key not in (TASKS, "name")) for block in layer]
            stack._layers.append(others + own if at == named_at else others)
        stack._set_benchmark_aside()
        return stack

    @property
    def unconditional(self) -> Settings:
        """What the configs and flags set under no condition, without the recipe. This imports no class of a user's."""
        return _merged([block for layer in self._layers for block in layer if not block.condition])

    @property
    def keys(self) -> list[str]:
        """Every key that the configs and flags set, under any condition."""
        return [key for layer in self._layers for block in layer for key in block.settings]

    @property
    def needs_family(self) -> bool:
        """Whether some setting stands under `no_family`, and the backbone is the user's. Ours all have a family."""
        blocks = [block for layer in self._layers for block in layer]
        naming = [block for block in blocks if "model.backbone" in block.settings][-1:]
        is_users = any(not (block.is_shipped or _is_auto(block.settings["model.backbone"])) for block in naming)
        return is_users and self.uses("no_family")

    def uses(self, condition: str) -> bool:
        """Whether some config has settings under that condition of `when`."""
        return any(block.condition == condition for layer in self._layers for block in layer)

    def stacked(self, conditions: Collection[str] = (), start: Mapping[str, Any] | None = None) -> Stacked:
        """Put the method's recipe under the configs, and leave out what belongs to a method that was replaced.

        Args:
            conditions: Those of `CONDITIONS` that hold for the run.
            start: The name and options of the method of the pack that the run starts from.
        """

        def applying(layer: Layer) -> Layer:
            own = (None, *conditions)
            blocks = [block for block in layer if block.condition in (*own, *self.joint_conditions)]
            return [block if block.condition in own else block.only(is_shared) for block in blocks]

        layers = [applying(layer) for layer in self._layers]
        choices = _choices(layers, start)
        _, recipe, class_name, is_named = choices[-1]
        defaults = _merged(applying(recipes.recipe_layer(recipe)))
        if start and _continues(recipe, start):
            defaults |= _fixed_options(start)
        blocks = [Block(defaults, is_shipped=True)]
        for at, layer in enumerate(layers):
            replaced = [choice for choice in choices[:-1] if choice.layer == at and choices[-1].layer != at]
            blocks += _without_method(layer, replaced[-1], choices[-1]) if replaced else layer
        blocks = [block.only(lambda key: key not in (RECIPE, NAME)) for block in blocks]
        dropped = _dropped_recipe(layers, choices)
        return Stacked(recipe, class_name, is_named, _without_replaced_gates(blocks), self.class_flags, dropped)

    def _add(self, layer: Layer) -> None:
        if unknown := [block.condition for block in layer if block.condition and block.condition not in CONDITIONS]:
            raise MVPError(f"'{unknown[0]}' is no condition for `when`. They are: {', '.join(CONDITIONS)}.")
        role = _role(layer)
        for at, earlier in enumerate(self._layers):
            names_recipe = any(is_recipe(block.settings.get(RECIPE, block.settings.get(NAME))) for block in layer)
            replaces_preset = _role(earlier) == "preset" and names_recipe and role != "custom"
            if _is_shipped(earlier) and (_role(earlier) == role or replaces_preset):
                self._layers[at] = []
            elif role == "benchmark" == _role(earlier):
                self._layers[at] = [block.only(lambda key: key not in _BENCHMARK) for block in earlier]
        self._layers.append(layer)

    def _set_benchmark_aside(self) -> None:
        train = self.unconditional.get("data.train")
        if train is None or (isinstance(train, str) and train == "null"):
            return
        for at, layer in enumerate(self._layers):
            own = _merged(layer)
            has_source = any(own.get(f"data.{key}") for key in SOURCES)
            if has_source and (own.get("data.name") or own.get("data.dialect")) and own.get("data.train") is None:
                self.benchmark |= {key.removeprefix("data."): own[key] for key in _COLUMNS if key in own}
                self._layers[at] = [block.only(lambda key: key not in (*_COLUMNS, *_LOCATION)) for block in layer]


def _choices(layers: list[Layer], start: Mapping[str, Any] | None) -> list[_Choice]:
    """Return the methods that the layers name, in order, after the default and the one that `custom` suggests."""
    default = recipes.recipe_of_pack(start) if start else recipes.DEFAULT_RECIPE
    choices = [_Choice(-1, default, recipes.class_name(default), False)]
    for at, layer in sorted(enumerate(layers), key=lambda pair: _role(pair[1]) != "custom"):
        beside = None
        for block in layer:
            name = block.settings.get(RECIPE, block.settings.get(NAME))
            if name is None or (RECIPE not in block.settings and beside and name == recipes.class_name(beside)):
                continue  # A config may name a recipe and also that recipe's class, as a run's own config does.
            name, is_named = default if name == AUTO else str(name), not block.is_shipped and name != AUTO
            beside = block.settings.get(RECIPE)
            if is_recipe(name):
                choices.append(_Choice(at, name, recipes.class_name(name), is_named))
            else:
                choices.append(_Choice(at, _inherited_recipe(name, choices[1:]), name, is_named))
    return choices


def _inherited_recipe(name: str, earlier: list[_Choice]) -> str | None:
    """A user's class takes the last recipe named for one of its ancestors, or else that of its nearest ancestor."""
    if not split_name(name)[0] and name not in METHODS:
        guess = f" Did you mean '{near}'?" if (near := nearest(name, shipped_methods())) else ""
        names = ", ".join(shipped_methods())
        raise MVPError(f"Unknown method '{name}'.{guess} Use one of {names}, or your own class as module.Class.")
    cls = method_class(name)
    for choice in reversed(earlier):
        if choice.recipe and issubclass(cls, METHODS[recipes.class_name(choice.recipe)]):
            return choice.recipe
    return recipes.recipe_of_class(cls)


def _dropped_recipe(layers: list[Layer], choices: list[_Choice]) -> str | None:
    *earlier, last = choices
    named = [choice.recipe for choice in earlier[1:] if _role(layers[choice.layer]) != "custom"]
    return named[-1] if named and last.class_name not in METHODS and last.recipe not in named else None


def _without_method(layer: Layer, old: _Choice, new: _Choice) -> Layer:
    """Drop the options of a method that a later one replaces, and a user's values for what either recipe sets."""
    is_subclass = old.class_name == new.class_name or issubclass(
        method_class(new.class_name), method_class(old.class_name)
    )
    if old.recipe == new.recipe and is_subclass:
        return layer
    of_recipes = recipes.recipe_keys(old.recipe) | recipes.recipe_keys(new.recipe)
    return [
        block.only(lambda key: not key.startswith(f"{METHOD}.") and (block.is_shipped or key not in of_recipes))  # noqa: B023
        for block in layer
    ]


def _without_replaced_gates(blocks: list[Block]) -> list[Block]:
    """Another gate has other options, but a user's subclass keeps those of its parent."""
    kept: list[Block] = []
    for block in blocks:
        old, new = _merged(kept).get(GATE_NAME, "attention"), block.settings.get(GATE_NAME)
        if new not in (None, old) and not issubclass(gate_class(str(new)), gate_class(str(old))):
            kept = [earlier.only(lambda key: not key.startswith(f"{GATE}.")) for earlier in kept]
        kept.append(block)
    return kept


def _continues(recipe: str | None, start: Mapping[str, Any]) -> bool:
    """Whether a recipe trains the same kind of weights as a pack of a shipped method has."""
    return start["name"] in METHODS and recipes.recipe_of_pack(start) in recipes.lineage(recipe)


def _fixed_options(start: Mapping[str, Any]) -> Settings:
    """Return those of a pack's options that give its weights their meaning."""
    free = {f"{METHOD}.{option}" for option in METHODS[start["name"]].free_options}
    options = dotted({METHOD: start})
    if options.get(GATE_NAME) not in (None, "attention", "average"):  # A pack causes no import.
        free |= {key for key in options if key.startswith(GATE)}
    return {key: value for key, value in options.items() if key not in free}


def _role(layer: Layer) -> str | None:
    """Return what a config stands for, where a run can have only one of those."""
    own = _merged(layer)
    if own.get("data.name") and (own.get("data.labels") or own.get("data.task")):
        return "benchmark"
    if not _is_shipped(layer):
        return None
    if own.get("protocol"):
        return "budget"
    return "custom" if "model.backbone" in own else "preset"


def _is_shipped(layer: Layer) -> bool:
    return bool(layer) and all(block.is_shipped for block in layer)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _merged(blocks: Sequence[Block]) -> Settings:
    return {key: value for block in blocks for key, value in block.settings.items()}
