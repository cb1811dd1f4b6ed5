"""What a run depends on besides its settings: its data, other packs, and the user's code."""

import ast
import json
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import xxhash

from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.spec import Request
from mvp_lightning.data.own_file import IN_MEMORY, InMemory
from mvp_lightning.data.sources import stamps
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import modules_needed
from mvp_lightning.model.descriptions import split_name
from mvp_lightning.packs.places import find_packs, from_argument

_OURS = ("mvp_lightning", "torch", "lightning")
"""Packages whose classes a config may name, and which are no plugins."""


def digest(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def data_digest(request: Request) -> str | None:
    """Return a digest of the contents of the files that the run reads, or `None` for rows in memory."""
    if isinstance(request, JointRequest):
        digests = [data_digest(task) for task in request.tasks]
        return digest(digests) if all(digests) else None
    sources = (request.data.train, request.data.validation)
    is_in_memory = any(isinstance(source, InMemory) or source == IN_MEMORY for source in sources)
    return None if is_in_memory else digest(stamps(request.data))


def pack_digests(places: list[str]) -> list[str]:
    """Return the digests of the weights of those of these packs that exist."""
    digests = []
    for place in places:
        with suppress(MVPError):
            digests += [found.manifest.weights_digest for found in find_packs([from_argument(place)]).values()]
    return digests


def plugin_digests(request: Request) -> dict[str, str]:
    """Return a digest of the source of each user's module that the settings name, and of those that it imports."""
    classes = [path for path in _class_paths(request.settings()) if path.partition(".")[0] not in _OURS]
    waiting = [*modules_needed(request.method), *(path.rpartition(".")[0] for path in classes), request.run.plugin]
    metrics = [split_name(name)[0] for task in request.parts for name in task.data.metrics]
    waiting += [module for module in metrics if module.partition(".")[0] not in ("", "torchmetrics")]
    named, digests = set(waiting), dict[str, str]()
    while waiting:
        module = waiting.pop()
        file = _source_file(module) if module and module not in digests else None
        if module and file and (module in named or not _is_installed(file)):
            digests[module] = xxhash.xxh3_64_hexdigest(file.read_bytes())
            package = module if file.stem == "__init__" else module.rpartition(".")[0]
            waiting += [name for name in _imports(file, package) if name.partition(".")[0] not in _OURS]
    return dict(sorted(digests.items()))


def git_commit() -> str | None:
    """Return the commit that the working folder has checked out, if it is in a git repository."""
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=10, check=True)
        return found.stdout.strip()
    return None


def _class_paths(settings: Any) -> Iterator[str]:
    """Yield each `class_path` at any depth of some settings."""
    if isinstance(settings, dict):
        yield from filter(None, [settings.get("class_path")])
        settings = list(settings.values())
    for part in settings if isinstance(settings, list) else ():
        yield from _class_paths(part)


def _source_file(module: str) -> Path | None:
    """Find a module's source. A module inside a package is found only if that package is imported already."""
    parent = module.rpartition(".")[0]
    with suppress(ImportError, ValueError, AttributeError):
        spec = find_spec(module) if not parent or parent in sys.modules else None
        if spec and spec.origin and spec.origin.endswith(".py"):
            return Path(spec.origin)
    return None


def _is_installed(file: Path) -> bool:
    libraries = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return "site-packages" in file.parts or any(map(file.is_relative_to, libraries))


def _imports(file: Path, package: str) -> Iterator[str]:
    """Yield the names that a source file imports. Some are not modules, but things in them."""
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                yield from (source, *(f"{source}.{alias.name}" for alias in node.names))
