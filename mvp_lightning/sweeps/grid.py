"""W&B sweep files, and the grids of settings that they describe."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.layers import CASE, NAME, RECIPE, dotted
from mvp_lightning.errors import MVPError

_ARGUMENTS = "${args_json_file}"
_METHODS = ("grid", "random", "bayes")
Point = dict[str, Any]


@dataclass
class SweepFile:
    """What a W&B sweep file asks for."""

    path: Path
    method: str
    command: list[str]
    """The flags of `mvp fit` in the file's command."""
    parameters: dict[str, dict[str, Any]]
    """The values or the distribution of each parameter, by dotted key."""
    metric: dict[str, Any]
    early_terminate: dict[str, Any]
    run_cap: int | None

    @classmethod
    def read(cls, name: str, overrides: Mapping[str, Sequence[Any]]) -> "SweepFile":
        """`overrides` replaces the values of some parameters."""
        sweep = configs.read_yaml(path := configs.find(name, "sweeps"))
        if not isinstance(sweep.get("parameters"), dict) or sweep.get("method") not in _METHODS:
            raise MVPError(f"{path} is not a sweep file: it needs `parameters`, and grid, random or bayes as `method`.")
        command = list(map(str, sweep.get("command", ["fit", "--config", _ARGUMENTS])))
        if "fit" not in command or _ARGUMENTS not in command:
            raise MVPError(f"The command in {path} must be `mvp fit ... --config {_ARGUMENTS}`.")
        metric, stopping, cap = sweep.get("metric") or {}, sweep.get("early_terminate") or {}, sweep.get("run_cap")
        if not isinstance(metric, dict) or not isinstance(stopping, dict):
            raise MVPError(f"In {path}, `metric` and `early_terminate` must hold keys and their values.")
        if cap is not None and (not isinstance(cap, int) or cap < 1):
            raise MVPError(f"In {path}, `run_cap` must be a whole number of at least 1, not {cap!r}.")
        parameters = _flattened(path, sweep["parameters"])
        for key, values in overrides.items():
            parameters[key] = {"value": values[0]} if len(values) == 1 else {"values": list(values)}
        return cls(path, sweep["method"], command[command.index("fit") + 1 :], parameters, metric, stopping, cap)

    @property
    def is_search(self) -> bool:
        """Whether its trials must be suggested one by one, or watched while they run."""
        return self.method != "grid" or bool(self.early_terminate)

    def combinations(self) -> list[Point]:
        """Every combination of the parameters' values, up to the cap."""
        axes = [_values(self.path, key, parameter) for key, parameter in self.parameters.items()]
        return [dict(zip(self.parameters, values, strict=True)) for values in islice(product(*axes), self.run_cap)]

    def grid(self) -> "Grid":
        return Grid.of(self, self.combinations())


@dataclass
class Grid:
    """Some points of a sweep file, each with the keys of its `case` among the others."""

    path: Path
    command: list[str]
    points: list[Point]

    @classmethod
    def of(cls, file: SweepFile, points: Sequence[Point]) -> "Grid":
        return cls(file.path, file.command, [_opened(point) for point in points])

    @classmethod
    def read(cls, name: str, overrides: Mapping[str, Sequence[Any]]) -> "Grid":
        return SweepFile.read(name, overrides).grid()

    def arguments(self, point: Point) -> list[str]:
        """What an agent would pass to `mvp fit`."""
        return [json.dumps(point) if word == _ARGUMENTS else word for word in self.command]


def of_methods(grids: Sequence[Grid], methods: Sequence[str]) -> list[Grid]:
    offered = {name for grid in grids for point in grid.points for name in _method_names(point)}
    if absent := set(methods) - offered:
        known = f"The methods here are {', '.join(sorted(offered))}" if offered else "These grids name no method"
        raise MVPError(f"No trial has the method '{min(absent)}'. {known}.")
    return [
        replace(grid, points=[point for point in grid.points if _method_names(point) & set(methods)]) for grid in grids
    ]


def _method_names(point: Point) -> set[str]:
    """Return what `method` and `model.method` name. A user's class may stand beside the recipe that it takes."""
    settings = dotted(point)
    return {str(settings[key]) for key in (RECIPE, NAME) if key in settings}


def _opened(point: Point) -> Point:
    return {key: value for key, value in point.items() if key != CASE} | point.get(CASE, {})


def _flattened(path: Path, parameters: Mapping[str, Any], prefix: str = "") -> dict[str, dict[str, Any]]:
    flat: dict[str, dict[str, Any]] = {}
    for name, parameter in parameters.items():
        match parameter:
            case {"parameters": dict(nested)}:
                flat |= _flattened(path, nested, f"{prefix}{name}.")
            case dict():
                flat[f"{prefix}{name}"] = parameter
            case _:
                raise MVPError(f"In {path}, '{name}' lists no `value` or `values`.")
    return flat


def _values(path: Path, key: str, parameter: Mapping[str, Any]) -> Sequence[Any]:
    match parameter:
        case {"value": value}:
            return [value]
        case {"values": [_, *_] as values}:
            return values
        case {"min": int(low), "max": int(high)} if parameter.get("distribution", "int_uniform") == "int_uniform":
            return range(low, high + 1)
    raise MVPError(
        f"In {path}, '{key}' lists no `value` or `values`. A distribution needs `method: random` or `bayes`."
    )
