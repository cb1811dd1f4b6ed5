"""The settings that earlier releases saved, with the meaning that they had."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from mvp_lightning.config.options import AUTO, DataOptions, ModelOptions
from mvp_lightning.formats.packs import upgrade_method

_SAVED = {"seed_everything", "checkpoint_steps", "protocol", "tuning", "model", "data", "cache", "trainer"}
_SCALE = "model.prompt_scale"
AS_RELEASED = {"data.batching": "by_length", _SCALE: 1.0}
"""What earlier releases always did, where there is now a setting."""
CHANGED_IN_RECIPES = {
    "model.head_variance": (None, 3),
    "model.name_norm": (None, 5),
    "model.method.max_disagreement": (0.02, 0.01),
}
"""From what and to what, in `custom` and `method/staged`. The same command must still continue an earlier run."""
NAMED_IN_RECIPES = {"model.method.lengths": [4, 2], "model.lr": 5e-3}
"""By `method/fast` and by `method/steered`, which now have `auto`."""
MOVED = {"leondz/wnut_17": "flaitenberger/wnut_17"}
"""Data sets that were scripts, which `datasets` no longer loads."""


def with_prompt_scale(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Saved settings that lack it had 1, as if `auto` had chosen that."""
    if "prompt_scale" in settings["model"]:
        return settings
    notes = {AUTO: settings[AUTO] | {_SCALE: AS_RELEASED[_SCALE]}} if AUTO in settings else {}
    return {**settings, "model": settings["model"] | {"prompt_scale": AS_RELEASED[_SCALE]}, **notes}


def upgraded(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Anything but a run's whole settings is returned as it is."""
    if not settings.keys() >= _SAVED or "method" not in settings["model"]:
        return settings
    settings = with_prompt_scale(settings)
    method = settings["model"]["method"]
    left_open = {option: value for option, value in method.items() if value == AUTO}
    method = upgrade_method(method, settings["data"].get("task")) | left_open
    settings = {**settings, "model": settings["model"] | {"method": method}}
    if AUTO in settings or "auto_fit_head" in settings["model"]:  # Format 3, or what its `--print_config` gives.
        return settings
    model = {option.name: None for option in fields(ModelOptions) if option.default is None} | settings["model"]
    data = {option.name: None for option in fields(DataOptions) if option.default is None} | settings["data"]
    data = dict.fromkeys(("task", "metrics", "text_prefix")) | {"batching": AS_RELEASED["data.batching"]} | data
    data["hub"] = MOVED.get(data["hub"], data["hub"])
    if "fit_head" not in model:  # Format 1 never fitted a head, and read the first token of any backbone.
        pooling = {"pooling": "first"} if "start" in model["method"] else {}
        model |= {"fit_head": False, "method": model["method"] | pooling}
    data |= {key: [AUTO] for key in ("text", "label") if data.get(key) == AUTO}
    # These releases did not note whether the head was fitted by default.
    return {**settings, "model": model, "data": data, AUTO: {"model.fit_head": model["fit_head"], **AS_RELEASED}}
