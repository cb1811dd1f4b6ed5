"""Compressed files, archives, folders, other spreadsheets, and formats under other names."""

import bz2
import gzip
import json
import lzma
import zipfile

import pandas as pd
import pytest
import xlwt

from mvp_lightning.errors import MVPError
from mvp_lightning.files import containers, open_table, write_rows

ROWS = [{"text": "the café was good", "label": "up"}, {"text": "a dull wait", "label": "down"}]
CSV = b"text,label\nthe caf\xc3\xa9 was good,up\na dull wait,down\n"
CLASSES = {"down/2.txt": b"a dull wait\n", "up/1.txt": "the café was good".encode("utf-16"), "README.md": b"Notes"}


def read(path, *args):
    return [{"text": row["text"], "label": row["label"]} for _, row in open_table(path, *args)]


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def folder_of(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_any_format_may_be_compressed(tmp_path, suffix):
    write_rows(plain := tmp_path / f"rows{suffix}", ["text", "label"], ROWS)
    paths = [zipped(tmp_path / "rows.zip", {plain.name: plain.read_bytes(), "__MACOSX/._rows": "", "readme": ""})]
    for ending, codec in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        paths.append(path := tmp_path / f"{plain.name}.{ending}")
        path.write_bytes(codec.compress(plain.read_bytes()))
    assert [(open_table(path).name, read(path)) for path in paths] == [("rows", ROWS)] * 4


def test_a_file_past_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV))
    monkeypatch.setattr(containers, "MAX_UNPACKED", len(CSV))
    assert read(path) == ROWS
    path.write_bytes(gzip.compress(CSV) + gzip.compress(b'"'))  # The size at its end is that of the last part.
    write_rows(book := tmp_path / "a.xlsx", ["text"], ROWS)
    for source in (path, book, zipped(tmp_path / "a.zip", {"a.csv": CSV + b'"'})):
        with pytest.raises(MVPError, match="unpacks to more than"):
            open_table(source)


def test_a_workbook_inside_an_archive_has_the_same_limit(tmp_path, monkeypatch):
    write_rows(book := tmp_path / "a.xlsx", ["text"], ROWS)
    monkeypatch.setattr(containers, "MAX_UNPACKED", book.stat().st_size)
    with pytest.raises(MVPError, match=r"unpacks to more than.*Save it as CSV"):
        open_table(zipped(tmp_path / "a.zip", {book.name: book.read_bytes()}))


def test_a_damaged_archive_gets_one_line(tmp_path):
    for name, content in {
        "a.csv.gz": gzip.compress(CSV),
        "a.zip": zipped(tmp_path / "b", {"a": CSV}).read_bytes(),
    }.items():
        (tmp_path / name).write_bytes(content[:-12])
        with pytest.raises(MVPError, match=f"{name} is damaged or cut short"):
            open_table(tmp_path / name)


def test_a_folder_for_each_class(tmp_path):
    nested = {f"set/{name}": content for name, content in CLASSES.items()}
    assert read(folder_of(tmp_path / "set", CLASSES)) == read(zipped(tmp_path / "a.zip", nested)) == ROWS[::-1]


def test_the_texts_of_a_class_share_a_code_page(tmp_path):
    texts = [f"The radio was fine today {word}" for word in ("café", "naïve", "Müller", "£5")]
    members = {f"{name}/{at}.txt": text.encode("cp1252") for name in "ab" for at, text in enumerate(texts)}
    assert [row["text"] for row in read(folder_of(tmp_path, members))] == texts * 2


@pytest.mark.parametrize("names", [("train/a.txt", "test/a.txt"), ("x/a.csv", "y/a.csv"), ("a.txt", "b.txt")])
def test_other_folders_are_not_classes(tmp_path, names):
    with pytest.raises(MVPError, match="is a folder"):
        open_table(folder_of(tmp_path, dict.fromkeys(names, CSV)))


def test_one_of_an_archives_tables_is_chosen(tmp_path):
    members = {"test.csv": CSV, **{f"train/{name}": content for name, content in CLASSES.items()}}
    with pytest.raises(MVPError, match=r"several files: 'test.csv', 'train'. Choose one with --sheet"):
        open_table(path := zipped(tmp_path / "a.zip", members))
    assert read(path, "test.csv") == read(path, "train")[::-1] == read(path, 1) == ROWS


@pytest.mark.parametrize("table", [ROWS, [list(row.values()) for row in ROWS], pd.DataFrame(ROWS).to_dict("list")])
def test_one_of_the_splits_in_json_is_chosen(tmp_path, table):
    (path := tmp_path / "a.json").write_text(json.dumps({"train": table, "test": table, "version": 2}))
    with pytest.raises(MVPError, match=r"several keys: 'train', 'test'. Choose one with --data.sheet"):
        open_table(path, sheet_flag="--data.sheet")
    assert [list(row.values()) for _, row in open_table(path, "train")] == [list(row.values()) for row in ROWS]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a"])
def test_json_under_another_name(tmp_path, name):
    for content in (json.dumps(ROWS, indent=1), json.dumps({"data": ROWS}, indent=1), "\n".join(map(json.dumps, ROWS))):
        (tmp_path / name).write_text(content)
        assert read(tmp_path / name) == ROWS


@pytest.mark.parametrize("first", ["[1] is a note", '["a"] is a list', "[1]", "{braces} hold it", '{"a": 1} is JSON'])
def test_a_text_may_start_with_a_bracket(tmp_path, first):
    (path := tmp_path / "a.txt").write_text(f"{first}\nand so on\n")
    assert [row["text"] for _, row in open_table(path)] == [first, "and so on"]


def test_an_open_document_spreadsheet(tmp_path):
    def cell(value):
        if isinstance(value, int):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    rows = [[""], ["text", "label"], ["the café was good", 1], ["NA", 0]]
    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<office:spreadsheet><table:table table:name="S">{body}</table:table></office:spreadsheet>',
    }
    found = list(open_table(zipped(tmp_path / "a.ods", members)))
    assert repr(found) == repr([(3, {"text": "the café was good", "label": 1}), (4, {"text": "NA", "label": 0})])


def test_an_old_excel_workbook(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Notes").write(0, 0, "Read me first")
    sheet = book.add_sheet("Rows")
    for row, cells in enumerate([["text", "label"], ["чайник хороший", 1], ["NA", 0.5]], 1):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(path := tmp_path / "a.xls")
    found = list(open_table(path))
    assert repr(found) == repr([(3, {"text": "чайник хороший", "label": 1}), (4, {"text": "NA", "label": 0.5})])
    assert list(open_table(path, "notes", header=False)) == [(1, {"column 1": "Read me first"})]
