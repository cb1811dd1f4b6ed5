"""Random tables, written by other libraries and by our writer, read back the same."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from mvp_lightning.files import open_table, write_rows

COLUMNS, LABELS = ["text", "body", "label"], ["NA", "0", "a b", "é"]
PIECES = ["good", "the film", "café", "€5", "NA", "null", "None", "007", "1.0", "_x0041_", *" ,;|\t\n\"'\\#"]
UNICODE = [*PIECES, "😊", "日本語", "\r\n", "\u2028"]
QUICK = settings(max_examples=15, phases=[Phase.generate])  # Shrinking a failure takes minutes.


def tables(pieces):
    text = st.lists(st.sampled_from(pieces), min_size=1, max_size=8).map("".join).filter(str.strip)
    # Between tabs, a quoted text with tabs on several lines cannot be told from rows with stray quotes.
    text = text.filter(lambda text: "\t" not in text or "\n" not in text)
    row = st.builds(lambda *cells: dict(zip(COLUMNS, cells, strict=True)), text, text, st.sampled_from(LABELS))
    return st.lists(row, min_size=1, max_size=12)


def read(path, **options):
    return [cells for _, cells in open_table(path, **options)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@QUICK
@given(data=st.data(), quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_delimited(folder, delimiter, encoding, data, quoting):
    rows = data.draw(tables(PIECES if encoding == "cp1252" else UNICODE))
    with (folder / "a.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
    # These texts are in no language, so their bytes do not show a code page.
    assert read(folder / "a.csv", encoding="cp1252" if encoding == "cp1252" else None) == rows


@QUICK
@given(tables(UNICODE), st.booleans(), st.sampled_from([None, 2]))
def test_json(folder, rows, escaped, indent):
    (folder / "a.json").write_bytes(json.dumps(rows, ensure_ascii=escaped, indent=indent).encode())
    (folder / "a.jsonl").write_bytes("\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows).encode())
    assert read(folder / "a.json") == read(folder / "a.jsonl") == rows


@QUICK
@given(tables(UNICODE))
def test_parquet(folder, rows):
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    assert read(folder / "a.parquet") == rows


@QUICK
@given(tables([piece for piece in UNICODE if piece not in ("_x0041_", "\r\n")]))
def test_workbook(folder, rows):
    book = openpyxl.Workbook()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    assert read(folder / "a.xlsx") == rows


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".jsonl"])
@QUICK
@given(rows=tables(UNICODE))
def test_our_own_writer(folder, suffix, rows):
    if suffix in (".csv", ".tsv"):  # There a leading tab or return gets an apostrophe.
        rows = [{column: text.lstrip() for column, text in row.items()} for row in rows]
    write_rows(path := folder / f"ours{suffix}", list(rows[0]), iter(rows))
    assert read(path) == rows
