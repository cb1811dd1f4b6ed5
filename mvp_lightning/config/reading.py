"""From a stack of configs, or from a run's stored settings, to checked requests."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from mvp_lightning.config import parser
from mvp_lightning.config.backbones import Base, Choice, choose_backbone, is_open, read_base
from mvp_lightning.config.joint import JointRequest, is_joint, named, task_configs, task_settings
from mvp_lightning.config.layers import GATE, GATE_NAME, METHOD, RECIPE, FlagText, dotted
from mvp_lightning.config.options import CacheOptions, ModelOptions, RunOptions, Settings, values_of
from mvp_lightning.config.resolve import epochs
from mvp_lightning.config.rows import describe_rows
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack, Stacked
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.own_file import LABEL_NAMES
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import METHODS, import_plugins
from mvp_lightning.model.method import Method
from mvp_lightning.packs.backbones import lacks_family

FindStart = Callable[[RunOptions, ModelOptions], Base | None]
"""Describes the first of the packs that a run builds on."""


def start_on_disk(run: RunOptions, model: ModelOptions) -> Base | None:
    return read_base(model)


def read_requests(stack: Stack, find_start: FindStart = start_on_disk, with_trainer: bool = True) -> list[Request]:
    """Return one request, or one for each label column of a user's file.

    The rows are described first, since a recipe may depend on their kind of task.
    """
    first = stack.stacked()
    parser.require_known([key for key in stack.keys if not key.startswith((METHOD, RECIPE))], [], first.class_name)
    run, model = parser.parse_options(RunOptions, first.values), parser.parse_options(ModelOptions, first.values)
    import_plugins(filter(None, [run.plugin]))
    given = read_data(first.values)
    if given.tasks is not None:
        return [JointRequest.of([task for _, task in read_tasks(stack, find_start, with_trainer)], run.name)]
    base = find_start(run, model) if model.init_from or is_open(first.values) else None
    described, requests = describe_rows(given, stack.benchmark), []
    for data, file_rows in described:
        stacked, choice = _on_backbone(stack, data, model, base)
        found = {name: value for name, value in values_of(data).items() if value != getattr(given, name)}
        values = stacked.values | choice.settings | {f"data.{name}": value for name, value in found.items()}
        if len(described) > 1:
            values["name"] = "_".join(filter(None, [run.name, data.label_columns[0]]))
        lightning: Settings = {"optimizer": None, "lr_scheduler": None, "trainer": {}}
        if with_trainer:
            lightning = parser.parse_lightning(values, stacked.class_configs, stacked.class_flags)
        request = _request(stacked.recipe, read_method(stacked), values, lightning)
        flags = [key for key, value in values.items() if isinstance(value, FlagText)]
        _require_effect(request, flags, bool(stack.joint_conditions))
        requests.append(replace(request, file_rows=file_rows, backbone_reason=choice.reason))
    return requests


def _on_backbone(stack: Stack, data: DataOptions, model: ModelOptions, base: Base | None) -> tuple[Stacked, Choice]:
    """Choose the backbone, and stack the settings for it. With `on_standard_run`, that run is found later."""
    start = base.method if base and model.init_from else None
    stacked = stack.stacked(conditions_of(data, model, stack), start)
    choice = choose_backbone(stacked.values, data, None if model.on_standard_run else base)
    if base and choice.settings and stack.uses("no_family") and lacks_family(base.backbone):
        stacked = stack.stacked(conditions_of(data, model) | {"no_family"}, start)
    return stacked, choice


def read_tasks(
    stack: Stack, find_start: FindStart = start_on_disk, with_trainer: bool = True
) -> list[tuple[Stack, Request]]:
    """Return the stack and the request of each of `data.tasks`. A file with several label columns is several tasks."""
    given = read_data(stack.unconditional)
    if given.name or given.train is not None:
        raise MVPError(
            "--data.tasks names the rows, so leave out the benchmark and --data.train. "
            "To repeat a run on several tasks, pass the config.yaml of the whole run, and not that of a task."
        )
    stacks = [stack.of_task(config) for config in task_configs(given.tasks or [])]
    conditions = {"tasks"}
    for own in stacks:
        values = own.stacked().values
        parser.require_known([key for key in values if not key.startswith(METHOD)], [], "")
        for data, _ in describe_rows(read_data(values), own.benchmark):
            conditions |= conditions_of(data, parser.parse_options(ModelOptions, values), own)
    for own in stacks:
        own.joint_conditions = conditions
    found = [(own, request) for own in stacks for request in read_requests(own, find_start, with_trainer)]
    tasks = named([request for _, request in found])
    chosen = next((task for task in tasks if task.backbone_reason), None)
    if chosen and all(is_open(own.unconditional) for own in stacks):  # One task's language or pack decides for all.
        tasks = [task.with_values({"model.backbone": chosen.model.backbone}) for task in tasks]
        tasks[0] = replace(tasks[0], backbone_reason=f"for {chosen.name}: {chosen.backbone_reason}")
    if all(task.trainer.get("max_epochs") == AUTO for task in tasks):  # The largest task sets an epoch's length.
        fewest = min(epochs(task) or 0 for task in tasks)
        tasks = [replace(task, trainer=task.trainer | {"max_epochs": fewest}) for task in tasks]
    return [(own, task) for (own, _), task in zip(found, tasks, strict=True)]


def stored_request(settings: Mapping[str, Any]) -> Request:
    """Return the request that `Request.settings` stored. This reads no rows and imports no class of a user's."""
    if is_joint(settings):
        return JointRequest.of([stored_request(task) for task in task_settings(settings)], settings["name"])
    lightning = {key: settings[key] for key in ("optimizer", "lr_scheduler")}
    lightning["trainer"] = parser.without_defaults(settings["trainer"])
    return _request(settings["method"], dict(settings["model"]["method"]), dotted(settings), lightning)


def read_data(values: Mapping[str, Any]) -> DataOptions:
    return parser.parse_options(DataOptions, values)


def read_method(stacked: Stacked) -> Settings:
    """Return the method's name and all its options."""
    name, values = stacked.class_name, stacked.values
    taken = [option.dest for option in parser.method_options(name, str(values.get(GATE_NAME) or "attention"))]
    of_recipe = {key for key in stacked.blocks[0].settings if key.startswith(METHOD)} - stacked.stated.keys()
    if name not in METHODS and (lacking := sorted(of_recipe - {*taken})):
        # A subclass that dropped the options of the fast recipe would train another recipe than the one named.
        if stacked.recipe not in METHODS:
            raise MVPError(
                f"The method '{name}' does not take {lacking[0]}. To keep its parent's options, give its constructor "
                "`**options`, and pass them to `super().__init__`."
            )
        values = {key: value for key, value in values.items() if key not in lacking}
    parser.require_known(values, taken, stacked.recipe if name in METHODS and stacked.recipe else name)
    return parser.parse_method(name, {key: value for key, value in values.items() if key != GATE or value})


def conditions_of(data: DataOptions, model: ModelOptions, stack: Stack | None = None) -> set[str]:
    """Return the conditions of `when` that hold for a run whose rows are described.

    The backbone's config is read only if the `stack` depends on it.
    """
    kind = data.task_class
    facts = {
        kind.kind: True,
        "per_token": kind.per_token,
        "pairs": len(data.inputs.fields) == 2 and kind.list_slot is None,
        "template": bool(data.template or data.label_words),
        "label_names": data.train == LABEL_NAMES,
        "no_family": stack is not None and stack.needs_family and lacks_family(model.backbone),
        "init_from": bool(model.init_from),
        "tasks": bool(data.tasks),
    }
    return {condition for condition, holds in facts.items() if holds}


def _request(recipe: str | None, method: Settings, values: Settings, lightning: Settings) -> Request:
    return Request(
        recipe=recipe,
        run=parser.parse_options(RunOptions, values),
        model=parser.parse_options(ModelOptions, values),
        method=method,
        data=read_data(values),
        cache=parser.parse_options(CacheOptions, values),
        **lightning,
    )


class Need(NamedTuple):
    """What a run must have for a setting to take effect."""

    description: str
    is_met: bool
    is_neutral: bool = False
    """Whether the setting's value asks for nothing, as its default does. A flag may always give such a value."""


def unmet_needs(request: Request, is_task: bool = False) -> dict[str, Need]:
    """Return the settings that have no effect in this run, or in this one of a run's several tasks."""
    model, method, data = request.model, request.method, request.data
    trains, fits_head = METHODS.get(method["name"], Method).trains, model.fit_head is not False
    has_prompts, has_tasks = "lengths" in method or "length" in method, is_task or bool(data.tasks)
    needs = {
        "model.lr": Need("a method that trains", trains, model.lr == ModelOptions.lr),
        "model.head_lr": Need("a method that trains", trains, model.head_lr is None),
        "model.prompt_scale": Need("prompts", has_prompts, model.prompt_scale in (1, AUTO)),
        "model.method.max_disagreement": Need(
            "exits, as method/depths and method/staged have",
            bool(method.get("exits")),
            method.get("max_disagreement") == 0.01,
        ),
        "model.head_variance": Need("--model.fit_head", fits_head, model.head_variance == ModelOptions.head_variance),
        "model.name_norm": Need("--model.fit_head", fits_head, model.name_norm is None),
        "model.warmup": Need("the default scheduler", not request.lr_scheduler, model.warmup == ModelOptions.warmup),
        "data.task_sampling": Need("--data.tasks", has_tasks, data.task_sampling == DataOptions.task_sampling),
        "data.splits": Need("a benchmark", data.train is None or data.splits in ([], ["validation"])),
    }
    return {key: need for key, need in needs.items() if not need.is_met}


def _require_effect(request: Request, flags: list[str], is_task: bool) -> None:
    """Refuse a flag that would be ignored. A config's settings pass, since a sweep gives them to several methods."""
    for flag, need in unmet_needs(request, is_task).items():
        if flag in flags and not need.is_neutral:
            raise MVPError(f"--{flag} would have no effect, since it needs {need.description}. Leave it out.")
