"""Opens a source with the reader for its format."""

import lzma
import os
import re
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.files import containers
from mvp_lightning.files.decoding import TextFile
from mvp_lightning.files.delimited import read_delimited
from mvp_lightning.files.file import File, ReadOptions
from mvp_lightning.files.frames import read_dataset, read_frame, read_hub, read_parquet
from mvp_lightning.files.json_rows import is_json, read_json
from mvp_lightning.files.labelling_tools import as_labelled, is_fasttext, read_fasttext
from mvp_lightning.files.nested import unnested
from mvp_lightning.files.table import Table
from mvp_lightning.files.words import as_sentences, is_conll, read_conll
from mvp_lightning.files.workbook import WORKBOOKS, read_workbook

HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?(?:@(.+))?", re.ASCII)
EXTENSION = re.compile(r"\.[A-Za-z]{2,8}$")
_AS_CSV = "Save its texts and labels as two columns of a CSV file."
_AS_SPANS = 'Save it as CoNLL, or as JSON Lines with a "text" and "entities" of [start, end, label] in each row.'
_OTHER_FORMATS = [
    ("an archive", ".tar .tgz .zip .zst .7z .rar", "", "Unpack it first."),
    ("Weka's ARFF", ".arff", r"(?i)(%.*\n|\s)*@relation\s", "Save it from Weka as CSV."),
    (
        "Rasa training data",
        "",
        r'(?ms)(.*^)?(nlu:\s*(#[^\n]*\s*)*- \w+:|## intent:)|\s*\{\s*"rasa_nlu_data"',
        "Save each example and its intent as a row of a CSV file.",
    ),
    ("spaCy's binary format", ".spacy", "", "Save each document's `doc.to_json()` as a line of a .jsonl file."),
    ("brat's standoff format", ".ann", "", _AS_SPANS),
    ("WebAnno TSV", "", "#FORMAT=WebAnno", "Export it again as CoNLL 2002."),
    ("XML", ".xml .tmx .xmi", r"\s*<\?xml ", _AS_CSV),
    ("a pandas, R, SPSS or Stata file", ".pkl .pickle .feather .rds .rdata .sav .dta", "", _AS_CSV),
    ("a document", ".pdf .doc .docx .rtf .odt", "", _AS_CSV),
]
"""Formats that are refused by name: what each is called, its extensions, a pattern for its start, and the cure."""


def open_table(
    source: Any, sheet: str | int | None = None, header: bool | None = None, encoding: str | None = None, **flags: str
) -> Table:
    """Open a user's data, and check that all of it can be read.

    Args:
        source: A path, a hub name as `namespace/name[:subset][@split]`, a DataFrame or a `datasets.Dataset`.
        sheet: A workbook's sheet, a JSON file's key or an archive's file, by name or by number from 1.
        header: Whether a CSV file or a sheet names its columns. Default: as its contents suggest.
        encoding: The encoding of a text file. Default: as its contents suggest.
        flags: What messages call the caller's flags, as in `ReadOptions`.
    """
    options = ReadOptions(sheet, header, encoding, **flags)
    # pathlib's `expanduser` raises on Excel's lock files, `~$a.xlsx`.
    path = Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111
    if path and path.exists():
        table = _read_path(path, options)
    elif sheet is not None and not path:
        raise MVPError(f"A {type(source).__name__} has no sheets. Leave out {options.sheet_flag}.")
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        table = read_frame(source)
    elif hasattr(source, "features") and hasattr(source, "num_rows"):
        table = read_dataset(source)
    elif not path:
        raise MVPError(f"Cannot read a {type(source).__name__}. Pass a path, a DataFrame or one split's Dataset.")
    else:
        hub = HUB_NAME.fullmatch(source) if isinstance(source, str) and sheet is None else None
        if not hub or EXTENSION.search(hub[1]) or Path(hub[1]).parent.is_dir():
            raise MVPError(f"There is no file {path}. Check the path.")
        table = read_hub(hub[1], hub[2], hub[3])
    table = as_sentences(as_labelled(unnested(table)))
    table.path, table.flags = path if path and path.exists() else None, options.flags
    return table


def _read_path(path: Path, options: ReadOptions) -> Table:
    try:
        if path.is_dir():
            table = containers.read_classes(str(path), containers.class_files(path, options))
        elif not path.is_file():
            raise MVPError(f"{path} is a pipe or a device. Name a file.")
        elif isinstance(found := containers.unzipped(File.on_disk(path, options), path), list):
            table = containers.read_classes(str(path), found)
        else:
            table = _read_file(containers.decompressed(found))
    except (OSError, EOFError, BadZipFile, NotImplementedError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise MVPError(f"Cannot read {path}: {reason}.") from error
        raise MVPError(f"{path} is damaged or cut short ({first_line(error):.80}). Get or save it again.") from error
    table.name = Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", path.absolute().name)).stem
    return table


def _read_file(file: File) -> Table:
    _refuse_other_formats(file, "")
    with file.open() as raw:
        is_workbook = file.suffix in WORKBOOKS or is_zipfile(raw)
    if is_workbook:
        return read_workbook(file)
    if file.suffix in (".parquet", ".pq"):
        file.require_no_sheet()
        return read_parquet(file)
    text = TextFile(file)
    with text.open() as stream:
        _refuse_other_formats(file, stream.read(4096))
    if file.suffix in (".yml", ".yaml"):
        raise MVPError(f"{file} is YAML, which cannot be read here. {_AS_CSV}")
    text.report()
    if is_json(text):
        return read_json(text)
    file.require_no_sheet()
    if is_fasttext(text):
        return read_fasttext(text)
    return read_conll(text) if is_conll(text) else read_delimited(text)


def _refuse_other_formats(file: File, start: str) -> None:
    for name, suffixes, opening, cure in _OTHER_FORMATS:
        if file.suffix in suffixes.split() or (opening and re.match(opening, start)):
            raise MVPError(f"{file} is {name}, which cannot be read here. {cure}")
