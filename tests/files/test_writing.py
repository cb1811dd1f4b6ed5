import csv
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mvp_lightning.errors import MVPError
from mvp_lightning.files import open_table, write_rows, writing

FORMULAS = ["=1+1", "+ good", "- bad", "@you", "\n=1+1", " \t@you"]


def test_formulas_stay_text_in_a_workbook(tmp_path):
    write_rows(tmp_path / "a.xlsx", ["=name"], ({"=name": text} for text in [*FORMULAS, "#N/A"]))
    cells = [cell for [cell] in openpyxl.load_workbook(tmp_path / "a.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *FORMULAS, "#N/A"]]


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(tmp_path):
    write_rows(tmp_path / "a.csv", ["text"], ({"text": text} for text in [*FORMULAS, "-1", -0.5]))
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert [cell for [cell] in csv.reader(file)] == ["\ufefftext", *(f"'{text}" for text in FORMULAS), "-1", "-0.5"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_awkward_values_can_be_written(tmp_path, suffix):
    row = {
        "text": "bell \x07 and half an emoji \ud83d",
        "id": 2**60,
        "day": date(2024, 3, 1),
        "tags": ["a"],
        "x": 1e999,
    }
    write_rows(path := tmp_path / f"a{suffix}", list(row), [row])
    [(_, cells)] = open_table(path)
    assert cells["text"].startswith("bell \x07 and") and int(cells["id"]) == 2**60


def test_a_column_keeps_its_type_when_its_first_values_are_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "GROUP_ROWS", 1)
    (source := tmp_path / "a.jsonl").write_text('{"n": null, "mixed": 1}\n{"n": 2, "mixed": "x"}\n')
    table = open_table(source)
    write_rows(tmp_path / "a.parquet", table.columns, (row for _, row in table), writing.column_types(table))
    assert pq.read_table(tmp_path / "a.parquet") == pa.table({"n": [None, 2], "mixed": ["1", "x"]})


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.xlsx").write_text("old")
    with pytest.raises(MVPError, match="32,767 characters"):
        write_rows(path, ["text"], [{"text": "fine"}, {"text": "x" * 40_000}])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("cell", ["x" * 40_000, ["word"] * 9_000, "\r" * 5_000], ids=["text", "list", "escaped"])
def test_a_cell_too_long_for_excel_is_found_before_the_work(tmp_path, cell):
    write_rows(source := tmp_path / "a.jsonl", ["body"], [{"body": "fine"}, {"body": cell}])
    writing.require_output(tmp_path / "b.csv", open_table(source), overwrite=False)
    with pytest.raises(MVPError, match=r"a.jsonl, line 2: 'body' is longer than the 32,767"):
        writing.require_output(tmp_path / "b.xlsx", open_table(source), overwrite=False)
