"""Which recipe `model.method: auto` becomes. It decides which flags exist, so it comes before every other `auto`."""

import logging
from collections.abc import Callable
from contextlib import suppress

from mvp_lightning.data.files import columns
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.places import find_packs
from mvp_lightning.settings.auto import resolve
from mvp_lightning.settings.options import AUTO, DataOptions, Settings
from mvp_lightning.settings.parser import parse
from mvp_lightning.settings.stacking import NAME, Stack

STEERED = "steered"
Earlier = Callable[[Settings], str | None]
"""Gives the method of what a run builds on, if anything."""


def method_of_start(settings: Settings) -> str | None:
    start = settings["model"]["init_from"]
    return start and next(iter(find_packs([start]).values())).manifest.method["name"]


def settings_of(stack: Stack, command: str = "fit", earlier: Earlier = method_of_start) -> Settings:
    """As `parse` gives them, with the recipe chosen."""
    with suppress(MVPError):  # The run finds the fault again, and reports it after its notices.
        if stack.may_steer and _steers(parse(stack.without("--print_config"), command), earlier):
            stack = stack.with_method(STEERED)
    settings = parse(stack, command)
    if stack.has_auto_method:
        settings[AUTO][NAME] = settings["model"]["method"]["name"]
    return settings


def _steers(settings: Settings, earlier: Earlier) -> bool:
    """Prompts learn little of how two texts relate. docs/your-data.md has the measurements."""
    if method := earlier(settings):
        return method == STEERED
    columns.log.addFilter(silent := logging.Filter("nothing"))
    try:
        data = DataOptions(**resolve(settings)[0]["data"])
    finally:
        columns.log.removeFilter(silent)
    has_two_texts = len(data.inputs.fields) == 2 and data.task_class.list_slot is None
    return has_two_texts or data.task_class.generates
