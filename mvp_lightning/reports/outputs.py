"""Writes a report's files into a folder that may hold a user's own, and replaces only what a report wrote."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.reports import unlisted_report_files

_CURE = "mvp did not write it, or it has been edited since. Move it, or choose another --out."


class OutputFolder:
    """A file here is ours if a hidden list has its name and the digest of its contents.

    So a table that the user has edited is theirs, and is neither replaced nor removed.
    """

    def __init__(self, path: Path, purpose: str) -> None:
        self.path, self._list = path, path / f".mvp-{purpose}"
        self._unlisted = [] if purpose != "report" or self._list.exists() else unlisted_report_files(path)

    def require_writable(self, names: Iterable[str]) -> None:
        atomic.require_writable(self.path, "Choose a folder as --out.", is_ours=Path.is_dir)
        ours = {file.resolve() for file in self._own_files()}
        for name in names:
            atomic.require_writable(self.path / name, _CURE, is_ours=ours.__contains__)

    @contextmanager
    def replacing(self, private: bool = False) -> Iterator[Path]:
        """Yields an empty folder. What is written there then replaces the earlier output, or nothing does."""
        with TemporaryDirectory() as scratch:
            yield Path(scratch)
            drafts = sorted(Path(scratch).iterdir())
            self.require_writable(draft.name for draft in drafts)
            earlier = self._own_files()
            self._add_to_list([*self._unlisted, *drafts])
            for draft in drafts:
                with atomic.staged(self.path / draft.name, private=private) as target:
                    shutil.copyfile(draft, target)
            for file in earlier:
                if not Path(scratch, file.name).exists():
                    file.unlink(missing_ok=True)

    def _own_files(self) -> list[Path]:
        entries = self._entries()
        names = {entry.partition(" ")[2] for entry in entries}
        listed = [file for file in self.path.glob("*") if file.name in names and file.is_file()]
        return [file for file in listed if _entry(file) in entries] + self._unlisted

    def _entries(self) -> set[str]:
        return set(self._list.read_text("utf-8", "replace").splitlines()) if self._list.is_file() else set()

    def _add_to_list(self, files: Iterable[Path]) -> None:
        """The list only grows, and does so first, so it stays right after a kill and beside another writer."""
        new = set(map(_entry, files)) - self._entries()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self._list.open("a", encoding="utf-8") as file:
                file.write("".join(f"{entry}\n" for entry in sorted(new)))
        except OSError as error:
            raise MVPError(f"Cannot write in {self.path}: {error.strerror}.") from error


def _entry(file: Path) -> str:
    return f"{xxhash.xxh3_64_hexdigest(file.read_bytes())} {file.name}"
