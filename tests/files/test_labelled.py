import json
import subprocess
import sys

import pytest

from mvp_lightning.errors import MVPError
from mvp_lightning.files import Table
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import MAX_CLASSES, TargetRows


def rows_of(labels, texts=None, known=None):
    rows = [{"text": text, "y": label} for text, label in zip(texts or ["a"] * len(labels), labels, strict=True)]
    return TargetRows(Table("a.csv", lambda: enumerate(rows, 2)), Inputs.of("text"), ["y"], known)


def test_spellings_merge_into_the_commonest_with_one_notice(caplog):
    rows = rows_of(["spam ", "Spam", "Spam", "not  spam", "Not Spam", "None"])
    assert rows.counts == {"None": 1, "not  spam": 2, "Spam": 3}
    assert [label for *_, label in rows] == ["Spam"] * 3 + ["not  spam"] * 2 + ["None"]
    assert len(caplog.records) == 1 and "'spam ', 'Spam' as 'Spam'" in caplog.text


def test_labels_that_may_be_slips_stay_apart_with_a_notice(caplog):
    assert len(rows_of(["spam", "spam.", "A", "A-", "1", "-1"]).counts) == 6
    assert "a.csv: 'spam', 'spam.' are separate classes" in caplog.text


def test_numbers_are_labels_in_order_of_value():
    assert list(rows_of([10, 2.0, "2", "2.0", -1]).counts.items()) == [("-1", 1), ("2", 3), ("10", 1)]


def test_skipped_rows_are_counted_with_their_lines(caplog):
    rows = rows_of(["x", None, "y", " ", float("nan"), "y"], ["a", "b", " ", "c", "d", "null"])
    assert list(rows) == list(rows) == [(2, ("a",), "x"), (7, ("null",), "y")]
    assert "1 row (line 4) with no text" in caplog.text and "3 rows (lines 3, 5, 6) with no label" in caplog.text


def test_known_labels_take_other_spellings_and_numbers():
    assert rows_of(["GOOD ", 0, "1"], known=["good", "bad", "rare"]).counts == {"good": 2, "bad": 1, "rare": 0}
    assert rows_of([1.0], known=["1", "2"]).counts == {"1": 1, "2": 0}


@pytest.mark.parametrize(
    ("labels", "known", "message"),
    [
        (["x", "X"], None, "only one class"),
        ([None], None, "No row"),
        (range(MAX_CLASSES + 1), None, "more than 1,000 classes"),
        ([["x", "y"]], None, "line 2.*not one label"),
        (["good", "fine"], ["good", "bad"], "line 3: the label 'fine' was never trained on"),
        ([0], ["1", "2"], "never trained on"),
    ],
)
def test_refusals(labels, known, message):
    with pytest.raises(MVPError, match=message):
        rows_of(labels, known=known)


def test_inspect_counts_and_imports_no_model_library(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "id,a,b\n1,it is so good,x\n2,it is so good,y\n3,it is not good at all,y\n4,,y"
    )
    check = "assert not {'torch', 'transformers', 'lightning', 'datasets'} & set(sys.modules)"
    code = f"import sys; from mvp_lightning.cli import main; main(); {check}"
    done = subprocess.run([sys.executable, "-c", code, "inspect", path], capture_output=True, check=True)
    assert json.loads(done.stdout) == {
        "columns": ["id", "a", "b"],
        "text": ["a"],
        "task": "classification",
        "label": "b",
        "rows": 3,
        "skipped_rows": 1,
        "labels": {"x": 1, "y": 2},
        "words": {"min": 4, "median": 4, "p95": 6, "max": 6},
        "duplicates": 1,
        "duplicates_with_another_label": 1,
    }


def test_inspect_takes_a_file_with_no_labels(mvp, tmp_path):
    (path := tmp_path / "a.txt").write_text("it is good\nit is bad\nit is good\n")
    report = json.loads(mvp("inspect", path))
    assert (report["rows"], report["labels"]) == (3, {})


@pytest.mark.parametrize(("answer", "rows"), [("yes", 2), ("true", 2), ("no", 3), ("false", 3)])
def test_the_header_flag_takes_the_words_that_fit_takes(mvp, tmp_path, answer, rows):
    (path := tmp_path / "a.txt").write_text("it is good\nit is bad\nit is dull\n")
    assert json.loads(mvp("inspect", path, "--header", answer))["rows"] == rows
