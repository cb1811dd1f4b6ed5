"""Where packs are: in a folder, in a run, in an export of many, on the hub or in W&B. Nothing here imports torch."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.packs import artifacts
from mvp_lightning.packs.manifest import (
    DIALECT_MANIFEST,
    MANIFEST,
    OWN_BACKBONE,
    WEIGHTS,
    Manifest,
    pack_folder,
    read_manifest,
)

Place = str | Path | Mapping[str, str | Path]
"""A mapping gives its packs new names."""
EXPORTED_PACKS, EXPORTED_DIALECT = "packs", "dialect"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", re.ASCII)
_FILES = [MANIFEST, WEIGHTS, f"{OWN_BACKBONE}/*"]


class Found(NamedTuple):
    folder: Path
    manifest: Manifest


def find_packs(places: Iterable[Place]) -> dict[str, Found]:
    """Return the packs at these places, by name."""
    found: dict[str, Found] = {}
    for item in places:
        for given, place in item.items() if isinstance(item, Mapping) else [("", item)]:
            folders = _folders(place)
            if given and len(folders) > 1:
                raise MVPError(f"{place} holds {len(folders)} packs, so it cannot take the one name '{given}'.")
            for folder in folders:
                manifest = read_manifest(folder)
                if (name := given or manifest.name) in found:
                    raise named_twice(name)
                found[name] = Found(folder, manifest)
    if not found:
        raise MVPError("Name at least one pack.")
    return found


def exported_dialect(pack: Path) -> Path | None:
    """Return the folder of the dialect pack that a pack was exported with, if any."""
    packs = pack.resolve().parent
    dialect = packs.parent / EXPORTED_DIALECT
    return dialect if packs.name == EXPORTED_PACKS and (dialect / DIALECT_MANIFEST).is_file() else None


def named_twice(name: str) -> MVPError:
    return MVPError(f"Two packs are named '{name}'. Rename one: --pack NAME=DIR, or {{name: folder}} in Python.")


def from_argument(argument: str) -> Place:
    """Parse `[NAME=]DIR`. A path that exists is taken whole, since a sweep's folders have `=` in their names."""
    name, _, place = argument.partition("=")
    return {name: place} if place and not Path(argument).exists() else argument


def _folders(place: str | Path) -> list[Path]:
    path = Path(place).expanduser()
    on_hub = _HUB_NAME.fullmatch(place) if isinstance(place, str) else None
    if name := artifacts.artifact_name(place):
        path = artifacts.download(name)
    elif on_hub and not path.exists() and not Path(on_hub[1]).parent.is_dir():
        path = _download(on_hub[1], on_hub[2])
    if (pack_folder(path) / MANIFEST).is_file():
        return [pack_folder(path)]
    several = [*path.glob(f"{EXPORTED_PACKS}/*/{MANIFEST}")] or path.glob(f"*/pack/{MANIFEST}")
    return sorted(manifest.parent for manifest in several) or [path]


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [*_FILES, f"{EXPORTED_DIALECT}/*", *(f"{EXPORTED_PACKS}/*/{file}" for file in _FILES)]
    try:
        return Path(str(snapshot_download(name, revision=revision, allow_patterns=patterns)))
    except Exception as error:  # The hub's client raises many kinds, with no common base.
        raise MVPError(
            f"{name} is not a pack: there is no such folder, and the hub gives none ({first_line(error):.160})."
        ) from error
