"""What a run leaves for a colleague to read: the model card, a tagger's mistakes, and a workbook."""

import json
import re

import openpyxl
import pandas as pd
import pytest

from tests.tiny import MOODS, ROWS, results, reviews

BRIEF = "--trainer.max_steps=2"
MARKUP = "<img src=x>\n# `a` | b"


@pytest.fixture(scope="module")
def run(own):
    rows = pd.DataFrame([(text, [MARKUP, "good"][mood]) for text, mood in reviews(160, 0)], columns=["text", "label"])
    return own(rows, "--data.text=text", "--data.label=label", "--data.task=classification", BRIEF)[0]


def test_the_card_sets_the_scores_beside_the_baselines(run):
    card, found = (run / "pack/README.md").read_text(), results(run)
    accuracy, (low, high) = found["metrics"]["validation"]["accuracy"], found["intervals"]["metrics"]["accuracy"]
    assert f"{accuracy:.1%} ({low:.1%} to {high:.1%})" in card
    assert found["tfidf"]["accuracy"] > 0.9 > found["majority"]["accuracy"]  # A review's words give its mood away.
    assert re.search(rf"TF-IDF +{found['tfidf']['accuracy']:.1%}", card)
    assert re.search(rf"always answering .* {found['majority']['accuracy']:.1%}", card)
    assert "rows were scored, so the scores are rough" in card and not re.search(r"\d\.\d{4}", card)


def test_the_cards_matrix_counts_the_scored_rows(run):
    block = (run / "pack/README.md").read_text().split("label \\ answer")[1].split("\n\n")[0]
    [[a, b], [c, d]] = [map(int, line.split()[-2:]) for line in block.splitlines()[2:]]
    assert b + c == len(pd.read_csv(run / "mistakes.csv"))
    assert [a + b, c + d] == [own["rows"] for own in results(run)["classes"].values()]


def test_a_label_cannot_become_markup(run):
    lines = [line for line in (run / "pack/README.md").read_text().splitlines() if "<img" in line or "`a`" in line]
    assert lines and all(line.startswith("    ") for line in lines)


def test_the_baseline_never_sees_the_rows_that_it_scores(own):
    texts = list(dict.fromkeys(text for text, _ in reviews(60, 1)))
    rows = pd.DataFrame({"text": [f"{text} q{at}z{at}x" for at, text in enumerate(texts)]})
    rows["label"] = [["a", "b"][at % 2] for at in range(len(rows))]
    assert results(own(rows, "--data.folds=2", BRIEF)[0])["tfidf"]["accuracy"] < 0.75


def test_regression_has_its_mean_absolute_error(own, mvp, tmp_path):
    rows = pd.DataFrame({"text": text, "stars": ROWS["stsb"](text, mood)["label"]} for text, mood in reviews(60, 0))
    run, _ = own(rows, "--data.task=regression", BRIEF)
    assert "mean absolute error" in (run / "pack/README.md").read_text()
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    values = [json.loads(line)["value"] for line in mvp("predict", "--pack", run, "--input", file).splitlines()]
    scores = json.loads(mvp("evaluate", "--pack", run, "--input", file))
    assert scores["mae"] == pytest.approx((rows.stars - values).abs().mean(), abs=1e-4)


def test_a_tagger_is_scored_by_type_and_lists_its_mistakes(own, mvp, tmp_path):
    tag_of = dict.fromkeys(MOODS[0], "B-BAD") | dict.fromkeys(MOODS[1], "B-GOOD")
    rows = [{"tokens": text.split(), "tags": [tag_of.get(w, "O") for w in text.split()]} for text, _ in reviews(80, 0)]
    pd.DataFrame(rows).to_json(file := tmp_path / "rows.jsonl", orient="records", lines=True)
    run, printed = own(file, "--trainer.max_epochs=3", "--model.lr=0.1")
    mvp("evaluate", "--pack", run, "--input", file, "--out", out := tmp_path / "verdict")
    assert "GOOD" in printed and "mistakes.csv" in printed and "GOOD" in (run / "pack/README.md").read_text()
    for folder in (run, out):
        types, mistakes = results(folder)["classes"], pd.read_csv(folder / "mistakes.csv")
        assert list(types) == ["BAD", "GOOD"] and len(mistakes)
        for name, scores in types.items():
            missed, wrong = ((mistakes[column] == name).sum() for column in ("label", "prediction"))
            right = scores["rows"] - missed
            assert scores["f1"] == pytest.approx(2 * right / (2 * right + missed + wrong))
        for mistake in mistakes.itertuples():
            assert mistake.words in rows[mistake.line - 1]["tokens"]
            assert tag_of.get(mistake.words, "O").removeprefix("B-") == mistake.label
    assert types["GOOD"]["rows"] == sum(row["tags"].count("B-GOOD") for row in rows)


def test_a_workbook_is_ready_to_read(run, mvp, tmp_path):
    pd.DataFrame({"id": [1, 2], "text": ["great " * 40, "awful"]}).to_csv(file := tmp_path / "new.csv", index=False)
    mvp("predict", "--pack", run, "--input", file, "--output", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    exact = json.loads(mvp("predict", "--pack", run, "--input", file).splitlines()[0])["scores"]
    assert sheet.freeze_panes == "A2" and sheet["D1"].value == "confidence"
    assert [sheet.column_dimensions[column].width for column in "AB"] == [10, 70]
    assert sheet["D2"].value == round(max(exact.values()), 4)
