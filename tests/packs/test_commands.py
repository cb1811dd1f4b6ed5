import json
import subprocess
import sys

import pytest

from mvp_lightning import MVPError, Predictor
from mvp_lightning.files import open_table, write_rows
from mvp_lightning.packs import tables

TEXTS = ["a good film all the way", "=the plot was very bad", "so great and so long", "it was an awful show"]


@pytest.fixture
def saved(tmp_path):
    def save(name="in.csv", **columns):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        write_rows(tmp_path / name, list(columns), rows)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def expected(pack):
    return Predictor.load(pack).predict(TEXTS)


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def same(found, expected):
    return [row["scores"] for row in found] == [pytest.approx(row["scores"], abs=1e-6) for row in expected]


def test_one_line_for_each_row_in_order(mvp, pack, saved, expected, monkeypatch, caplog):
    monkeypatch.setattr(tables, "ROWS_IN_MEMORY", 2)
    path = saved("in.xlsx", id=range(6), Sentence=[*TEXTS[:2], "", " ", *TEXTS[2:]], note=["a long note here"] * 6)
    found = lines(mvp("predict", "--pack", pack, "--input", path))
    assert [row["label"] for row in found[2:4]] == [None, None]
    assert same(found[:2] + found[4:], expected) and not same(found[:2] + found[4:], expected[::-1])
    assert "2 rows (rows 4, 5) with no text" in caplog.text


def test_plain_text_and_abstaining(mvp, pack, tmp_path, expected):
    (path := tmp_path / "in.txt").write_text("\n".join(TEXTS))
    found = lines(mvp("predict", "--pack", pack, "--input", path, "--min_confidence", 1))
    assert same(found, expected) and {row["label"] for row in found} == {None}


def test_a_flag_wins_over_the_trained_column(mvp, pack, saved, expected):
    path = saved("in.parquet", sentence=TEXTS[::-1], other=TEXTS)
    assert same(lines(mvp("predict", "--pack", pack, "--input", path, "--text", 2)), expected)


def test_each_pack_reads_its_own_columns(mvp, pack, pair_pack, saved, expected):
    path = saved("in.jsonl", hypothesis=TEXTS[::-1], body=TEXTS, premise=TEXTS)
    found = lines(mvp("predict", "--pack", f"mood={pack}", "--pack", pair_pack, "--input", path, "--text", "body"))
    assert same([row["mood"] for row in found], expected)
    assert same(
        [row["pairs"] for row in found], Predictor.load(pair_pack).predict(zip(TEXTS, TEXTS[::-1], strict=True))
    )


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_table_keeps_the_columns_of_its_input(mvp, pack, saved, expected, suffix):
    path = saved("in.jsonl", id=["007"] * 4, sentence=TEXTS, label=["mine"] * 4, prediction=["old"] * 4)
    output = path.with_suffix(suffix)
    assert mvp("predict", "--pack", pack, "--input", path, "--output", output) == ""
    rows = [row for _, row in open_table(output)]
    assert {(row["id"], row["label"], row["prediction"]) for row in rows} == {("007", "mine", "old")}
    assert [row["prediction_2"] for row in rows] == [row["label"] for row in expected]
    scores = [row["scores"]["positive"] for row in expected]
    assert [float(row["score_positive"]) for row in rows] == pytest.approx(
        scores, abs=5e-5 if suffix == ".xlsx" else 1e-6
    )


def test_in_json_lines_the_label_is_the_prediction(mvp, pack, saved, expected):
    path = saved("in.parquet", sentence=TEXTS, label=[7] * 4)
    mvp("predict", "--pack", pack, "--input", path, "--output", output := path.with_suffix(".jsonl"))
    found = lines(output.read_text())
    assert same(found, expected)
    assert [(row["sentence"], row["input_label"], row["label"]) for row in found] == [
        (text, 7, row["label"]) for text, row in zip(TEXTS, expected, strict=True)
    ]


def test_nothing_is_overwritten_by_accident(mvp, pack, saved, tmp_path):
    path, output = saved(sentence=TEXTS), saved("out.csv", old=["kept"])
    (link := tmp_path / "link.csv").symlink_to(path)
    command = ["predict", "--pack", pack, "--input", path, "--output"]
    with pytest.raises(MVPError, match="is the input"):
        mvp(*command, link, "--overwrite")
    with pytest.raises(MVPError, match="--overwrite"):
        mvp(*command, output)
    assert "kept" in output.read_text()
    mvp(*command, output, "--overwrite")
    assert len(open_table(output)) == 4


def test_evaluate_takes_names_or_numbers(mvp, pack, saved, expected):
    names = [row["label"] for row in expected]
    names[0] = "negative" if names[0] == "positive" else "positive"
    for labels in ([name.upper() for name in names], [int(name == "positive") for name in names]):
        path = saved("in.jsonl", body=[*TEXTS, "this row has no label"], gold=[*labels, None])
        scores = json.loads(mvp("evaluate", "--pack", pack, "--input", path))
        assert (scores["accuracy"], scores["rows"]) == (0.75, 4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["predict"], "no column 'sentence'. Its columns are 'a', 'b', 'label'. Name the text with --text."),
        (["predict", "--text=a", "--output=out.doc"], "which format"),
        (["predict", "--min_confidence=80"], "from 0 to 1"),
        (["evaluate", "--text=a"], "line 3: the label 'neutral' was never trained on"),
    ],
)
def test_bad_input_is_refused_before_torch_is_imported(pack, saved, words, message):
    path = saved(a=TEXTS, b=TEXTS, label=["positive", "neutral"] * 2)
    code = "import sys; sys.modules['torch'] = None; from mvp_lightning.cli import main; main()"
    command = [sys.executable, "-c", code, *words, "--pack", pack, "--input", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("mvp: error:") and message in done.stderr


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_cut_texts_are_counted_once(mvp, pack, saved, command, monkeypatch, caplog):
    monkeypatch.setattr(tables, "ROWS_IN_MEMORY", 2)
    monkeypatch.setattr("mvp_lightning.packs.predictor.CHUNK_ROWS", 2)
    path = saved(sentence=["a good film " * 200, "a bad film"] * 3, label=["positive", "negative"] * 3)
    mvp(command, "--pack", pack, "--input", path)
    assert [message[:21] for message in caplog.messages if "cut" in message.split()] == ["3 of 6 texts were cut"]


def test_the_encoding_can_be_named(mvp, pack, tmp_path):
    (path := tmp_path / "in.csv").write_text("sentence\nGröße\n", encoding="cp850")
    mvp("predict", "--pack", pack, "--input", path, "--encoding=cp850", "--output", output := tmp_path / "out.jsonl")
    assert lines(output.read_text("utf-8"))[0]["sentence"] == "Größe"


@pytest.mark.parametrize(("command", "phase"), [("predict", "Predicting"), ("evaluate", "Scoring")])
def test_a_log_gets_the_progress_of_the_answers(command, phase, mvp, pack, tmp_path, caplog):
    rows = (json.dumps({"sentence": f"great {at}", "label": "positive"}) for at in range(50))
    (file := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    with caplog.at_level("INFO", "mvp_lightning"):
        mvp(command, "--pack", pack, "--input", file, "--batch_size=8")
    assert f"{phase}: 8 of 50" in caplog.text
