"""The settings of a run on several tasks. Each task has a request of its own, and they agree on what is shared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from mvp_lightning import configs
from mvp_lightning.atomic import folder_names
from mvp_lightning.config.layers import METHOD, TASKS, dotted
from mvp_lightning.config.options import Settings, values_of
from mvp_lightning.config.spec import Request
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError, nearest

SHARED = {
    "model": (
        *("backbone", "lr", "prompt_scale", "weight_decay", "warmup", "dropout", "int8", "method"),
        *("init_from", "start_from_head", "on_standard_run", "quick_scores", "activation_checkpointing"),
    ),
    "data": ("task_sampling", "batch_size", "micro_batch_size"),
}
"""The settings of these groups that all tasks share. Each task has its own value of the others."""
OWN_METHOD_OPTIONS = ("pooling",)
_RUN_FOLDERS = ("checkpoints", "logs", "wandb", "wandb_id", "pack")


@dataclass(frozen=True, kw_only=True)
class JointRequest(Request):
    """A run on several tasks. Its own `model` and `method` are the first task's, and its `data` describes no rows."""

    tasks: tuple[Request, ...]

    @classmethod
    def of(cls, tasks: Sequence[Request], name: str | None = None) -> Self:
        """Join the tasks' requests, and refuse those that cannot be trained together."""
        first, names = tasks[0], [task.name for task in tasks]
        for task in tasks:
            _require_trainable_with(first, task)
        shared = {key: getattr(first.data, key) for key in SHARED["data"]}
        data = DataOptions(name="+".join(names), tasks=list(names), **shared)
        own: Settings = {"run": replace(first.run, name=name), "data": data}
        return cls(**values_of(first) | own, tasks=tuple(tasks))

    @property
    def parts(self) -> Sequence[Request]:
        return self.tasks

    @property
    def listed(self) -> dict[str, Request]:
        """Each task's request as its own folder records it: `data.tasks` lists all that it was trained with."""
        return {task.name: replace(task, data=replace(task.data, tasks=self.data.tasks)) for task in self.tasks}

    def settings(self) -> Settings:
        """Return the shared settings, with each task's own under its name in `data.tasks`."""
        shared, _ = _divided(self.tasks[0])
        shared["data"]["tasks"] = {task.name: _divided(task)[1] for task in self.tasks}
        return shared | {"name": self.run.name}

    def with_values(self, values: Settings) -> "JointRequest":
        return self.with_tasks([task.with_values(values) for task in self.tasks])

    def with_trainer(self, trainer: Settings) -> "JointRequest":
        return self.with_tasks([task.with_trainer(trainer) for task in self.tasks])

    def with_tasks(self, tasks: Sequence[Request]) -> "JointRequest":
        return JointRequest.of(tasks, self.run.name)


def is_joint(settings: Mapping[str, Any]) -> bool:
    """Whether stored settings are those of a run on several tasks. Those of one of its tasks only list the names."""
    return isinstance(settings["data"].get("tasks"), Mapping)


def task_settings(settings: Mapping[str, Any]) -> list[Settings]:
    """Return each task's whole settings, from what `JointRequest.settings` stored."""
    tasks = []
    for name, own in settings["data"]["tasks"].items():
        method = settings["model"]["method"] | own["model"].get("method", {})
        model, data = settings["model"] | own["model"] | {"method": method}, settings["data"] | own["data"]
        tasks.append({**settings, "name": name, "model": model, "data": data | {"tasks": None}})
    return tasks


def task_configs(tasks: Sequence[str] | Mapping[str, Any]) -> list[Settings]:
    """Turn the value of `data.tasks` into a config for each task."""
    if not isinstance(tasks, Mapping):
        return [_config_of(source) | {"name": None} for source in tasks]
    found = []
    for name, entry in tasks.items():
        config = dotted(entry or {}) if isinstance(entry, Mapping | None) else _config_of(entry)
        if not config.keys() & {"benchmark", "extends", "data.name", "data.train"}:
            config = _config_of(name) | config
        if TASKS in config:
            raise MVPError(f"The task '{name}' cannot have --data.tasks of its own.")
        found.append(config | {"name": name})
    return found


def named(tasks: Sequence[Request]) -> list[Request]:
    """Give each task a name that can also be that of its folder."""
    names = [task.name for task in tasks]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise MVPError(
            f"Two tasks are called '{repeated[0]}'. Name each, as in --data.tasks '{{first: a.csv, second: b.csv}}'."
        )
    if len(tasks) < 2:
        raise MVPError("--data.tasks needs at least two tasks. For one, use --config BENCHMARK or --data.train FILE.")
    folders = folder_names([*_RUN_FOLDERS, *names])[len(_RUN_FOLDERS) :]
    return [replace(task, run=replace(task.run, name=name)) for task, name in zip(tasks, folders, strict=True)]


def is_shared(key: str) -> bool:
    """Whether all tasks must have the same value for a dotted key."""
    group, _, rest = key.partition(".")
    if key.removeprefix(f"{METHOD}.") in OWN_METHOD_OPTIONS or key == "name":
        return False
    return group not in SHARED or rest.partition(".")[0] in SHARED[group]


def joint_key(task: str, key: str) -> str:
    """Return the dotted key under which the whole run's settings hold one of a task's."""
    return key if is_shared(key) else f"{TASKS}.{task}.{key}"


def _config_of(source: Any) -> Settings:
    """Tell a benchmark's config from a user's rows."""
    if isinstance(source, str) and (configs.benchmark(source) or source.endswith(".yaml")):
        return {"benchmark": source}
    if isinstance(source, str) and not (set(source) & set("./\\") or Path(source).exists()):
        near = nearest(source, [path.stem for path in configs.shipped("configs").glob("*.yaml")])
        cure = f"Did you mean '{near}'?" if near else "Name a shipped benchmark, a config or a file."
        raise MVPError(f"In --data.tasks, '{source}' is neither a benchmark nor a file. {cure}")
    return dotted({"data.train": source})


def _divided(task: Request) -> tuple[Settings, Settings]:
    """Return a task's settings in two parts: the shared ones, and its own."""
    shared, own = task.settings(), dict[str, Any]()
    del shared["data"]["tasks"]
    for group, names in SHARED.items():
        own[group] = {name: shared[group].pop(name) for name in list(shared[group]) if name not in names}
    method = shared["model"]["method"]
    if options := {name: method.pop(name) for name in OWN_METHOD_OPTIONS if name in method}:
        own["model"]["method"] = options
    return shared, own


def _require_trainable_with(first: Request, task: Request) -> None:
    if task.data.task_class.generates:
        raise MVPError(f"Generation cannot be trained with other tasks. Leave '{task.name}' out of --data.tasks.")
    if task.data.trains_several_models:
        raise MVPError("--data.folds and --data.refit are for a run on one task. Leave them out, or --data.tasks.")
    theirs, ours = (configs.flatten(_divided(one)[0]) for one in (first, task))
    for key in theirs | ours:
        if is_shared(key) and theirs.get(key) != ours.get(key):
            raise MVPError(
                f"The tasks of a run share {key}, but '{first.name}' has {theirs.get(key)!r} and '{task.name}' has "
                f"{ours.get(key)!r}. Set it for the whole run."
            )
