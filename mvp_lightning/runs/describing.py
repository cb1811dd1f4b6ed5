"""How a run appears in an experiment tracker: its hyperparameters, its name, its group and its tags."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from mvp_lightning import configs
from mvp_lightning.config.identity import Identity, result_settings
from mvp_lightning.config.joint import JointRequest, joint_key
from mvp_lightning.config.layers import TASKS
from mvp_lightning.config.options import Settings
from mvp_lightning.config.reading import unmet_needs
from mvp_lightning.config.resolve import draft_method
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.runs.provenance import digest
from mvp_lightning.runs.references import across_seeds

MAX_GROUP, MAX_TAG = 100, 64
"""The most characters. The second is W&B's limit."""
_MAPPINGS = ("model.class_weight", "data.dialect_columns")
"""The settings whose keys are a user's words, which a tracker may not take as names."""
_NEVER_SHOWN = ("protocol", "data.auto_", "model.on_standard_run")
_OF_TRAINING = (
    *("trainer.", "optimizer", "lr_scheduler", "data.batching", "data.train_rows", "data.selection_rows"),
    *(f"model.{key}" for key in ("lr", "head_lr", "weight_decay", "warmup", "dropout", "fit_head")),
)
_OF_A_HEAD = ("model.head_lr", "model.fit_head", "model.start_from_head", "model.method.separate_heads")
_OF_A_MIXTURE = tuple(f"model.method.{key}" for key in ("gate", "gamma", "beta", "normalised", "separate_heads"))


class Naming(NamedTuple):
    """The arguments of `wandb.init` by which a run is found among others."""

    name: str
    group: str
    """The same for runs that differ only in their seed."""
    job_type: str
    tags: list[str]


def hyperparameters(spec: Request, identity: Identity) -> Settings:
    """Return the settings that bear on a run's results, by the names of their flags. Those that are unset stay out."""
    if isinstance(spec, JointRequest):
        tasks = {name: hyperparameters(task, identity) for name, task in spec.listed.items()}
        own = {joint_key(name, key): value for name in tasks for key, value in tasks[name].items() if key != TASKS}
        return own | {TASKS: spec.data.tasks}
    method = draft_method(spec.method)
    unused = [*_NEVER_SHOWN, *unmet_needs(spec)]
    if not method.trains:
        unused += _OF_TRAINING
    if spec.data.task_class.generates:
        unused += _OF_A_HEAD
    if spec.method["name"] == "mvp" and len(spec.method["lengths"]) == 1:
        unused += _OF_A_MIXTURE
    data, model = spec.settings()["data"], spec.model
    settings = {"benchmark": identity.benchmark, "method": identity.method, "budget": identity.budget}
    settings |= {f"data.{key}": data[key] for key in ("train", "validation", "folder", "hub", "dialect_hub")}
    settings |= {key: value for key, value in result_settings(spec).items() if not key.startswith(_MAPPINGS)}
    for key, value in zip(_MAPPINGS, (model.class_weight, data["dialect_columns"]), strict=True):
        settings[key] = _as_text(value) if value else None
    return {
        key: value
        for key, value in settings.items()
        if value not in (None, [], {}) and not key.startswith(tuple(unused))
    }


def naming(spec: RunSpec, identity: Identity) -> Naming:
    """Name a run as in `sst2-lora-cpu-lr=0.001-seed0`. Overrides that are too long to show give a digest."""
    overrides = configs.flatten({key: value for key, value in identity.overrides.items() if key not in ("name", TASKS)})
    words = [identity.benchmark, spec.run.name, _last_part(identity.method), identity.budget]
    if spec.data.train is not None and not spec.run.name:
        words.insert(1, "+".join(spec.data.label_columns))
    group, hidden = "-".join(filter(None, words))[: MAX_GROUP // 2], {}
    for key, value in sorted(overrides.items(), key=lambda item: (not item[0].startswith("model."), item[0])):
        text = _as_text(across_seeds(value))
        word = f"{key.rpartition('.')[2]}={text}"
        if re.fullmatch(r"[\w.,=+\[\]-]{1,30}", word) and len(group + word) < MAX_GROUP - 10:
            group += f"-{word}"
        else:
            hidden[key] = text
    if hidden:
        group += f"-{digest(hidden)[:6]}"
    job_type = "tune" if spec.run.tuning else "train" if draft_method(spec.method).trains else "evaluate"
    backbone = Path(across_seeds(spec.model.backbone)).name
    kinds = dict.fromkeys(task.data.task for task in spec.parts)
    tags = [identity.benchmark, _last_part(identity.method), identity.budget, *kinds, backbone]
    return Naming(f"{group}-seed{identity.seed}", group, job_type, [tag[:MAX_TAG] for tag in tags if tag])


def artifact_of(spec: RunSpec, identity: Identity) -> str:
    """Return the name of the artifact whose versions are the packs of this run's task."""
    task = identity.benchmark
    if spec.data.train is not None:
        task += "-" + "+".join(spec.data.label_columns)
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", task)[:MAX_GROUP]
    return f"pack-{plain}" if plain == task else f"pack-{plain}-{digest(task)[:6]}"


def _last_part(method: str) -> str:
    return method.rpartition(".")[2]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
