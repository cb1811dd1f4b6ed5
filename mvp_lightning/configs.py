"""Finding and reading config files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Literal

import yaml

from mvp_lightning.errors import MVPError, first_line

AUTO: Final = "auto"
"""The value of a setting that follows from the rows, the backbone or a starting pack."""
Auto = Literal["auto"]
_PACKAGE = Path(__file__).parent
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def shipped(folder: str) -> Path:
    """Find the folder `configs`, `sweeps` or `slurm`: inside an installed package, or beside it in a checkout."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def find(name: str, folder: str = "configs") -> Path:
    """Find a file by its path, or a shipped one by its name, with or without its folder and `.yaml`."""
    root = shipped(folder)
    for path in (Path(name), root / f"{name.removeprefix(f'{folder}/').removesuffix('.yaml')}.yaml"):
        if path.is_file():
            return path
    names = sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.yaml"))
    raise MVPError(f"There is no file '{name}'. The shipped {folder} are: {', '.join(names)}.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.suffix == ".json" else yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else first_line(error)
        raise MVPError(f"Cannot read {path}: {cause}.") from error
    if not isinstance(content, dict | None):
        raise MVPError(f"Cannot read {path}: it must hold keys and their values.")
    return content or {}


def benchmark(name: str | None) -> dict[str, Any]:
    """The `data` settings of the shipped config of this name, if there is one."""
    paths = [path for path in shipped("configs").glob("*.yaml") if path.stem == name]
    return read_yaml(paths[0]).get("data", {}) if paths else {}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested keys into dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
