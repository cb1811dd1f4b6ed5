import json
import random
from unittest.mock import Mock

import datasets
import openpyxl
import pandas as pd
import pytest

from mvp_lightning.errors import MVPError
from mvp_lightning.files import json_rows, open_table
from mvp_lightning.files.table import MAX_FIELD

ROWS = [["the café was very good", "up"], ["not worth the €5", "down"], ["NA", "up"], ["a dull, long wait", "down"]]
BODY = 'the café was very good,up\nnot worth the €5,down\nNA,up\n"a dull, long wait",down\n'
CLEAN = "note,mood\n" + BODY
RECORDS = [{"note": note, "mood": mood} for note, mood in ROWS]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return tmp_path / name

    return save


def cells(table):
    return [list(row.values()) for _, row in table]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings_and_line_endings(saved, encoding, ending):
    table = open_table(saved(CLEAN.replace("\n", ending), encoding=encoding))
    assert (table.name, list(table)) == ("a", list(enumerate(RECORDS, 2)))


@pytest.mark.parametrize(
    "content",
    [
        "Survey of March\n\n" + CLEAN,
        "Survey,\nExported,2024-03-01\n,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,\n  \n"),
        CLEAN.replace("NA,", "note,mood\nNA,"),
        " note , mood \n" + BODY,
        "note, mood\n" + "".join(f'"{note}", "{mood}"\n' for note, mood in ROWS),
        "note; mood\n" + "".join(f"{note}; {mood}\n" for note, mood in ROWS),
        "note;mood\n" + "".join(f"{note};{mood}\n" for note, mood in ROWS),
    ],
)
def test_untidy_files_read_like_the_clean_one(saved, content):
    assert [row for _, row in open_table(saved(content))] == RECORDS


def test_a_file_with_no_header_keeps_its_first_row(saved):
    table = open_table(saved(BODY))
    assert (table.columns, cells(table)) == (["column 1", "column 2"], ROWS)
    assert len(open_table(saved(BODY), header=True)) == 3
    assert len(open_table(saved(CLEAN), header=False)) == 5
    assert len(open_table(saved("a row with no label\n" + BODY))) == 5


def test_a_question_can_be_a_header(saved):
    assert open_table(saved("What did you think of us?,Overall mood\n" + BODY)).columns[1] == "Overall mood"


@pytest.mark.parametrize(
    ("content", "count"),
    [("review\nfine\nbad\n", 2), ("Feedback\nwe had a good time\nit was far too loud\n", 2), ("fine\nbad\nok\n", 3)],
)
def test_the_header_of_a_single_column(saved, content, count):
    assert len(open_table(saved(content))) == count


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "чайник работает очень хорошо"),
        ("koi8-r", "чайник работает очень хорошо"),
        ("cp1250", "czajnik działa świetnie, choć głośno"),
        ("cp866", "чайник работает очень хорошо"),
        ("iso8859-2", "czajnik działa świetnie, choć głośno"),
        ("cp1252", "the kettle broke after 2½ days"),
        ("cp1253", "δουλεύει πολύ καλά"),
        ("cp1256", "الغلاية تعمل بشكل جيد جدا"),
        ("gbk", "这个水壶很好用我每天都在用"),
        ("big5", "這個水壺很好用我每天都在用"),
        ("shift_jis", "このやかんはとても良いです。毎日使っています。値段の割に品質が高い"),
        ("cp1252", "the café cost £5"),
        ("cp1252", "the kettle was not worth €5"),
        ("mac-roman", "le café était très bon, à côté"),
    ],
)
def test_code_pages(saved, encoding, text, caplog):
    assert cells(open_table(saved(f"text;label\n{text};up\n", encoding=encoding))) == [[text, "up"]]
    assert "pass --encoding" in caplog.text


def test_a_caller_with_no_flags_is_told_of_none(saved, caplog):
    caplog.set_level("INFO")
    open_table(saved(BODY, encoding="cp1252"), flags="")
    assert "save it as UTF-8" in caplog.text and "no header" in caplog.text and "pass" not in caplog.text


def test_a_named_encoding_overrules_the_guess(saved, caplog):
    path = saved("text,label\nGröße,é\n", encoding="cp850")
    assert cells(open_table(path, encoding="cp850")) == [["Größe", "é"]] and not caplog.text
    for name, message in {"utf8": "not all utf-8, near", "utf-16": "not all utf-16", "zip": "is no encoding"}.items():
        with pytest.raises(MVPError, match=message):
            open_table(path, encoding=name)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"Unbreakable" it said', '"Unbreakable" it said'),
        ("'it broke; \"unbreakable\" it said'", 'it broke; "unbreakable" it said'),
        (r'"it said \"new\"; it broke"', 'it said "new"; it broke'),
        ("'tis the buyers' fault", "'tis the buyers' fault"),
        ("'a quotation'", "'a quotation'"),
        ("a NUL\0 in the text", "a NUL\0 in the text"),
        ("`a` is a backslash: \\", "`a` is a backslash: \\"),
    ],
)
def test_other_ways_of_quoting(saved, cell, text):
    path = saved("label;text\n" + "up;it is fine\n" * 5 + f"down;{cell}\n")
    assert cells(open_table(path))[-1] == ["down", text]


def test_the_first_accent_may_come_late(saved):
    path = saved("note,mood\n" + f"{'plain words ' * 100},up\n" * 500 + BODY, encoding="cp1252")
    assert cells(open_table(path))[500:] == ROWS


@pytest.mark.parametrize(
    "texts", [['"never closed', "two", "three"], ['"opens here', "two", 'a 12"'], ['"a" b', '"c"']]
)
def test_stray_quotes_between_tabs_are_text(saved, texts):
    path = saved("text\tlabel\n" + "".join(f"{text}\tup\n" for text in texts), "a.tsv")
    assert cells(open_table(path)) == [[text, "up"] for text in texts]


def test_line_numbers_count_the_breaks_inside_quotes(saved, caplog):
    caplog.set_level("INFO")
    table = open_table(saved('text,label\n"one\ntwo",a\n\nthree,b\n'))
    assert [(line, row["text"]) for line, row in table] == [(2, "one\ntwo"), (5, "three")]
    assert "text in 1 row (line 2)" in caplog.text


def test_plain_text_is_one_text_a_line(saved):
    lines = ["well, it was fine", '"odd, this', "", "no, thanks"]
    assert cells(open_table(saved("\n".join(lines) + "\n\n", "a.txt"))) == [[line] for line in lines]


def test_columns_of_one_name_stay_apart(saved):
    assert cells(open_table(saved("text,text,label\none,two,a\n"))) == [["one", "two", "a"]]


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_the_shapes_of_json(saved, orient):
    table = open_table(saved(pd.DataFrame(RECORDS).to_json(orient=orient), "a.json"))
    assert [[row["note"], row["mood"]] for _, row in table] == ROWS


def test_json_lines_may_be_named_json_and_may_lack_keys(saved):
    table = open_table(saved('{"a": "x"}\n\n{"b": 1, "a": "y"}\n', "a.json"))
    assert list(table) == [(1, {"a": "x", "b": None}), (3, {"a": "y", "b": 1})]


def test_a_json_array_is_read_in_pieces(saved, monkeypatch):
    monkeypatch.delattr(json_rows, "_whole")
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        path = saved(json.dumps(RECORDS * 500, ensure_ascii=False), "a.json", encoding)
        assert cells(open_table(path)) == ROWS * 500


def test_a_json_array_may_hold_what_only_python_writes(saved):
    [first, second] = cells(open_table(saved('[{"a": NaN}, {"a": 123456789012345678901234}]', "a.json")))
    assert first[0] != first[0] and second == [123456789012345678901234]


def test_sheets(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, rows in {
        "Spring": [["Survey"], [], ["note", "mood"], *ROWS],
        "Autumn": [["text"], ["#N/A"], [7]],
    }.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert list(open_table(path)) == list(enumerate(RECORDS, 4))
    assert "For 'Autumn', 'Sheet', pass --sheet" in caplog.text
    assert cells(open_table(path, "autumn")) == cells(open_table(path, 3)) == [[7]]
    with pytest.raises(MVPError, match=r"no sheet 'Winter'.*'Spring'"):
        open_table(path, "Winter")


def test_a_frame_has_one_kind_of_missing_value():
    frame = pd.DataFrame({"text": ["NA", None], 7: pd.array([1, None], dtype="Int64")})
    assert list(open_table(frame)) == [(1, {"text": "NA", "7": 1}), (2, {"text": None, "7": None})]


def test_the_hub_is_asked_only_for_what_cannot_be_a_file(monkeypatch, tmp_path):
    features = datasets.Features({"text": datasets.Value("string"), "y": datasets.ClassLabel(names=["bad", "good"])})
    load = Mock(return_value=datasets.Dataset.from_dict({"text": ["a", "b"], "y": [1, -1]}, features))
    monkeypatch.setattr(datasets, "load_dataset", load)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    table = open_table("someone/glue:sst2@validation")
    assert (table.name, cells(table)) == ("sst2", [["a", "good"], ["b", None]])
    for name in ("data/reviews.cvs", "reviews", "folder/reviews"):
        with pytest.raises(MVPError, match="There is no file"):
            open_table(name)
    load.assert_called_once_with("someone/glue", "sst2", split="validation")
    load.side_effect = ConnectionError("offline")
    with pytest.raises(MVPError, match=r"hub \(offline\)"):
        open_table("someone/reviews")


BAD_FILES = {
    "empty.csv": ("", "is empty"),
    "blank.csv": ("\n \n", "is empty"),
    "header.csv": ("text,label\n", "is empty"),
    "none.json": ("[]", "is empty"),
    "random.csv": (random.Random(0).randbytes(4000), "binary"),
    "picture.csv": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "binary"),
    "zeros.csv": (bytes(500), "binary"),
    "comma.csv": (CLEAN + "good, I think,up\n", "line 6 has 3 cells.*quotes"),
    "quote.csv": (CLEAN + '"never closed,up\nnext,down\n', "line 6: a field opens with a quote"),
    "long.csv": (CLEAN + "x" * (MAX_FIELD + 1) + ",up\n", "line 6: a field is longer"),
    "long.jsonl": (json.dumps({"text": "x" * (MAX_FIELD + 1)}), "line 1: a field is longer"),
    "broken.jsonl": ('{"text": "a"}\n{"text": \n', "line 2 is not valid JSON"),
    "cut.json": ('[{"text": "a"}, {"text": "b"}', "line 1 is not valid JSON"),
    "text.xlsx": (CLEAN, "not a workbook"),
    "text.parquet": (CLEAN, "not Parquet"),
    "old.xls": (CLEAN, "as .xlsx"),
    "rows.tar": (CLEAN, "Unpack it first"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line(saved, name):
    content, message = BAD_FILES[name]
    with pytest.raises(MVPError, match=message) as caught:
        open_table(saved(content, name))
    assert name in str(caught.value) and "\n" not in str(caught.value)
