"""Compressed files, archives, and a folder of texts for each class."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path, PurePath, PurePosixPath
from statistics import mode
from typing import IO
from zipfile import ZipFile

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import SPLIT_NAME
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.file import File, ReadOptions
from mvp_lightning.files.table import MAX_FIELD, Row, Table, listed, no_rows

log = logging.getLogger(__name__)
MAX_UNPACKED = 10**9
COMPRESSED = (".gz", ".bz2", ".xz")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".conll", ".gz", ".zip")


def decompressed(file: File) -> File:
    """The file inside a compressed one. Any other file is returned as it is."""
    if file.suffix not in COMPRESSED:
        return file
    from fsspec.compression import compr  # It takes a tenth of a second, which other files need not wait.
    from fsspec.utils import infer_compression

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with file.open() as packed, compr[infer_compression(file.name.name)](packed, mode="rb") as stream:
            yield stream

    with opened() as stream:  # These formats do not state their size, or state it falsely.
        stream.seek(MAX_UNPACKED)
        _require_size(file, stream.tell() + len(stream.read(1)))
    return replace(file, name=file.name.with_suffix(""), open=opened)


def unzipped(file: File, path: Path) -> File | list[File]:
    """An archive's member, or the files of its folder of classes. Any other file is returned as it is."""
    if file.suffix != ".zip":
        return file
    archive = opened_zip(file, path)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise MVPError(f"{file} has a password. Unpack it first.")
    members = [
        replace(file, name=name, open=partial(archive.open, member))
        for member in archive.infolist()
        if _is_data(name := PurePosixPath(member.filename)) and not member.is_dir()
    ]
    folders: dict[PurePath, list[File]] = defaultdict(list)
    for member in members:
        if len(member.name.parts) > 1:
            folders[member.name.parent.parent].append(member)
    folders = {name: files for name, files in folders.items() if _are_classes(files)}
    loose = [member for member in members if not folders.keys() & set(member.name.parents[:2])]
    tables = {str(name): files for name, files in folders.items()} | {str(member.name): member for member in loose}
    if not tables:
        raise no_rows(file.source)
    if len(tables) == 1:
        return next(iter(tables.values()))
    found, rest = tables[file.chosen(sorted(tables), "file")], replace(file.options, sheet=None)
    return [replace(one, options=rest) for one in found] if isinstance(found, list) else replace(found, options=rest)


def opened_zip(file: File, source: Path | IO[bytes]) -> ZipFile:
    """Open an archive, unless it unpacks to more than the limit."""
    archive = ZipFile(source)
    _require_size(file, sum(member.file_size for member in archive.infolist()))
    return archive


def class_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/*") if _is_data(path.relative_to(folder)) and path.is_file())


def class_files(folder: Path, options: ReadOptions) -> list[File]:
    files = [File.on_disk(path, options) for path in class_paths(folder)]
    if not _are_classes(files):
        raise MVPError(f"{folder} is a folder. Name a file, or a folder that holds a folder of texts for each class.")
    classes = sorted({folder / file.name.parent.name for file in files})
    if deeper := [f"{one.name}/{path.name}" for one in classes for path in one.glob("[!.]*") if path.is_dir()]:
        log.warning("%s: left out the folders inside classes: %s.", folder, listed(deeper, 5))
    return files


def read_classes(source: str, files: Sequence[File]) -> Table:
    """A row for each file, labelled with its folder's name."""
    files[0].require_no_sheet()
    texts = [TextFile(file) for file in sorted(files, key=lambda file: file.name)]
    for _, members in groupby(texts, lambda text: text.file.name.parent):
        # A short text says too little of its code page, so each takes the commonest of its folder.
        if guessed := [text for text in members if text.is_guessed]:
            commonest = mode(text.encoding for text in guessed)
            for text in guessed:
                text.encoding = commonest
    for example in {text.encoding: text for text in texts}.values():
        example.report()

    def rows() -> Iterator[Row]:
        for number, text in enumerate(texts, 1):
            with text.open() as stream:
                name, content = text.file.name, stream.read(MAX_FIELD + 1)
            if len(content) > MAX_FIELD:
                raise MVPError(f"{source}: {name} is longer than {MAX_FIELD:,} characters. Shorten it.")
            yield number, {"file": "/".join(name.parts[-2:]), "text": content.strip(), "label": name.parent.name}

    return Table(source, rows, unit="row")


def _is_data(name: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)
    return not is_hidden and name.stem.lower() not in ("readme", "license", "licence", "thumbs", "desktop")


def _are_classes(files: Sequence[File]) -> bool:
    """Whether the files' folders are classes, and not folders of tables or the splits of a data set."""
    names = {file.name.parent.name for file in files}
    are_splits = all(SPLIT_NAME.search(name.lower()) for name in names)
    return len(names) > 1 and not are_splits and not any(file.suffix in _TABLES for file in files)


def _require_size(file: File, size: int) -> None:
    if size > MAX_UNPACKED:
        cure = "Save it as CSV" if file.suffix in (".xlsx", ".xlsm", ".xlsb", ".ods") else "Unpack it first"
        raise MVPError(f"{file} unpacks to more than {MAX_UNPACKED / 1e9:g} GB. {cure}.")
