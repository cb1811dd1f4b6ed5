"""What a run says that it is, so that sweeps and reports need not guess."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from mvp_lightning import __version__, configs
from mvp_lightning.config.backbones import choose_backbone
from mvp_lightning.config.joint import JointRequest, joint_key
from mvp_lightning.config.layers import METHOD, NAME, RECIPE, TASKS
from mvp_lightning.config.options import Settings, values_of
from mvp_lightning.config.parser import GROUPS, TRAINER_DEFAULTS
from mvp_lightning.config.reading import conditions_of, read_data
from mvp_lightning.config.recipes import DEFAULT_RECIPE
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.config.rows import describe_rows
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.config.stacking import Stack
from mvp_lightning.configs import AUTO
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import METHODS, describe

_PLACEMENT = (
    *("format", RECIPE, "checkpoint_steps", "cache.", "wandb", "model.activation_checkpointing"),
    *(
        f"trainer.{key}"
        for key in ("accelerator", "devices", "num_nodes", "strategy", "logger", "enable_", "log_every")
    ),
)
"""The prefixes of the settings that say where and how a run computes and what it logs. They change no result."""
_LOCATIONS = tuple(f"data.{key}" for key in ("train", "validation", "folder", "hub", "dialect_hub"))
"""Rows are known by their contents, so they may move."""
_NAMING = ("seed_everything", "protocol", "tuning", NAME, "data.name", "data.dialect")
"""The settings that an identity holds apart from its overrides."""
_OF_ROWS = tuple(
    f"data.{key}"
    for key in (
        *("sheet", "validation_sheet", "header", "encoding", "task", "metrics", "text", "text_pair", "label", "labels"),
        *("auto_template", "auto_decoder_template", "auto_label_words"),
    )
)
"""The settings that describe a user's own file or benchmark, and so override nothing."""


class Identity(BaseModel):
    """The contents of a run's `identity.json`."""

    model_config = ConfigDict(frozen=True)

    benchmark: str
    """The name of the benchmark, its dialect, or the user's file."""
    method: str
    """The name of a recipe, such as `fast`, or the import path of a user's class."""
    budget: str | None
    seed: int
    overrides: dict[str, Any]
    """By dotted key, each setting that changes results and differs from what those three would give."""
    auto: list[str] = []
    """The settings that were `auto`, and so followed from the backbone, the rows or a starting pack."""
    builds_on: list[str] = []
    """The digests of the packs that the run starts from or mixes in."""
    data: str | None = None
    """A digest of the contents of the rows' files."""
    plugins: dict[str, str] = {}
    """A digest of the source of each of the user's modules that the run imports."""
    version: str
    commit: str | None = None
    """The git commit of the working folder."""
    tasks: dict[str, "Identity"] = {}
    """For a run on several tasks, the identity of each."""


def identify(request: Request, auto: Collection[str], version: str = __version__) -> Identity:
    """Name a run's benchmark, method, budget and overrides. This reads no rows and imports no class of a user's.

    Args:
        request: Its settings.
        auto: The keys of those that were `auto`.
        version: The release that ran it.
    """
    if isinstance(request, JointRequest):
        return joint_identity(request, {name: identify(task, auto, version) for name, task in request.listed.items()})
    name, usual = request.method["name"], _usual_settings(request)
    asked, decided = result_settings(request, auto), result_settings(request)
    apart = _NAMING if _is_shipped_benchmark(request) else _NAMING + _OF_ROWS
    overrides = {
        key: asked.get(key)
        for key in usual | asked
        if key not in apart and usual.get(key) not in (asked.get(key), decided.get(key))
    }
    if name not in METHODS and request.recipe not in (None, *METHODS):
        overrides[RECIPE] = request.recipe
    return Identity(
        benchmark=str(request.data.dialect or request.data.name),
        method=method_name(request),
        budget=request.run.protocol,
        seed=request.run.seed_everything,
        overrides=overrides,
        auto=sorted(auto),
        version=version,
    )


def method_name(request: Request) -> str:
    """Return the name of a run's recipe, such as `fast`, or the import path of a user's class."""
    name = request.method["name"]
    return request.recipe if name in METHODS and request.recipe else name


def joint_identity(request: JointRequest, tasks: Mapping[str, Identity]) -> Identity:
    """Join the tasks' identities. All get the overrides of the whole run, since those of one change the others too."""
    overrides = {}
    for name, task in tasks.items():
        for key, value in task.overrides.items():
            is_common = all(key in other.overrides and other.overrides[key] == value for other in tasks.values())
            if key != "name":
                overrides[key if is_common else f"{TASKS}.{name}.{key}"] = value
    whole = {
        "benchmark": request.data.name,
        "overrides": overrides,
        "auto": sorted({joint_key(name, key) for name, task in tasks.items() for key in task.auto}),
        "builds_on": list(dict.fromkeys(pack for task in tasks.values() for pack in task.builds_on)),
        "tasks": {name: task.model_copy(update={"overrides": overrides}) for name, task in tasks.items()},
    }
    return next(iter(tasks.values())).model_copy(update=whole)


def result_settings(request: Request, auto: Collection[str] = ()) -> Settings:
    """Return the settings that decide a run's results, by dotted key. Those named in `auto` are given as `auto`."""
    return {key: AUTO if key in auto else value for key, value in _of_results(request.settings()).items()}


def differences(stored: Request, auto: Collection[str], request: Request) -> dict[str, tuple[Any, Any]]:
    """Return the stored and the requested value of each result setting in which a run is not what is asked for.

    Args:
        stored: The run's settings.
        auto: The keys of those that were `auto`. They answer a request for `auto`, and one for their value.
        request: What is asked for.
    """
    old, new = result_settings(stored), result_settings(request)
    differing = [
        key for key in old | new if old.get(key) != new.get(key) and not (new.get(key) == AUTO and key in auto)
    ]
    return {key: (old.get(key), new.get(key)) for key in differing}


def keys_as_auto(request: Request, spec: RunSpec, facts: Facts) -> list[str]:
    """Return the keys that were `auto`, or that state the value which the recipe's `auto` would have become."""
    keys, decided = set(request.auto_keys), result_settings(spec)
    for key, usual in _usual_settings(request).items():
        if usual != AUTO or key in keys or key in _OF_ROWS or key not in decided:
            continue
        with suppress(MVPError):
            as_auto = resolve(request.with_values({key: AUTO}), facts)
            if result_settings(as_auto)[key] == decided[key]:
                keys.add(key)
    return sorted(keys)


def _usual_settings(request: Request) -> Settings:
    """Return the result settings that the request's benchmark, recipe and budget would give with nothing else."""
    data = request.data
    rows = "custom" if data.train is not None else data.dialect or data.name
    paths = (configs.shipped("configs") / f"{name}.yaml" for name in (rows, f"budget/{request.run.protocol}"))
    return _stacked(tuple(filter(Path.is_file, paths)), request.recipe, frozenset(conditions_of(data, request.model)))


@cache
def _stacked(paths: tuple[Path, ...], recipe: str | None, conditions: frozenset[str]) -> Settings:
    stacked = Stack(*paths, {RECIPE: recipe or DEFAULT_RECIPE}).stacked(conditions)
    defaults = {prefix + name: value for prefix, cls in GROUPS.items() for name, value in values_of(cls()).items()}
    defaults |= {f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()}
    if recipe:
        defaults |= configs.flatten({METHOD: describe(METHODS[stacked.class_name]())})
    [(data, _)] = describe_rows(read_data(stacked.values), {})
    chosen = choose_backbone(stacked.values, data, None).settings
    return _of_results(defaults | stacked.values | chosen | {"data": values_of(data)})


def _is_shipped_benchmark(request: Request) -> bool:
    return request.data.train is None and bool(configs.benchmark(request.data.name))


def _of_results(settings: Settings) -> Settings:
    flat = configs.flatten(settings)
    return {
        key: value for key, value in flat.items() if not key.startswith(_PLACEMENT) and not key.endswith(_LOCATIONS)
    }
