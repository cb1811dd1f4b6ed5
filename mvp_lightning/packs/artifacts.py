"""Packs that are W&B artifacts, named as ENTITY/PROJECT/NAME:VERSION or with an alias for the version."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xxhash
from filelock import FileLock

from mvp_lightning import atomic
from mvp_lightning.disk_cache import ARTIFACTS
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.packs.manifest import MANIFEST
from mvp_lightning.wandb_session import is_logged_in, project, session, wandb_settings, wandb_state

log = logging.getLogger(__name__)
SCHEME = "wandb-artifact://"
"""W&B's own prefix for an artifact's name, which may be left out."""
_NAME = re.compile(r"[\w.-]+/[^/\\:]+/[\w.-]+:[^/\\:]+")
_NOTHING_BUT_LINEAGE = {"console": "off", "silent": True, "x_disable_meta": True, "x_disable_stats": True}
"""Otherwise wandb would upload the command line and the output, and either may hold a user's texts."""


def artifact_name(place: str | Path) -> str | None:
    """Return the artifact that a place names, if any. As with the hub's names, a folder here comes first."""
    if not isinstance(place, str):
        return None
    if place.startswith(SCHEME):
        if not _NAME.fullmatch(name := place.removeprefix(SCHEME)):
            raise MVPError(f"{place} names no artifact. Write ENTITY/PROJECT/NAME:VERSION, as in team/nlp/pack-rte:v0.")
        return name
    return place if _NAME.fullmatch(place) and not Path(place).parent.is_dir() else None


def artifacts_among(places: Iterable[str]) -> list[str]:
    """Return the artifacts among some places, each of which may be written `NAME=PLACE`."""
    return list(filter(None, (artifact_name(place.partition("=")[2] or place) for place in places)))


def is_alias(name: str) -> bool:
    """Whether an artifact's name ends in an alias, such as `latest`, which may move to another version."""
    return not re.fullmatch(r"v\d+", name.rpartition(":")[2])


def pinned(place: str) -> str:
    """Return a place with any artifact's alias replaced by the version that it stands for now.

    The scheme is left out, since wandb would fetch any value in a run's config that has it, even offline.
    """
    for name in artifacts_among([place]):
        place = place.replace(SCHEME, "")
        if is_alias(name):
            with _fetched(name) as artifact:
                place = f"{place.rpartition(':')[0]}:{artifact.version}"
    return place


def download(name: str) -> Path:
    """Return the folder of an artifact's pack in the cache. If the caller has a W&B run, it becomes an input of it."""
    with _fetched(name) as artifact:
        if MANIFEST not in artifact.manifest.entries:
            raise MVPError(f"The artifact {name} is not a pack: it has no {MANIFEST}.")
        folder = ARTIFACTS.make() / xxhash.xxh3_128_hexdigest(artifact.digest.encode())
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                with atomic.staged(folder, private=True) as draft:
                    artifact.download(draft, skip_cache=True)
        if (run := sys.modules["wandb"].run) and not (run.offline or run.disabled):
            run.use_artifact(artifact)
        return folder


def record_use(names: Iterable[str], command: str) -> None:
    """Log a W&B run that holds nothing but its inputs, so that an artifact's lineage shows which commands used it."""
    if not (names := list(names)):
        return
    import wandb

    with session(), TemporaryDirectory() as scratch:
        if wandb_state().mode != "online":
            return
        title = "-".join([command, *(name.rpartition("/")[2] for name in names)])
        settings = wandb.Settings(**_NOTHING_BUT_LINEAGE, disable_git=True, save_code=False)  # type: ignore[arg-type]
        try:
            with wandb.init(
                project=project(), name=title, job_type=command, dir=scratch, reinit="create_new", settings=settings
            ) as run:
                for name in names:
                    run.use_artifact(name)
        except Exception as error:  # wandb raises many kinds, with no common base.
            log.warning("W&B did not record that %s was used (%s).", names[0], first_line(error))


@contextmanager
def _fetched(name: str) -> Iterator[Any]:
    """Yield what the server knows of an artifact."""
    import wandb

    try:
        with session():
            if not is_logged_in(host := wandb_settings().base_url):
                raise MVPError(
                    f"There is no folder {name}, and to fetch a W&B artifact, log in to {host}: `wandb login`."
                )
            yield wandb.Api().artifact(name)
    except MVPError:
        raise
    except Exception as error:  # wandb raises many kinds, with no common base.
        raise MVPError(f"There is no folder {name}, and W&B gives no such pack ({first_line(error):.160}).") from error
