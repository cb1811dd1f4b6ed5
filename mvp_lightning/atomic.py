"""Writes that leave the old state or the new one, whether the process is killed or the disk fills."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mvp_lightning.errors import MVPError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a sibling of `target` to make a file or folder at, and move it into place if the block succeeds."""
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise MVPError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def write_text(target: Path, text: str) -> None:
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(target: Path, content: Any) -> None:
    write_text(target, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def folder_names(names: Iterable[str]) -> list[str]:
    """Users' names as folders that stay inside their parent and differ on any file system."""
    taken: dict[str, str] = {}
    for name in names:
        folder = re.sub(r"[^\w-]", "_", name)[:50] or "_"
        while folder.casefold() in taken:
            folder += "_"
        taken[folder.casefold()] = folder
    return list(taken.values())
