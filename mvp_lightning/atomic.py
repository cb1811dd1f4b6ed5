"""Writes that lose nothing.

`require_writable` is the one rule for where a command may write. `staged` then leaves the old state or the new one,
whether the process is killed or the disk fills.
"""

import glob
import json
import os
import re
import secrets
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from mvp_lightning.errors import MVPError

_STOPS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
_NO_LOCK = (OSError, NotImplementedError)
"""Another process holds it, or the file system has no locks."""


def require_writable(
    place: str | Path,
    cure: str,
    *,
    is_ours: Callable[[Path], bool] | None = None,
    inputs: Iterable[str | Path] = (),
) -> Path:
    """Return the resolved path of a file or folder to write, if it is new, an empty folder, or provably ours.

    Args:
        place: Where the user asked for the output.
        cure: The sentence that ends a refusal, such as "Choose a new --out."
        is_ours: Whether an existing place is an earlier output that may be replaced. See `marked`.
        inputs: Files and folders that the command reads. An existing place that is one of them, holds one or lies in
            one is refused even if it is ours, whichever links lead to it.
    """
    path = _resolved(place)
    try:
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            folder = next(folder for folder in (path, *path.parents) if folder.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise MVPError(f"Cannot write {place}: {folder} is not a folder that you may write in. {cure}")
            return path
        for source in filter(Path.exists, map(_resolved, inputs)):
            if path.samefile(source):
                raise MVPError(f"The output {place} is the input. {cure}")
            if _holds(path, source) or _holds(source, path):
                raise MVPError(f"Writing {place} could replace the input {source}. {cure}")
        if is_ours is None or not is_ours(path):
            raise MVPError(f"{place} exists. {cure}")
    except OSError as error:
        raise MVPError(f"Cannot write {place}: {error.strerror}. {cure}") from error
    return path


def mark(folder: Path, purpose: str) -> None:
    """Make a folder that `require_writable` accepted, with a hidden file by which `marked` will know it again."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f".mvp-{purpose}").touch(0o600)
    except OSError as error:
        raise MVPError(f"Cannot write in {folder}: {error.strerror}.") from error


def marked(purpose: str) -> Callable[[Path], bool]:
    """An `is_ours` test for the folders that `mark` made for this purpose, such as "report"."""
    return lambda folder: (folder / f".mvp-{purpose}").is_file()


def _resolved(place: str | Path) -> Path:
    # pathlib's versions raise on a loop of links, and on names such as `~$a.xlsx`.
    return Path(os.path.realpath(os.path.expanduser(place)))  # noqa: PTH111


def _holds(folder: Path, inner: Path) -> bool:
    return any(map(folder.samefile, inner.parents))


def is_private(path: Path) -> bool:
    """Whether the file, or a folder on the way to it, is closed to other users."""
    path = _resolved(path)
    return not path.stat().st_mode & stat.S_IROTH or any(not up.stat().st_mode & stat.S_IXOTH for up in path.parents)


def make_private(path: Path) -> None:
    """Close a file, or a folder and all that it holds, to everyone but the owner."""
    for item in [*path.rglob("*"), path]:
        if not item.is_symlink():
            with suppress(FileNotFoundError):  # Another process's draft may have gone by now.
                item.chmod(item.stat().st_mode & ~(stat.S_IRWXG | stat.S_IRWXO))


@contextmanager
def staged(target: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a path near `target` to make a file or folder at, and move it into place if the block succeeds.

    Whatever holds users' texts, or states computed from them, must be `private`: only its owner can then read it.
    """
    try:
        with _exiting_when_stopped(), _draft_folder(target) as folder:
            yield (draft := folder / "draft")
            for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            if private:
                with suppress(PermissionError):  # FAT and some network shares have no permissions.
                    make_private(draft)
            if draft.is_dir() and target.is_dir():
                target.rmdir()  # Windows does not replace even an empty folder.
            draft.replace(target)
    except OSError as error:
        raise MVPError(f"Cannot write {target}: {error.strerror or error}.") from error


@contextmanager
def _draft_folder(target: Path) -> Iterator[Path]:
    """Yield a private folder beside `target`, locked while in use, and remove those that killed processes left."""
    for lock in target.parent.glob(f".{glob.escape(target.name)}.*.partial/lock"):
        with suppress(*_NO_LOCK):
            with FileLock(lock, timeout=0):
                pass
            shutil.rmtree(lock.parent)
    folder = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        with suppress(*_NO_LOCK):
            cleanup.enter_context(FileLock(folder / "lock"))
        yield folder


@contextmanager
def _exiting_when_stopped() -> Iterator[None]:
    """Turn a stop signal that nothing handles into an exit, so that drafts are cleaned up."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as cleanup:
        for stop in _STOPS:
            if is_main and signal.getsignal(stop) == signal.SIG_DFL:
                signal.signal(stop, lambda number, _: sys.exit(128 + number))
                cleanup.callback(signal.signal, stop, signal.SIG_DFL)
        yield


def write_text(target: Path, text: str, *, private: bool = False) -> None:
    with staged(target, private=private) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(target: Path, content: Any, *, private: bool = False) -> None:
    write_text(target, json.dumps(content, indent=2, ensure_ascii=False) + "\n", private=private)


def folder_names(names: Iterable[str]) -> list[str]:
    """Users' names as folders that stay inside their parent and differ on any file system."""
    taken: dict[str, str] = {}
    for name in names:
        folder = re.sub(r"[^\w-]", "_", name)[:50] or "_"
        while folder.casefold() in taken:
            folder += "_"
        taken[folder.casefold()] = folder
    return list(taken.values())
