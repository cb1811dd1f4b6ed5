"""Brings a released run's settings to the present format: those of `config.yaml`, checkpoints, `--keep` and W&B.

The values here are those that each release used. They must not follow later changes of the defaults.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import xxhash

from mvp_lightning import configs
from mvp_lightning.errors import MVPError
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.packs import upgrade_method

Content = dict[str, Any]
WANDB_RECORD = "mvp_record"
"""The key of a W&B run's summary that holds its settings, results and identity as JSON."""
_WHOLE = {"seed_everything", "checkpoint_steps", "protocol", "tuning", "model", "data", "cache", "trainer"}
_PER_TOKEN_KINDS = ("tagging", "qa", "generation")
_MOVED = {"leondz/wnut_17": "flaitenberger/wnut_17"}
"""Data sets that were scripts, which `datasets` no longer loads."""
_POOLING = "model.method.pooling"
_METRICS = {
    "classification": ("accuracy",),
    "regression": ("pearson", "spearman"),
    "multi_label": ("f1_micro", "f1_macro"),
    "tagging": ("f1",),
    "qa": ("f1", "exact_match"),
    "multiple_choice": ("accuracy",),
}
"""What the runs of formats 1 and 2 reported if they named no metrics."""


def is_run_config(content: Mapping[str, Any]) -> bool:
    """Whether these are all the settings of a run, of any format. Other tools write a `config.yaml` too."""
    return content.keys() >= _WHOLE and isinstance(content["model"], Mapping) and "method" in content["model"]


def upgrade_config(content: Mapping[str, Any]) -> Mapping[str, Any]:
    """Upgrade a config that is a run's whole settings. Any other is returned as it is."""
    return upgrade_settings(content) if is_run_config(content) else content


def upgrade_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a run's settings in the present format. Formats 1 and 2 stored some as `auto`, and those stay so."""
    version = _format_of(settings)
    if version > FORMAT:
        raise MVPError(f"The run has format {version}, newer than this release's {FORMAT}. Upgrade mvp-lightning.")
    upgraded = settings
    for step in range(version, FORMAT):
        upgraded = _STEPS[step](deepcopy(dict(upgraded)))
    return upgraded


def wandb_record(config: Mapping[str, Any], summary: Mapping[str, Any]) -> Content | None:
    """Return the settings, results and any identity of a finished W&B run, or `None` if it is not one of ours.

    Up to format 3, the settings were in the run's config.
    """
    if WANDB_RECORD in summary:
        return json.loads(summary[WANDB_RECORD])
    settings = config.get("settings")
    is_ours = isinstance(settings, Mapping) and is_run_config(settings) and "results" in summary
    return {"settings": settings, "results": summary["results"]} if is_ours else None


def is_unmarked_run(folder: Path) -> bool:
    """Whether a folder is that of a run from before runs marked their folders."""
    if not (config := folder / "config.yaml").is_file():
        return False
    names = {path.name for path in folder.iterdir()} - {config.name}
    with suppress(MVPError):
        has_started = not names or bool(names & {".lock", "checkpoints", "pack"})
        return has_started and is_run_config(configs.read_yaml(config))
    return False


def upgraded_identity(settings: Mapping[str, Any], results: Mapping[str, Any]) -> Content:
    """Return what the files of a run that stored no identity say of it: which settings were `auto`, and its release."""
    return {"auto": _auto_keys(settings), "version": results.get("version", "0.1.0")}


def _auto_keys(settings: Mapping[str, Any]) -> list[str]:
    flat = configs.flatten(upgrade_settings(settings))
    stored, notes = configs.flatten(settings), settings.get("auto", {})
    keys = [key for key, value in notes.items() if stored.get(key) == value]
    keys += [key for key, value in flat.items() if value == "auto" and not key.startswith("trainer.")]
    # These were decided in the same way before they were settings, or before `auto` noted them.
    keys += [key for key in ("data.max_new_tokens", "data.chat_template", "data.text_prefix") if key not in stored]
    if "prompt_scale" not in settings["model"] and flat["method"] not in ("mvp", "prompt"):
        keys.append("model.prompt_scale")
    if "batching" not in settings["data"] and flat["method"] not in ("mvp", "prompt"):
        keys.append("data.batching")
    if "auto" not in settings and not flat["model.fit_head"]:
        keys.append("model.fit_head")
    return sorted(set(keys))


def is_trial_of(folder: Path, stamps: Sequence[Any], pack_digests: Sequence[str]) -> bool:
    """Whether a sweep's trial that stored no identity read this data and these packs. Its folder's name says so."""
    identity = [_trial_settings(configs.read_yaml(folder / "config.yaml")), list(stamps), *pack_digests]
    return folder.name.endswith(xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())[:10])


def _format_of(settings: Mapping[str, Any]) -> int:
    """Before format 4, settings had no number."""
    if "format" in settings:
        return settings["format"]
    if "auto" in settings or "auto_fit_head" in settings["model"]:
        return 3
    return 2 if "fit_head" in settings["model"] else 1


def _from_1(settings: Content) -> Content:
    """Format 1 never fitted a head, and read the first token of any backbone."""
    model = settings["model"]
    model["fit_head"] = False
    if "start" in model["method"]:
        model["method"]["pooling"] = "first"
    return settings


def _from_2(settings: Content) -> Content:
    """Format 3 began to read a sentence encoder's files, and gave `auto` a meaning as a column's name."""
    data, method = settings["data"], settings["model"]["method"]
    data["text_prefix"] = ""
    data["hub"] = _MOVED.get(data["hub"], data["hub"])
    data |= {key: ["auto"] for key in ("text", "label") if data.get(key) == "auto"}
    if method.get("start") == "mask" and method.get("pooling", "") is None:
        # It was an embedding where the benchmark's label words could not be used, as it is now.
        method["pooling"] = "auto" if data["label_words"] == "auto" and data["auto_label_words"] else "first"
    return settings


def _from_3(settings: Content) -> Content:
    """In format 4, `null` means none, a run names its recipe, and only benchmarks have `auto_*` keys."""
    model, data = settings["model"], settings["data"]
    kind = data.get("task")
    pooling = {"pooling": "auto"} if model["method"].get("pooling") == "auto" and "start" in model["method"] else {}
    model["method"] = upgrade_method(model["method"], kind) | pooling
    if (
        model["method"].get("pooling") == "auto"
        and model["method"]["start"] != "mask"
        and not model.get("auto_pooling")
    ):
        model["method"]["pooling"] = "first"
    if model["head_lr"] == "auto":
        model["head_lr"] = None if kind in _PER_TOKEN_KINDS else model.get("auto_head_lr")
    if model["lr"] == "auto":
        model["lr"] = 5e-3
    if model["fit_head"] in ("auto", None) and model.get("auto_fit_head") and kind not in _PER_TOKEN_KINDS:
        model["fit_head"] = True
    _fill(model, {"fit_head": "auto", "prompt_scale": 1.0, "head_variance": 10.0, "int8": False, "quick_scores": False})
    _fill(data, {"task": "classification", "max_length": "auto", "batching": "by_length"})
    if data.get("metrics") in (None, "auto") and data["task"] in _METRICS:
        is_own_classifier = data.get("train") is not None and data["task"] == "classification"
        data["metrics"] = ["accuracy", "f1_macro"] if is_own_classifier else list(_METRICS[data["task"]])
    if data.get("train") is None:
        _fill(data, {"selection_rows": "auto"})
    if kind == "generation":
        _fill(data, {"max_new_tokens": "auto"})
    data["text_prefix"] = data.get("text_prefix") or None
    for name in ("max_new_tokens", "chat_template"):
        data.setdefault(name, None)
    for options, names in ((model, ("auto_head_lr", "auto_fit_head", "auto_pooling")), (data, ("auto_benchmark",))):
        for name in names:
            options.pop(name, None)
    unset: Content = dict.fromkeys(["protocol", "optimizer", "lr_scheduler"])
    unset |= {"tuning": False, "cache": {}, "trainer": {}}
    kept = {key: value for key, value in settings.items() if key not in ("auto", "auto_epochs")}
    return {"format": 4, "method": _recipe(model, data), **unset, **kept}


def _from_4(settings: Content) -> Content:
    """Format 5 added exits at the heads of several depths, and at the embedding layer, and `data.refit`."""
    return settings | {"format": 5}


def _fill(options: Content, meaning_of_null: Content) -> None:
    options |= {name: value for name, value in meaning_of_null.items() if options.get(name) is None}


def _recipe(model: Content, data: Content) -> str | None:
    method = model["method"]
    if method.get("start") == "mask" or (method.get("read_only") and method.get("deep")):
        return "staged" if method.get("exits") else "fast"
    if method["name"] == "classifier" and model["fit_head"] is True and data["label_words"]:
        return "fitted_head"
    if "." not in method["name"]:
        return method["name"]
    return "mvp" if "normalised" in method else None


def _trial_settings(settings: Mapping[str, Any]) -> Content:
    """Return the settings from which formats 1 to 3 made the name of a trial's folder."""
    trainer = ("accelerator", "devices", "num_nodes", "strategy", "logger", "enable_", "log_every")
    placement = ("checkpoint_steps", "cache.", "wandb", "run_dir", "ckpt_path", "auto.")
    placement += tuple(f"trainer.{key}" for key in trainer)  # type: ignore[assignment]
    flat = {key: value for key, value in configs.flatten(settings).items() if not key.startswith(placement)}
    flat.pop("auto", None)
    templates = ("data.template", "data.label_words")
    late = {_POOLING, *templates}
    late |= {
        f"data.{key}" for key in ("max_length", "text_prefix", "selection_rows", "max_new_tokens", "chat_template")
    }
    if not flat.get("model.fit_head"):
        late.add("model.fit_head")
    if flat.get("model.init_from"):
        late.add("model.method.lengths")
    if not flat.get("data.train"):
        late |= {"data.task", "data.metrics"}
    flat |= {key: "auto" for key, value in settings.get("auto", {}).items() if key in late and flat.get(key) == value}
    if hub := flat.get("data.hub"):
        flat["data.hub"] = next((old for old, new in _MOVED.items() if new == hub), hub)
    for key, value in {"data.batching": "by_length", "model.prompt_scale": 1.0}.items():
        if flat.get(key) == value:
            del flat[key]
    if flat.get(_POOLING) != "auto":
        flat.pop("model.auto_pooling", None)
    return {
        key: value
        for key, value in flat.items()
        if value is not None and (value != "auto" or key in templates or not key.startswith(("model.", "data.")))
    }


_STEPS: dict[int, Callable[[Content], Content]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
