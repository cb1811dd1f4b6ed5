"""Which recipe `model.method: auto` becomes. It decides which flags exist, so it comes before every other `auto`."""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress

from mvp_lightning.config.auto import resolve
from mvp_lightning.config.options import AUTO, DataOptions, Settings
from mvp_lightning.config.parser import parse
from mvp_lightning.config.stacking import METHOD, NAME, Stack
from mvp_lightning.errors import MVPError
from mvp_lightning.files import columns
from mvp_lightning.model.mvp import MVP
from mvp_lightning.model.steered import Steered
from mvp_lightning.packs.places import find_packs

log = logging.getLogger(__name__)
FAST, STEERED = "mvp", "steered"
"""By their methods."""
_RATES = {"model.lr", "model.prompt_scale", "optimizer", "model"}
"""Steering diverges at rates that suit prompts. The last may hold any of them."""
Earlier = Callable[[Settings], str | None]
"""Gives the method of what a run builds on, if anything."""


def method_of_start(settings: Settings) -> str | None:
    start = settings["model"]["init_from"]
    return start and next(iter(find_packs([start]).values())).manifest.method["name"]


def settings_of(stack: Stack, command: str = "fit", earlier: Earlier = method_of_start) -> Settings:
    """As `parse` gives them, with the recipe chosen."""
    if not stack.has_auto_method:
        return parse(stack, command)
    with suppress(MVPError):  # The run finds the fault again, and reports it after its notices.
        if _steers(stack, command, earlier):
            stack = stack.with_method(STEERED)
    settings = parse(stack, command)
    settings[AUTO][NAME] = settings["model"]["method"]["name"]
    return settings


def first_run(settings: Settings) -> Settings:
    """A look ahead, without the notices on the file's columns, which the run itself will give."""
    columns.log.addFilter(silent := logging.Filter("nothing"))
    try:
        return resolve(settings)[0]
    finally:
        columns.log.removeFilter(silent)


def _steers(stack: Stack, command: str, earlier: Earlier) -> bool:
    given = {key.split(".")[2] for key in stack.beside_recipe if key.startswith(f"{METHOD}.")} - {"name"}
    of_prompts, of_edits = (inspect.signature(method).parameters.keys() for method in (MVP, Steered))
    if given - (of_prompts & of_edits):
        return given <= of_edits
    settings = parse(stack.without("--print_config"), command)
    if method := earlier(settings):
        return method == STEERED
    if not _suits_steering(DataOptions(**first_run(settings)["data"])):
        return False
    if rates := _RATES & stack.beside_recipe:
        log.info("--%s keeps the fast recipe. On these rows, --config method/steered may do better.", min(rates))
    return not rates


def _suits_steering(data: DataOptions) -> bool:
    """Prompts learn little of how two texts relate. docs/your-data.md has the measurements."""
    has_two_texts = len(data.inputs.fields) == 2 and data.task_class.list_slot is None
    return has_two_texts or data.task_class.generates
