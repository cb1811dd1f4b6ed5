"""The recipes in `configs/method`: each is a method's class with all the settings that it is best trained with."""

from collections.abc import Mapping
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.layers import NAME, Layer, blocks_of, dotted, is_recipe, shipped_methods
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.model.method import Method

DEFAULT_RECIPE = "mvp"


def lineage(recipe: str | None) -> list[str]:
    """Return the recipes that a recipe extends, the most basic first, and then the recipe itself."""
    if recipe is None:
        return []
    parent = _settings(recipe).get("extends")
    return [*lineage(parent and parent.removeprefix("method/")), recipe]


def recipe_layer(recipe: str | None) -> Layer:
    """Return a recipe's settings, after those of the recipes that it extends."""
    blocks = [block for name in lineage(recipe) for block in blocks_of(_settings(name), is_shipped=True)]
    return [block.only(lambda key: key != "extends") for block in blocks]


def recipe_keys(recipe: str | None) -> set[str]:
    """Return the keys that a recipe sets, under any condition."""
    return {key for block in recipe_layer(recipe) for key in block.settings}


def class_name(recipe: str) -> str:
    """Return the short name of a recipe's class."""
    return _settings(recipe)[NAME]


def recipe_of_class(cls: type[Method]) -> str | None:
    """Return the recipe that is named after the class or its nearest shipped ancestor."""
    names = {shipped: name for name, shipped in METHODS.items() if is_recipe(name)}
    return next((names[ancestor] for ancestor in cls.__mro__ if ancestor in names), None)


def recipe_of_pack(method: Mapping[str, Any]) -> str:
    """Return the recipe that goes on training a pack's method. This imports no class of a user's."""
    if method.get("start") == "mask":
        return "fast"
    if is_recipe(method["name"]):
        return method["name"]
    return "steered" if {"rank", "entry"} <= method.keys() else DEFAULT_RECIPE


def _settings(recipe: str) -> dict[str, Any]:
    return dotted(configs.read_yaml(shipped_methods()[recipe]))
