"""What all of a user's runs share on disk. It holds their texts and states, so no other user can read it."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from mvp_lightning.atomic import make_private, mark, marked, require_writable
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
GB = 10**9
_OTHER_FOLDER = "Set MVP_CACHE_DIR to another folder."


def cache_root() -> Path:
    return Path(os.environ.get("MVP_CACHE_DIR") or user_cache_path("mvp-lightning")).expanduser()


@dataclass(frozen=True)
class CacheFolder:
    """A folder of the cache. MVP_CACHE_DIR may be any folder, so one of this name may also be the user's own."""

    name: str
    entries: str
    """A pattern that matches the path of everything that we write in the folder."""

    @property
    def path(self) -> Path:
        return cache_root() / self.name

    def make(self) -> Path:
        """Return the folder, ready for writing and closed to other users, also if an earlier release made it."""
        path = require_writable(self.path, _OTHER_FOLDER, is_ours=self._is_ours)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark(path, "cache")
        close_to_others()
        return path

    def size(self) -> int:
        """The bytes in the files that we wrote."""
        return sum(entry.stat().st_size for entry in self._own_entries() if entry.is_file())

    def clear(self) -> None:
        """Delete what we wrote, and nothing else."""
        if self.path.is_dir() and not self._is_ours(self.path):
            log.warning("%s holds files that mvp did not write, so nothing in it was deleted.", self.path)
            return
        for entry in sorted(self._own_entries(), reverse=True):
            if entry.is_dir():
                _remove_if_empty(entry)
            else:
                entry.unlink(missing_ok=True)
        _remove_if_empty(self.path)

    def _own_entries(self) -> list[Path]:
        return [entry for entry in self.path.rglob("*") if self._is_own(entry.relative_to(self.path))]

    def _is_own(self, entry: Path) -> bool:
        return bool(re.fullmatch(rf"{self.entries}|\.mvp-cache", entry.as_posix()))

    def _is_ours(self, path: Path) -> bool:
        """Whether it has our mark, or else holds nothing but what we write and hidden files."""
        entries = (entry.relative_to(path) for entry in path.rglob("*"))
        is_all_ours = (self._is_own(entry) or entry.name.startswith(".") for entry in entries)
        return marked("cache")(path) or (path.is_dir() and all(is_all_ours))


def close_to_others() -> None:
    """Make private the folders of the cache that other users can read."""
    for folder in (ROWS, READINGS):
        with suppress(OSError):
            if folder.path.stat().st_mode & 0o077 and folder._is_ours(folder.path):
                make_private(folder.path)


def cause_of(error: OSError | MVPError) -> str:
    """Why the cache cannot be written, in a few words."""
    cause = error.__cause__ or error
    return (cause.strerror if isinstance(cause, OSError) else None) or "the folder is not this cache's to write in"


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


ROWS = CacheFolder("rows", r"(cache-)?[0-9a-f]{16,32}\.(arrow|lock)|\.[0-9a-f]{32}\.arrow\.\w+\.partial(/.*)?")
"""Our copies of the rows that were read and tokenised."""
READINGS = CacheFolder("readings", r"bytes(\.new)?|([0-9a-f]{2})(/\2[0-9a-f]{14,})?")
"""The text cache: the backbone's states for each text."""
ARTIFACTS = CacheFolder("artifacts", r"[0-9a-f]{32}(\.lock|/.*)?|\.[0-9a-f]{32}\.\w+\.partial(/.*)?")
"""The packs that were fetched from W&B."""
