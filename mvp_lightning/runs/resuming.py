"""A run goes on with the settings that it stored. Only what the user states again is compared with them."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mvp_lightning import __version__
from mvp_lightning.config.backbones import Base, is_open
from mvp_lightning.config.identity import Identity, differences, identify
from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.layers import CLASS_KEYS, GATE_NAME, TASKS, dotted
from mvp_lightning.config.options import Settings
from mvp_lightning.config.parser import parse_lightning
from mvp_lightning.config.reading import conditions_of, read_data, read_requests, read_tasks, stored_request
from mvp_lightning.config.recipes import recipe_of_pack
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack, Stacked
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.checkpoints import KEY
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.packs.artifacts import artifacts_among
from mvp_lightning.runs import references
from mvp_lightning.runs.provenance import pack_digests, plugin_digests
from mvp_lightning.runs.records import complete_identity
from mvp_lightning.runs.run_dir import runs_root
from mvp_lightning.training.checkpoints import modules_named, read_checkpoint

_FREE_TO_CHANGE = (
    *("trainer.", "name", "tuning", "plugin", "model.backbone", "model.quick_scores", "model.num_beams"),
    *("data.validation_sheet", "data.micro_batch_size", "data.eval_rows", "data.splits"),
)
"""The prefixes of the result settings that may change when a run goes on. The backbone's fingerprint is checked."""


class StoredRun(NamedTuple):
    request: Request
    identity: Identity


def stored_in_checkpoint(path: Path) -> StoredRun:
    metadata = read_checkpoint(path)[KEY]
    request = stored_request(metadata["settings"])
    identity = metadata.get("identity")  # A checkpoint of a user's own `Trainer` has none.
    return StoredRun(request, complete_identity(request, identity) if identity else identify(request, ()))


def continued(stored: StoredRun, stack: Stack, column: Request | None = None) -> tuple[Request, list[str]]:
    """Put what the stack states over the stored settings, and refuse what would make it another run.

    Args:
        stored: The run to go on with.
        stack: The command's configs and flags.
        column: The request for this run's label column, where the command has several.

    Returns:
        The request, and a phrase for each result setting that it changes.
    """
    before = stored.request
    if isinstance(before, JointRequest):
        tasks = [continued(*task) for task in _tasks(before, stored.identity, stack)]
        phrases = [phrase for _, own in tasks for phrase in own]
        return before.with_tasks([request for request, _ in tasks]), phrases
    stacked = stack.stacked(conditions_of(before.data, before.model, stack), before.method)
    _require_named_modules(before, stacked)
    _require_same_method(before, stacked)
    stated = _without_references(stacked.stated)
    if stated.get("plugin") in modules_named(before.settings()) - {before.run.plugin}:
        del stated["plugin"]  # It only allows the import of a stored class, and changes no setting.
    if column:
        stated |= {"data.label": column.data.label, "name": column.run.name}
    plain = {key: value for key, value in stated.items() if not key.startswith(CLASS_KEYS)}
    # Like a pack, a stored run causes no import: the command must name its callbacks and its plugin again.
    trainer = {name: value for name, value in before.trainer.items() if "class_path" not in json.dumps(value)}
    settings = dotted(replace(before, trainer=trainer).settings() | {"plugin": None}) | plain
    merged = Stack(settings, *stacked.class_configs, flags=stacked.class_flags)
    merged.joint_conditions = stack.joint_conditions
    request, *others = read_requests(merged, lambda run, model: None)
    if others:
        raise MVPError("Several label columns make several runs. Continue them all with --ckpt_path last.")

    named = (*stated, *(key for key in CLASS_KEYS if any(flag.startswith(f"--{key}") for flag in stacked.class_flags)))
    changed = differences(before, stored.identity.auto, request)
    changes = {key: values for key, values in changed.items() if any(_is_within(key, name) for name in named)}
    if refused := [_phrase(key, *values) for key, values in changes.items() if not key.startswith(_FREE_TO_CHANGE)]:
        raise MVPError(f"That run has other settings: its {refused[0]}. To train with these, choose a new --run_dir.")
    return request, [_phrase(key, *values) for key, values in changes.items() if key != "model.backbone"]


def unstated_changes(stored: StoredRun, stack: Stack, column: Request | None = None) -> list[str]:
    """Say how else a finished run differs from the one that the command would train now.

    A flag may have been left out, or a pack or a plugin changed. Defaults are compared only within one release.
    """
    before, identity = stored
    if isinstance(before, JointRequest):
        return [phrase for task in _tasks(before, identity, stack) for phrase in unstated_changes(*task)]
    if not (stack.unconditional.get("data.name") or stack.unconditional.get("data.train")):
        return []
    asked = column or read_requests(stack, lambda run, model: Base.of_request(before) if model.packs else None)[0]
    request = references.on_finished_runs(asked, runs_root())
    changed = differences(before, identity.auto, request) if identity.version == __version__ else {}
    if not is_open(stack.unconditional):
        changed.pop("model.backbone", None)
    phrases = [_phrase(key, *values) for key, values in changed.items()]
    if identity.builds_on and not set(pack_digests(request.model.packs)) <= set(identity.builds_on):
        phrases.append("starting pack or one of its sources has been trained again since")
    plugins = plugin_digests(request)
    edited = [module for module, digest in identity.plugins.items() if plugins.get(module, digest) != digest]
    return phrases + [f"module '{module}' has changed since" for module in edited]


def _tasks(before: JointRequest, identity: Identity, stack: Stack) -> list[tuple[StoredRun, Stack, Request | None]]:
    """Return the arguments of `continued` for each task of a run on several."""
    stored = [StoredRun(task, identity.tasks[task.name]) for task in before.tasks]
    if stack.unconditional.get(TASKS) is None:
        return [(task, stack.of_task({}), None) for task in stored]
    asked = read_tasks(stack, lambda run, model: Base.of_request(before) if model.packs else None)
    if (names := [request.name for _, request in asked]) != before.data.tasks:
        phrase = _phrase(TASKS, before.data.tasks, names)
        raise MVPError(f"That run has other settings: its {phrase}. Choose a new --run_dir.")
    return [(task, *own) for task, own in zip(stored, asked, strict=True)]


def _require_named_modules(before: Request, stacked: Stacked) -> None:
    method = {"name": stacked.class_name, "gate": {"name": str(stacked.values.get(GATE_NAME, ""))}}
    named = {"model": {"method": method}, **parse_lightning({}, stacked.class_configs, stacked.class_flags)}
    named["data"] = {"metrics": read_data({"data.metrics": stacked.values.get("data.metrics", [])}).metrics}
    needed = modules_named(before.settings()) - modules_named(named)
    if unnamed := needed - {stacked.values.get("plugin")}:
        # --plugin takes one module.
        cure = f"--plugin {min(needed)}" if len(needed) == 1 else "the run's config.yaml as --config"
        raise MVPError(f"The checkpoint needs the module '{min(unnamed)}'. If you trust it, add {cure}.")


def _require_same_method(before: Request, stacked: Stacked) -> None:
    name = before.method["name"]
    is_same_recipe = name not in METHODS or stacked.recipe in (before.recipe, recipe_of_pack(before.method))
    if stacked.is_named and not (stacked.class_name == name and is_same_recipe):
        theirs, ours = (before.recipe, stacked.recipe) if stacked.class_name == name else (name, stacked.class_name)
        raise MVPError(f"That run has other settings: its {_phrase('method', theirs, ours)}. Choose a new --run_dir.")


def _without_references(stated: Settings) -> Settings:
    """A run stores the folders and versions that its references led to, so those are not compared again."""
    followed = [key for key in ("model.init_from", "model.sources") if _has_reference(stated.get(key))]
    if str(stated.get("model.on_standard_run")).lower() == "true":
        followed += ["model.on_standard_run", "model.backbone"]
    return {key: value for key, value in stated.items() if key not in followed}


def _has_reference(packs: Any) -> bool:
    """Whether a flag's text or a list names a run or an artifact."""
    return references.PREFIX in str(packs) or bool(artifacts_among(re.split(r"""[\s,'"\[\]]+""", str(packs))))


def _is_within(key: str, name: str) -> bool:
    """Whether one of two dotted keys is the other, or a part of it."""
    return f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.")


def _phrase(key: str, stored: Any, requested: Any) -> str:
    return f"{key} is {stored!r}, not {requested!r}"
