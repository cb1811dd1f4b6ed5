"""When two runs' settings are the same, although one is saved with its `auto` resolved and the other is not."""

from collections.abc import Mapping
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.options import AUTO, DataOptions, Settings
from mvp_lightning.config.released import AS_RELEASED, CHANGED_IN_RECIPES, MOVED, NAMED_IN_RECIPES, upgraded
from mvp_lightning.data.own_file import savable
from mvp_lightning.formats.packs import upgrade_method

_PLACEMENT = (
    *("checkpoint_steps", "cache.", "wandb", "run_dir", "ckpt_path", f"{AUTO}."),
    *(
        f"trainer.{key}"
        for key in ("accelerator", "devices", "num_nodes", "strategy", "logger", "enable_", "log_every")
    ),
)
"""These say where a run is carried out and what it logs, and change no result."""
_TRAINING = ("seed_everything", "model.", "data.", "optimizer", "lr_scheduler")
_FREE_TO_CHANGE = {
    *("model.backbone", "model.quick_scores", "data.folder", "data.train", "data.validation", "data.validation_sheet"),
    *("data.hub", "data.dialect_hub", "data.micro_batch_size", "data.eval_rows", "data.splits", "model.num_beams"),
}
"""On resuming. The backbone and the data may move, since their digests are checked."""
_MAY_BE_NULL = ("data.template", "data.label_words")
"""For the other settings that stay open until loading, `null` and `auto` are one."""
_POOLING, _USUAL_POOLING = "model.method.pooling", "model.auto_pooling"
_LENGTHS, _EPOCHS = "model.method.lengths", "trainer.max_epochs"


def result_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that decide a run's results, under dotted keys, as they were before its backbone and rows were loaded.

    So a planned trial equals its finished run, and a run of an earlier release equals one of this.
    """
    if method := settings.get("model", {}).get("method"):
        left_open = {option: value for option, value in method.items() if value == AUTO}
        settings = _with(settings, {"model.method": upgrade_method(method, settings["data"].get("task")) | left_open})
    flat = _flat(settings)
    late = [_POOLING, "data.max_length", "data.text_prefix", "data.selection_rows", *_MAY_BE_NULL]
    late += [f"data.{key}" for key in DataOptions.of_generation]
    late += ["model.fit_head"] * (not flat.get("model.fit_head"))
    late += [_LENGTHS] * bool(flat.get("model.init_from"))
    late += ["data.task", "data.metrics"] * (not flat.get("data.train"))
    flat |= dict.fromkeys(_noted(settings).intersection(late), AUTO)
    if hub := flat.get("data.hub"):
        flat["data.hub"] = next((old for old, new in MOVED.items() if new == hub), hub)
    flat |= {_POOLING: AUTO} if flat.get(_POOLING) == "first" else {}
    flat |= {key: None for key, value in AS_RELEASED.items() if flat.get(key) == value}
    if flat.get(_POOLING) != AUTO:
        flat.pop(_USUAL_POOLING, None)
    return {key: value for key, value in flat.items() if value is not None and (value != AUTO or _is_kept(key))}


def continued(now: Settings, then: Mapping[str, Any]) -> Settings:
    """`now`, where what is `auto` in both takes the value that it had `then`, whatever it would become today."""
    then = upgraded(then)
    ours, theirs = _flat(now), _flat(then)
    was_open = _noted(then) | {key for key in ours if theirs.get(key) in (AUTO, *[None] * (key not in _MAY_BE_NULL))}
    is_open = {key for key, value in ours.items() if value == AUTO and _is_ours(key)}
    is_open |= _noted(now) & {"model.fit_head", *AS_RELEASED, *NAMED_IN_RECIPES}
    keys = was_open & is_open | {_USUAL_POOLING}
    if now["data"]["auto_template"] == configs.benchmark(now["data"]["name"]).get("auto_template"):
        keys.add("data.auto_template")
    if (usual := ours.get(_USUAL_POOLING)) and usual == theirs.get(_POOLING):
        keys |= is_open & {_POOLING}  # The released `custom` named its pooling outright.
    keys |= is_open & {key for key, value in NAMED_IN_RECIPES.items() if theirs.get(key) == value}
    if ours.get("data.train") and _EPOCHS in _noted(now) & _noted(then) and theirs[_EPOCHS] > ours[_EPOCHS]:
        keys.add(_EPOCHS)  # A small file had more. Raising --auto_epochs still lengthens a run.
    keys |= {key for key, change in CHANGED_IN_RECIPES.items() if (theirs.get(key), ours.get(key)) == change}
    kept = _with(now, {key: theirs.get(key) for key in keys})
    notes = {key: value for key, value in then.get(AUTO, {}).items() if key in keys}
    return kept | {AUTO: {key: value for key, value in now.get(AUTO, {}).items() if key not in keys} | notes}


def changes(then: Mapping[str, Any], now: Settings, in_training_only: bool = True) -> list[str]:
    """A phrase for each setting that keeps `now` from continuing `then`, or else from being the same run."""
    a, b = _flat(upgraded(then)), _flat(continued(now, then))
    keys = [key for key in a | b if not in_training_only or (key.startswith(_TRAINING) and key not in _FREE_TO_CHANGE)]
    return [f"{key} is {a.get(key)!r}, not {b.get(key)!r}" for key in keys if a.get(key) != b.get(key)]


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = configs.flatten({**settings, "data": savable(settings.get("data", {}))})
    return {key: value for key, value in flat.items() if not key.startswith(_PLACEMENT) and key != AUTO}


def _noted(settings: Mapping[str, Any]) -> set[str]:
    """The keys that were `auto`, and still have the value that it became."""
    flat = _flat(settings)
    return {key for key, value in settings.get(AUTO, {}).items() if key in flat and flat[key] == value}


def _is_ours(key: str) -> bool:
    """Lightning has an `auto` of its own."""
    return key.startswith(("model.", "data."))


def _is_kept(key: str) -> bool:
    return key in _MAY_BE_NULL or not _is_ours(key)


def _with(settings: Mapping[str, Any], dotted: Mapping[str, Any]) -> Settings:
    changed = dict(settings)
    for key, value in dotted.items():
        group, _, rest = key.partition(".")
        changed[group] = _with(changed[group], {rest: value}) if rest else value
    return changed
