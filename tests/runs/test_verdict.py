"""What a run on a user's file says of its classifier, and what the pack can then do."""

import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import mvp_lightning
from mvp_lightning import MVPError, Predictor
from mvp_lightning.backbone.loading import ModelFiles
from mvp_lightning.runs import outputs
from mvp_lightning.runs.run import Run
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits
from tests.tiny import QUIET, largest_gap, results, reviews, topics

FLIPPED = [3, 40, 77]
STRANGE = "X" * 60  # A random backbone gives most other texts an ordinary embedding.
BRIEF = "--trainer.max_steps=2"


def table(count=120, seed=0):
    rows = [(text, ["bad", "good"][mood]) for text, mood in reviews(count, seed)]
    return pd.DataFrame(rows, columns=["text", "label"]).drop_duplicates("text", ignore_index=True)


@pytest.fixture(scope="module")
def own(own, tmp_path_factory):
    """Through JSON lines. In a flag, FILE stands for that file."""

    def run(rows, *flags, run_dir=None):
        rows.to_json(file := tmp_path_factory.mktemp("rows") / "rows.jsonl", orient="records", lines=True)
        return own(file, *(flag.replace("FILE", str(file)) for flag in flags), run_dir=run_dir)

    return run


@pytest.fixture(scope="module")
def rows():
    rows = table()
    rows.loc[FLIPPED, "label"] = rows.label[FLIPPED].map({"bad": "good", "good": "bad"})
    return rows


@pytest.fixture(scope="module")
def folded(own, rows):
    """The run, what it printed, each model's training and scored lines, and how often a backbone was loaded."""
    lines, loads, train, load = [], [], Run.train_and_score, ModelFiles.load

    def noting(run, *arguments):
        splits = run.data.splits
        lines.append([set(split.table["line"][:]) for split in (splits.train, *splits.reported.values())])
        train(run, *arguments)
        lines[-1].append(run.module.speedups.cache.misses)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "train_and_score", noting)
        patch.setattr(ModelFiles, "load", lambda files, *how: loads.append(files) or load(files, *how))
        return *own(rows, "--data.folds=3", BRIEF), lines, len(loads)


def test_folds_score_each_row_by_a_model_that_never_saw_it(folded, rows):
    run, printed, [(every, _), *folds], _ = folded
    assert len(every) == len(rows) == results(run)["train"]["rows"] == results(run)["metrics"]["validation"]["rows"]
    assert sorted(line for _, scored, _ in folds for line in scored) == sorted(every)
    assert [trained for trained, _, _ in folds] == [every - scored for _, scored, _ in folds]
    assert "over 3 folds" in printed
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["last.ckpt"]


def test_folds_load_no_backbone_and_encode_no_text_again(folded):
    *_, lines, loads = folded
    assert (loads, len({misses for *_, misses in lines})) == (1, 1)


def test_flipped_labels_are_among_the_mistakes_and_the_surest_come_first(folded):
    mistakes = pd.read_csv(folded[0] / "mistakes.csv")
    assert set(mistakes.line[:20]) >= {at + 1 for at in FLIPPED}
    assert mistakes.confidence.is_monotonic_decreasing


def test_every_score_has_an_interval_around_it(folded):
    found = results(folded[0])
    scores = [(found["metrics"]["validation"], found["intervals"]["metrics"])]
    scores += [(found["classes"][name], found["intervals"]["classes"][name]) for name in ("bad", "good")]
    for figures, intervals in scores:
        assert intervals.keys() == figures.keys() - {"rows"}
        assert all(low < figures[name] <= high + 1e-6 < low + 0.3 for name, (low, high) in intervals.items())
    assert found["verdict"] == "better"
    assert all(words in folded[1] for words in ("95% intervals", "--min_precision"))


def test_a_run_that_broke_in_a_fold_goes_on_to_the_same_result(folded, own, rows, mvp, tmp_path, monkeypatch):
    fold = outputs.score_fold
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outputs, "score_fold", lambda run, at: fold(run, at) if at < 2 else 1 / 0)
        own(rows, "--data.folds=3", BRIEF, run_dir=tmp_path)
    assert (tmp_path / "checkpoints/folds/2/checkpoints/last.ckpt").is_file()
    mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    assert largest_gap(*(results(run)["metrics"] for run in (tmp_path, folded[0]))) == 0
    assert largest_gap(*(Predictor.load(run).predict(["great", STRANGE]) for run in (tmp_path, folded[0]))) < 1e-5


def test_a_run_with_folds_has_no_rows_of_its_own_to_analyse(folded, mvp, tmp_path):
    with pytest.raises(MVPError, match="--input"):
        mvp("analyze", "--pack", folded[0], "--out", tmp_path / "out")


def test_copies_of_one_text_earn_no_precision(own, rows, tmp_path):
    pd.DataFrame({"text": ["great great film lovely film film"] * 40, "label": "good"}).to_csv(
        file := tmp_path / "a.csv", index=False
    )
    run, _ = own(rows, f"--data.validation={file}", BRIEF)
    assert results(run)["metrics"]["validation"]["accuracy"] == 1
    assert results(run)["coverage"]["0.8"] == 0


def test_folds_serve_other_kinds(own):
    rows = table(30).assign(label=lambda rows: (rows.label == "good") + rows.text.str.len() / 100)
    found = results(own(rows, "--data.folds=2", BRIEF)[0])
    assert found["metrics"]["validation"]["rows"] == len(rows)
    assert found["intervals"]["metrics"].keys() == {"pearson", "spearman", "mae"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data.folds=1"], "at least 2"),
        (["--data.folds=9"], "8 different texts"),
        (["--data.folds=2", "--data.validation=FILE"], "takes the place of"),
        (["--data.windows=65"], "at most 64"),
        (["--data.windows=2", "--config=method/staged"], "cannot stop early"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_leave_nothing(own, tmp_path, flags, cause):
    with pytest.raises(MVPError, match=cause):
        own(table(8), *flags, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_rows_that_were_trained_on_never_calibrate(own, rows, caplog):
    run, _ = own(rows, "--data.validation=FILE", "--config=method/staged", BRIEF)
    manifest = json.loads((run / "pack/pack.json").read_text())
    assert (manifest["temperature"], manifest["precisions"]) == (1, None)
    assert "120 of the 120 validation rows are not scored" in caplog.text
    assert results(run)["metrics"] == {}
    assert {row["layers"] for row in Predictor.load(run).predict(rows.text)} == {4}


def test_a_precision_holds_back_answers_alike_everywhere(folded, mvp, tmp_path):
    run, fresh = folded[0], table(60, seed=1)
    fresh.to_csv(file := tmp_path / "fresh.csv", index=False)
    predictor = Predictor.load(run)
    assert {row["label"] for row in predictor.predict(fresh.text, min_precision=0.99)} == {None}
    expected = predictor.predict(fresh.text, min_precision=0.8)
    assert sum(row["label"] is not None for row in expected) > 30
    printed = mvp("predict", "--pack", run, "--input", file, "--min_precision=0.99").splitlines()
    assert {json.loads(line)["label"] for line in printed} == {None}
    with TestClient(make_app(predictor, Limits())) as client:
        for precision, label in ((0.8, "good"), (0.99, None)):
            answer = client.post("/predict", json={"inputs": ["great lovely great"], "min_precision": precision})
            assert answer.json()["predictions"][0]["label"] == label
    scores = predictor.evaluate(fresh.text, fresh.label, min_precision=0.8)
    given = [row["label"] == label for row, label in zip(expected, fresh.label, strict=True) if row["label"]]
    assert (scores["coverage"], scores["precision"]) == (len(given) / len(fresh), sum(given) / len(given))


def test_a_pack_with_no_record_refuses_a_precision(pack):
    predictor = Predictor.load(pack)
    with pytest.raises(MVPError, match="no record of its precision"):
        predictor.predict(["great"], min_precision=0.9)
    with TestClient(make_app(predictor, Limits())) as client:
        assert client.post("/predict", json={"inputs": ["great"], "min_precision": 0.9}).status_code == 422


def test_evaluate_gives_the_verdict_that_fit_gave(own, rows, mvp, tmp_path):
    fresh = table(40, seed=1).assign(text=lambda rows: rows.text + " film film")
    fresh.loc[:3, "label"] = "good"
    fresh.to_csv(file := tmp_path / "fresh.csv", index=False)
    run, _ = own(rows, f"--data.validation={file}", BRIEF)
    command = ["evaluate", "--pack", run, "--input", file, "--out", tmp_path / "verdict"]
    scores = json.loads(mvp(*command, "--min_confidence=0.9"))
    assert 0 < scores["coverage"] < 1
    for key in ("classes", "intervals", "calibration"):
        assert largest_gap(results(tmp_path / "verdict")[key], results(run)[key]) < 1e-5
    ours, theirs = (pd.read_csv(folder / "mistakes.csv") for folder in (tmp_path / "verdict", run))
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-4)
    assert len(ours) > 0
    assert (tmp_path / "verdict/confusion_matrix.png").is_file()
    with pytest.raises(MVPError, match="exists"):
        mvp(*command)


@pytest.mark.parametrize("recipe", ["custom", "method/staged"])
def test_a_text_unlike_every_class_is_unfamiliar(own, recipe, mvp, tmp_path):
    stopping = ["--model.method.max_disagreement=0.2"] * ("staged" in recipe)
    run, _ = own(table(400), f"--config={recipe}", *stopping, BRIEF)
    *usual, strange, blank = Predictor.load(run).predict([*table(100, seed=1).text, STRANGE, ""])
    assert (strange["unfamiliar"], blank["unfamiliar"]) == (True, None)
    assert sum(row["unfamiliar"] for row in usual) <= 12
    assert recipe == "custom" or min(row["layers"] for row in usual) < 4
    pd.DataFrame({"text": [STRANGE, *table(100, seed=1).text]}).to_csv(file := tmp_path / "a.csv", index=False)
    mvp("predict", "--pack", run, "--input", file, "--output", tmp_path / "b.parquet")
    assert list(pd.read_parquet(tmp_path / "b.parquet").unfamiliar) == [row["unfamiliar"] for row in (strange, *usual)]


def test_balanced_classes_raise_a_rare_one(own):
    rows = pd.DataFrame({"text": [f"film {'the ' * at}" for at in range(40)], "label": ["0"] * 40})
    rows.loc[::10, "label"] = "1"
    runs = (own(rows, BRIEF, *flags)[0] for flags in ([], ["--model.class_weight=balanced"]))
    plain, balanced = (sum(row["scores"]["1"] for row in Predictor.load(run).predict(rows.text)) / 40 for run in runs)
    assert plain + 0.1 < balanced


def test_windows_read_what_a_cut_would_lose(own, mvp, tmp_path):
    rows = table(60).assign(
        text=lambda rows: (
            "film " * 20
            + rows.text.str.replace(r"\b(?!great|lovely|awful|terr)\w+ ?", "", regex=True)
            + [" the" * (at % 4) for at in rows.index]
        )
    )
    whole, cut = (Predictor.load(own(rows, "--data.max_length=12", BRIEF, *f)[0]) for f in (["--data.windows=8"], []))
    assert (
        whole.evaluate(rows.text, rows.label)["accuracy"] > 0.9 > 0.7 > cut.evaluate(rows.text, rows.label)["accuracy"]
    )
    texts = ["great", rows.text[0], "film " * 200]
    assert [[row.get("cut") for row in one.predict(texts)] for one in (whole, cut)] == [
        [None, None, True],
        [None, True, True],
    ]
    assert largest_gap(whole.predict(texts), [whole.predict([text])[0] for text in texts]) < 1e-5


def test_an_output_says_which_texts_were_cut_if_any_was(pack, mvp, tmp_path):
    for name, texts, expected in (
        ("long", ["great", "", "film " * 900], [False, False, True]),
        ("short", ["a b"], None),
    ):
        pd.DataFrame({"text": texts, "id": 1}).to_csv(file := tmp_path / f"{name}.csv", index=False)
        for suffix, read in ((".parquet", pd.read_parquet), (".jsonl", lambda path: pd.read_json(path, lines=True))):
            mvp("predict", "--pack", pack, "--input", file, "--output", file.with_suffix(suffix))
            assert read(file.with_suffix(suffix)).to_dict("list").get("cut") == expected


def test_names_alone_give_a_pack_that_picks_rows_to_label(backbone_dir, mvp, tmp_path):
    names = ["great", "awful", "story"]
    predictor = mvp_lightning.fit(labels=names, backbone=backbone_dir, run_dir=tmp_path / "run", settings=QUIET)
    rows = pd.DataFrame(topics(names, 30))
    assert predictor.evaluate(rows.text, rows.label)["accuracy"] > 0.8
    assert "unfamiliar" not in predictor.predict(["great"])[0]
    texts = [*rows.text, "", *["great awful story"] * 3]
    picked = predictor.pick(texts, 5)
    assert len({texts[at] for at in picked} - {""}) == 5
    assert len(predictor.pick(texts, 100)) == len(set(texts)) - 1
    pd.DataFrame({"text": texts, "id": range(len(texts))}).to_csv(file := tmp_path / "pool.csv", index=False)
    command = ["predict", "--pack", tmp_path / "run", "--input", file, "--pick=5"]
    assert [json.loads(line)["line"] - 2 for line in mvp(*command).splitlines()] == picked
    mvp(*command, "--output", tmp_path / "next.csv")
    assert list(pd.read_csv(tmp_path / "next.csv").id) == picked


def test_numbers_are_no_names_to_learn_from(mvp):
    with pytest.raises(MVPError, match="two or more words"):
        mvp("fit", "--config=custom", "--data.labels=['1','2']")
