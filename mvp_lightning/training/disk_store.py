"""The text cache's store on disk, which all of a user's runs share."""

import logging
import mmap
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import xxhash
from filelock import FileLock

from mvp_lightning.disk_cache import READINGS, cache_root, cause_of
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 8
_WRITERS = 4
"""Threads that write at once while training waits for them."""
_BLOCK = 2**16
"""Direct I/O takes whole blocks. This is a multiple of any usual disk's, and of any page."""


class DiskStore:
    """One file a row, within one budget.

    It fills once and never evicts, since shuffling defeats eviction by age. Space is booked in a ledger before it is
    written, so a kill can waste a little of the budget but never exceed it.
    """

    def __init__(self, budget: int = 0) -> None:
        self.folder, self.budget = READINGS.path, budget
        self._ledger, self._lock = self.folder / "bytes", FileLock(cache_root() / "readings.lock")
        self.filling, self._is_open = budget > 0, False
        self._background = ThreadPoolExecutor(1)
        self._queued: list[tuple[Future[None], Mapping[str, memoryview]]] = []

    def used(self) -> int:
        return int.from_bytes(self._ledger.read_bytes()) if self._ledger.is_file() else 0

    def get(self, key: str) -> bytearray | None:
        """A file that a kill or a crash left incomplete counts as absent."""
        if not self.budget:
            return None
        try:
            content = bytearray(self._path(key).read_bytes())
        except OSError:
            return None
        checksum = content[-_CHECKSUM_BYTES:]
        del content[-_CHECKSUM_BYTES:]
        return content if xxhash.xxh3_64_digest(content) == checksum else None

    def put(self, entries: Mapping[str, memoryview]) -> None:
        """Write entries that this run will read again. They stay in the system's page cache, if that has room."""
        with self._unless_unwritable():
            if self._book(entries):
                with ThreadPoolExecutor(_WRITERS) as writers:
                    list(writers.map(self._write, entries, entries.values()))

    def put_for_other_runs(self, entries: Mapping[str, memoryview]) -> None:
        """Write entries that this run has in memory: in the background, and with no second copy in the page cache."""
        self._queued = [queued for queued in self._queued if not queued[0].done()]
        self._queued.append((self._background.submit(self._put_directly, entries), entries))

    def flush(self) -> None:
        """Finish the writes in the background. If the disk has fallen behind, the page cache takes the rest."""
        self._background.shutdown(cancel_futures=True)
        waiting = [entries for future, entries in self._queued if future.cancelled()]
        self._background, self._queued = ThreadPoolExecutor(1), []
        for entries in waiting:
            self.put(entries)

    def _put_directly(self, entries: Mapping[str, memoryview]) -> None:
        with self._unless_unwritable():
            if self._book(entries):
                aligned = memoryview(mmap.mmap(-1, max(map(len, entries.values()))))
                for key, content in entries.items():
                    self._write(key, content, aligned)

    def _write(self, key: str, content: memoryview, aligned: memoryview | None = None) -> None:
        """With an `aligned` buffer, the content's whole blocks go through that, straight to the disk."""
        path = self._path(key)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.seek(written := _write_blocks(path, content, aligned) if aligned else 0)
            file.writelines([content[written:], xxhash.xxh3_64_digest(content)])

    def _book(self, entries: Mapping[str, memoryview]) -> bool:
        if not (self.filling and entries):
            return False
        if not (self._is_open and self.folder.is_dir()):
            READINGS.make()
            self._is_open = True
        sizes = [content.nbytes + _CHECKSUM_BYTES for key, content in entries.items() if not self._path(key).exists()]
        with self._lock:
            if (total := self.used() + sum(sizes)) > self.budget:
                log.info("The text cache's disk budget is used up. `mvp cache --clear` empties it.")
                self.filling = False
                return False
            draft = self._ledger.with_suffix(".new")
            draft.touch(0o600)
            draft.write_bytes(total.to_bytes(8))
            draft.replace(self._ledger)
        return True

    @contextmanager
    def _unless_unwritable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MVPError) as error:
            log.warning("Cannot write the text cache in %s (%s). Training goes on.", self.folder, cause_of(error))
            self.filling = False

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key


def _write_blocks(path: Path, content: memoryview, aligned: memoryview) -> int:
    """Write a file's whole blocks with direct I/O. Returns how many bytes that was: none where the system lacks it."""
    if (size := len(content) - len(content) % _BLOCK) and hasattr(os, "O_DIRECT"):
        aligned[:size] = content[:size]
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_DIRECT), "wb", buffering=0) as file:
            return file.write(aligned[:size])
    return 0
