"""From a W&B sweep file to its trials."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.stacking import CASE
from mvp_lightning.errors import MVPError

_ARGUMENTS = "${args_json_file}"
_SERVER = "needs the W&B server: run `wandb sweep {path}` and `wandb agent`"
Point = dict[str, Any]


@dataclass
class Grid:
    path: Path
    command: list[str]
    """The flags of `mvp fit` in the file's command."""
    points: list[Point]

    @classmethod
    def read(cls, name: str, overrides: Mapping[str, Sequence[Any]]) -> "Grid":
        """`overrides` replaces the values of some parameters."""
        sweep = configs.read_yaml(path := configs.find(name, "sweeps"))
        if not isinstance(sweep.get("parameters"), dict) or "method" not in sweep:
            raise MVPError(f"{path} is not a sweep file: it needs `method: grid` and `parameters`.")
        if sweep["method"] != "grid" or "early_terminate" in sweep:
            search = "early termination" if sweep["method"] == "grid" else f"a '{sweep['method']}' search"
            raise MVPError(f"{path} asks for {search}, which {_SERVER.format(path=path)}.")
        command = list(map(str, sweep.get("command", ["fit", "--config", _ARGUMENTS])))
        if "fit" not in command or _ARGUMENTS not in command:
            raise MVPError(f"The command in {path} must be `mvp fit ... --config {_ARGUMENTS}`.")
        axes = _axes(path, sweep["parameters"]) | dict(overrides)
        points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        return cls(path, command[command.index("fit") + 1 :], [_opened(point) for point in points])

    def arguments(self, point: Point) -> list[str]:
        """What an agent would pass to `mvp fit`."""
        return [json.dumps(point) if word == _ARGUMENTS else word for word in self.command]


def of_methods(grids: Sequence[Grid], methods: Sequence[str]) -> list[Grid]:
    offered = {str(point["method"]) for grid in grids for point in grid.points if "method" in point}
    if absent := set(methods) - offered:
        known = f"The methods here are {', '.join(sorted(offered))}" if offered else "These grids have no `method` key"
        raise MVPError(f"No trial has the method '{min(absent)}'. {known}.")
    return [replace(grid, points=[point for point in grid.points if point.get("method") in methods]) for grid in grids]


def _opened(point: Point) -> Point:
    return {key: value for key, value in point.items() if key != CASE} | point.get(CASE, {})


def _axes(path: Path, parameters: Mapping[str, Any], prefix: str = "") -> dict[str, Sequence[Any]]:
    axes: dict[str, Sequence[Any]] = {}
    for name, parameter in parameters.items():
        match parameter:
            case {"parameters": dict(nested)}:
                axes |= _axes(path, nested, f"{prefix}{name}.")
            case {"value": value}:
                axes[prefix + name] = [value]
            case {"values": [_, *_] as values}:
                axes[prefix + name] = values
            case {"min": int(low), "max": int(high)} if parameter.get("distribution", "int_uniform") == "int_uniform":
                axes[prefix + name] = range(low, high + 1)
            case _:
                raise MVPError(
                    f"In {path}, '{name}' lists no `value` or `values`. A distribution {_SERVER.format(path=path)}."
                )
    return axes
